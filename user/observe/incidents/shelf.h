/* SPDX-License-Identifier: MIT */
/* Stores incidents in history.db and finds them again, as errands of the history's archive. */
#pragma once

#include "observe/history/archive.h"
#include "observe/incidents/incident.h"

/* These hear of the outcome on the event loop. The caller keeps @found, which is NULL on failure.
 */
typedef void shelf_saved(void *context, int rc);
typedef void shelf_found(void *context, json_t *found, int rc, const struct error *err);

/* Stores @incident as it is now. */
void shelf_save(struct archive *archive, const struct incident *incident, shelf_saved *done,
		void *context);

/* Finds an array of incidents, the newest first. Only the first @query->details are not brief. */
void shelf_find(struct archive *archive, const struct incident_query *query, shelf_found *done,
		void *context);

/* Reads the newest incident into a zeroed @out, and returns whether it is open. It blocks. */
bool shelf_read_open(struct archive *archive, struct incident *out);
