/* SPDX-License-Identifier: MIT */
/*
 * The daemon's module for changing the rules. To follow a change, read these headers in order:
 *
 *   routes.h      takes the request; commands.h turns it into amendments, and reloads.h into a file
 *   amendments.h  the one list of settings and added rules, this host's and the fleet's
 *   resolve.h     decides which of them are in force, with guard.h
 *   reconciler.h  switches XDP to the result, by dataplane/publish.h, and again at each expiry
 *   deadlines.h   gives XDP the times of expiry too, in case the daemon is dead by then
 *   report.h      says what became of each
 *
 * With `--fleet`, the amendments first go to Redis and back; see fleet/amendment_entries.h.
 *
 * A revert is no request. The reconciler makes it when the time in commit_confirm.h has come, from
 * the earlier file that it has kept, and control/bans/rule_change.h lifts the undone rules' bans.
 *
 * A start reads amendments_file.h and commit_confirm.h, and first_rules.h chooses its file.
 */
#pragma once

#include "control/rules/printout.h"
#include "control/rules/reloads.h"
#include "control/status/status.h"

struct store;

/* Is told why Redis may not have a command's amendments, or NULL, and how many it found new. */
typedef void fleet_sent(void *argument, size_t changed, const char *problem);

/* What the pointers refer to must outlive the module. */
struct changes_options {
	struct event_base *events;
	const struct rules_source *source;
	const char *state_dir;
	struct rules_in_force *rules; /* The module fills it, and the caller frees the members. */
	struct reconciler_hooks hooks;
	/*
	 * Sends @edits to the fleet, with the context of @hooks. Unless it fails, it calls @sent
	 * later, once, after it has given Redis's versions of them, and whatever else is new
	 * there, to reconciler_receive().
	 */
	int (*to_fleet)(void *context, const struct amendments *edits, fleet_sent *sent,
			void *argument, struct error *err);
};

struct changes {
	struct changes_options options;
	struct reconciler reconciler;
	struct reloads reloads;
	struct printouts printouts;
	struct store *store;
	bool file_is_saved; /* The start found its file in the state folder already. */
	bool clears_store;  /* The start found what an earlier version kept in the store. */
	bool is_closing;
};

/* The first step of a start: reads rules->file. It needs no privileges, and writes nothing. */
int changes_open(const struct changes_options *options, struct changes **out, struct error *err);

/* The second step: builds rules->ruleset. @store has something only after an upgrade. */
int changes_restore(struct changes *changes, struct store *store, struct error *err);

/* The last step, once those rules are in force: updates the state folder, and starts the timer. */
void changes_start(struct changes *changes, struct dataplane *dataplane);

/* Fails the changes that are still queued. Takes NULL. */
void changes_close(struct changes *changes);

void changes_report(const struct changes *changes, struct status *status);
void changes_metrics(const struct changes *changes, struct evbuffer *out);
