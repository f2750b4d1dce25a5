/* SPDX-License-Identifier: MIT */
/*
 * history.db, the SQLite file of the episodes and incidents. It is apart from state.db, so that
 * writing it never delays a ban, and `history: off` can delete it. Each call opens the file anew,
 * on any thread.
 */
#pragma once

#include "base/json.h"
#include "observe/history/episode.h"

#define HISTORY_MAX_EPISODES 100000
#define HISTORY_MAX_INCIDENTS 1000
#define HISTORY_MAX_INCIDENT_BYTES (48 << 20) /* of them all */

/* Stores @changes, and deletes what ended before @oldest_ms or is past the limit. */
int history_db_write(const char *path, const struct episodes *changes, int64_t oldest_ms,
		     struct error *err);

struct history_query {
	bool only_open;
	bool has_address;
	struct prefix address; /* The episode's source must overlap it. */
	int64_t since_ms;      /* It must have lasted until then. */
	uint64_t limit;
};

/* Appends the newest episodes first. A file that does not exist has none. */
int history_db_read(const char *path, const struct history_query *query, struct episodes *out,
		    struct error *err);

/* An incident is stored as JSON, once for lists and once in full. Its start identifies it. */
struct stored_incident {
	uint64_t started_s, latest_s;
	json_t *brief, *detail;
};

/* Stores or replaces @incident, and deletes the oldest ones that are past the limits. */
int history_db_write_incident(const char *path, const struct stored_incident *incident,
			      struct error *err);

struct incident_query {
	uint64_t since_s, until_s; /* It must have lasted until the one, and begun by the other. */
	size_t limit;
	size_t details; /* This many of the newest are read in full. */
};

/* Appends the newest incidents first to the array @out. */
int history_db_read_incidents(const char *path, const struct incident_query *query, json_t *out,
			      struct error *err);

void history_db_delete(const char *path);
