/* SPDX-License-Identifier: MIT */
/* Writes the tracker's episodes to history.db, and serves GET /v1/history, both on a thread. */
#pragma once

#include <sys/queue.h>

#include "control/api/api.h"
#include "dataplane/rules_in_force.h"
#include "observe/history/history_db.h"
#include "observe/history/tracker.h"

struct archive;

/* Their module is a struct archive. */
extern const struct api_route archive_routes[];

/* Everything here must outlive archive_close(). */
struct archive_options {
	struct event_base *events;
	const struct rules_in_force *rules;
	const char *state_dir;
	struct tracker *tracker;
	void (*settle)(void *context); /* brings the tracker up to date, before a query */
	void *context;
};

struct archive *archive_new(const struct archive_options *options);

/* Returns the episodes that the last daemon left open. The caller frees them. */
struct episodes archive_read_open(struct archive *archive);

/* Call this every second. With @is_urgent, an episode has started or ended. */
void archive_tick(struct archive *archive, bool is_urgent);

/* Other work on history.db, which takes its turn on the archive's thread. */
struct errand {
	/* @path is NULL under `history: off`. */
	int (*work)(struct errand *errand, const char *path, struct error *err);
	/* It is called once, on the event loop or in archive_close(), and must free the errand. */
	void (*done)(struct errand *errand, int rc, const struct error *err);
	bool writes; /* Its failure is the archive's problem. */
	STAILQ_ENTRY(errand) link;
};

/* Errands are done in the order in which they come. */
void archive_submit(struct archive *archive, struct errand *errand);

const char *archive_path(const struct archive *archive);

/* Returns why the last write failed, or NULL. */
const char *archive_problem(const struct archive *archive);

/* Fails the calls that wait. With @saves, it first writes what is left. */
void archive_close(struct archive *archive, bool saves);
