/* SPDX-License-Identifier: MIT */
/*
 * An edit carries out one change of bans or trust, step by step, and makes all of it or none:
 *
 *   SWEEP --> COUNT --> WRITE --> FINISH
 *               |         |
 *               +---------+-----> UNDO
 *
 *   SWEEP   frees expired entries, if the tables are too full for the change.
 *   COUNT   refuses a change that still does not fit, before anything is written.
 *   WRITE   takes each prefix in turn: it notes the kernel's entry in the undo log, writes the
 *           store's rows (for a ban), and writes the kernel's entry. Then the caller commits.
 *   FINISH  lifts automatic bans and logs the change. Neither can fail.
 *   UNDO    gives the kernel's entries their earlier values, after a failed write or commit.
 *
 * The last commit of WRITE decides: before it the change can be taken back, and after it the change
 * is durable. The kernel is written first because its writes can be undone, and a commit cannot.
 * recovery.h says what happens after a crash at any point.
 *
 * A short edit writes in one step and one transaction. A long one commits after each step, as a
 * batch (ban_store.h), and short edits may run before or between its steps. Where both name an
 * entry, the short one counts as the later, and the long one neither undoes nor takes it back.
 */
#pragma once

#include <jansson.h>
#include <sys/queue.h>

#include "control/bans/upkeep.h"

/* What all edits share. */
struct ban_editor {
	struct ban_tables *tables;
	struct ban_upkeep *upkeep;
	struct ban_edit *long_edit;	  /* the one that is under way, or NULL */
	LIST_HEAD(, ban_edit) long_edits; /* that one, and those that wait for their turn */
};

enum edit_phase {
	EDIT_SWEEP,
	EDIT_COUNT,
	EDIT_WRITE,
	EDIT_FINISH,
	EDIT_UNDO
};

struct ban_edit {
	/* The caller sets these four, and zeroes the rest. */
	struct ban_editor *editor;
	const struct ban_trust_change *change;
	enum edit_length length;
	uint64_t patience_ns; /* how long to wait for a locked store, and for the sweep */

	enum edit_phase phase;
	size_t next;		       /* the index of the prefix at which the phase goes on */
	uint64_t give_up_ns;	       /* when the current wait ends, or 0 */
	uint64_t expires_ns;	       /* the deadline of all the new entries */
	size_t wanted[BAN_TRUST_MAPS]; /* the prefixes to be written to each table */
	size_t added[BAN_TRUST_MAPS];  /* those of them that the table lacks */
	bool needs_store;
	bool replaced_rows; /* so a batch leaves lifted rows for the purge */
	struct undo_log log;

	/* Only a long edit uses these two. */
	LIST_ENTRY(ban_edit) node;
	json_t *overtaken; /* the set of its entries that short edits have changed, or NULL */

	/* The result, once a step has returned STEP_DONE. */
	struct ban_trust_outcome outcome;
	int rc;
	struct error err;
};

/* Between these two calls, the long @edit learns which of its entries short edits change. */
void ban_edit_enlist(struct ban_edit *edit);
void ban_edit_delist(struct ban_edit *edit);

/*
 * Creates the undo log, which the first step does otherwise. For a long edit that is slow, so
 * another thread may call this: it reads nothing that the loop changes.
 */
void ban_edit_prepare(struct ban_edit *edit);

static inline bool ban_edit_is_prepared(const struct ban_edit *edit)
{
	return edit->log.record;
}

/* Takes one step. A prepared edit must be stepped until STEP_DONE, which frees its undo log. */
enum step ban_edit_step(struct ban_edit *edit);

/*
 * Takes the outcome of a commit, or a reason to stop. After a failure, the next steps take the
 * change back, unless it is already durable.
 */
void ban_edit_take_outcome(struct ban_edit *edit, int rc, const struct error *err);

/* Takes all the steps that are left, and commits on the caller's thread. */
void ban_edit_run(struct ban_edit *edit);
