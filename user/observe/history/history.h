/* SPDX-License-Identifier: MIT */
/*
 * Remembers who was limited or banned, and when.
 *
 *   history.c     feeds the tracker with samples and bans, and logs its episodes
 *   tracker.h     decides where an episode starts and ends, and which sources are worth a name
 *   archive.h     stores the episodes, and answers `headgate history`
 */
#pragma once

#include "control/api/api.h"
#include "control/bans/bans.h"
#include "dataplane/maps/inspect.h"
#include "observe/traffic/sampling.h"

struct history;

/* Everything here must outlive history_close(). */
struct history_options {
	struct event_base *events;
	const struct dataplane *dataplane;
	const struct rules_in_force *rules;
	struct sampling *sampling;
	const char *state_dir;
};

/* Adds the routes, and touches no file. */
struct history *history_open(const struct history_options *options, struct api *api);

/* @bans must stop before history_close(). */
void history_start(struct history *history, struct bans *bans);

/* Takes NULL. */
void history_close(struct history *history);

struct archive *history_archive(const struct history *history);

/* Implements explainer.recall_refusal. */
bool history_recall_refusal(void *history, const char *rule, const struct prefix *address,
			    bool is_ongoing, struct flow *out);

void history_report(const struct history *history, struct status *status);
void history_metrics(const struct history *history, struct evbuffer *out);
