/* SPDX-License-Identifier: MIT */
/*
 * `reload`. A thread reads and compiles the file, one reload at a time, and only then does that go
 * to the reconciler as a change. So a slow list holds up no command, expiry or revert.
 */
#pragma once

#include "control/api/api.h"
#include "control/rules/reconciler.h"
#include "control/rules/rules_source.h"

struct reloads {
	/* The owner sets these two, and zeroes the rest. */
	struct reconciler *reconciler;
	const struct rules_source *source;

	struct reload *first; /* Only this one of the queue is under way. */
	struct error failure; /* of the last reload, or of the file at the start; or "" */
	bool file_failed;     /* That failure was of the whole file, not of `--lists`. */
	bool runs_last_good;  /* The start took saved rules, and no reload has followed. */
	struct error unsaved; /* why the state folder has no copy of the file in force, or "" */
	bool is_closing;
};

/* Queues the reload that @call asks for, and returns API_LATER. A NULL @call is a plain reload. */
int reloads_submit(struct reloads *reloads, struct api_call *call, struct error *err);

/* Writes the snapshot of the file in force, on the event loop, unless a reload is about to. */
void reloads_save_file(struct reloads *reloads);

/* Fails the reloads that the reconciler does not have yet. Call reconciler_close() next. */
void reloads_close(struct reloads *reloads);
