/* SPDX-License-Identifier: MIT */
/*
 * Owns the rules in force, and keeps them equal to resolve() of the file and the amendments. It
 * makes one change at a time, each whole or not at all:
 *
 *   1. plan    on the event loop, the change says which amendments or which file it brings
 *   2. build   a thread resolves, and compiles the lists that have changed
 *   3. switch  the loop prepares the kernel, writes the state folder, and switches XDP over
 *   4. tidy    a thread frees the old rules, and then the change is done
 *
 * What the fleet sends, an expiry, a revert and a new address are not queued. Whenever one is due,
 * the reconciler first makes a change of its own, an upkeep, which takes in all of them.
 */
#pragma once

#include "control/rules/amendments_file.h"
#include "control/rules/commit_confirm.h"
#include "control/rules/job.h"

/* How a change reaches the modules above this one. All are called from the event loop. */
struct reconciler_hooks {
	void *context;
	/* Does all that can fail before a switch to @config. An upkeep is not @requested. */
	int (*prepare)(void *context, const struct config *config, bool requested,
		       struct error *err);
	/* Undoes a successful prepare(), because no switch follows. */
	void (*discard)(void *context);
	/*
	 * Follows the switch. @undone is as deadlines_undone_rules() returns it. It returns whether
	 * something outside the rules changed too.
	 */
	bool (*commit)(void *context, uint64_t undone);
};

/* Only reconciler.c writes this, once it has opened. Anybody on the event loop may read it. */
struct reconciler {
	/* The owner sets these before reconciler_open(). */
	struct event_base *events;
	struct rules_in_force *rules;
	struct reconciler_hooks hooks;
	struct amendments_file amendments_file;
	struct amendments amendments;
	struct commit_confirm commit_confirm;
	struct config *earlier; /* NULL unless a revert is pending */

	struct dataplane *dataplane;
	struct ruleset *earlier_lists; /* They stay compiled, so that the revert is quick. */
	struct surroundings surroundings;
	struct error deny_fault; /* see struct resolution */
	struct error unsaved;	 /* why the amendments are not on disk, or "" */
	struct error failure;	 /* why the last upkeep failed, or "" */
	uint64_t applied, failed;

	struct amendments arrivals; /* for the next upkeep */
	bool has_news;		    /* Some came after the last upkeep began. */
	uint64_t retry_ns;	    /* when to try again what has failed, or 0 */
	unsigned int setbacks;	    /* how often the present upkeep has failed */
	TAILQ_HEAD(, change) queue;
	struct change upkeep;
	struct job *job; /* the change that is under way, or NULL */
	struct event *turn;
};

/* Resolves and builds the first rules, from rules->file. It writes nothing. */
int reconciler_open(struct reconciler *reconciler, struct error *err);

/* Call this once those rules are in force. It updates the state folder, and starts the timer. */
void reconciler_start(struct reconciler *reconciler, struct dataplane *dataplane);

/* Fails the changes that are still queued. It takes one that was never opened too. */
void reconciler_close(struct reconciler *reconciler);

void reconciler_submit(struct reconciler *reconciler, struct change *change);

/* Takes a version that the fleet has sent. It is resolved before any queued change. */
void reconciler_receive(struct reconciler *reconciler, const struct amendment *amendment);

/* Makes @file the one that no start may take, or with zeros none, and writes the record. */
int reconciler_mark_unconfirmed(struct reconciler *reconciler, struct fingerprint file,
				struct error *err);
