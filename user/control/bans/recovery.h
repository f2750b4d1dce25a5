/* SPDX-License-Identifier: MIT */
/*
 * Takes back a change that failed, and settles one that a crash interrupted. Both work from the
 * change's undo log (dataplane/maps/undo_log.h), which lists the kernel's entries that it
 * overwrote.
 *
 * The log is pinned beside the tables, so a start that adopts them finds it:
 *
 *   Trust  is only in the kernel. Each logged entry gets its earlier value back.
 *   Bans   are committed to the store in one piece, so the store has all of the change or none of
 *          it. Each logged prefix is set to what the store says.
 *
 * A reboot loses the log together with the tables, and the bans come from the store alone.
 */
#pragma once

#include "control/bans/tables.h"
#include "dataplane/maps/undo_log.h"

/* One short and one long edit can be under way at a time, each with an undo log of its own. */
enum edit_length {
	EDIT_SHORT, /* at most BANS_AT_ONCE prefixes, in one transaction */
	EDIT_LONG,  /* any number, in a batch of transactions */
	EDIT_LENGTHS
};

struct pin_path recovery_log_pin(const struct ban_tables *tables, enum ban_trust_kind kind,
				 enum edit_length length);

/* Takes back one entry of an undo log, and logs a failure. For trust, @stored may be NULL. */
void recovery_take_back(struct ban_tables *tables, struct ban_store *stored,
			enum ban_trust_kind kind, enum origin origin,
			const struct undo_entry *entry);

/* Takes back, at once, any change of trust that a crash interrupted. */
void recovery_take_back_trust(struct ban_tables *tables);

/* The recovery of bans takes steps, because it must wait until the store can be read. */
struct ban_recovery {
	struct undo_log logs[EDIT_LENGTHS];
	size_t position;  /* in the two passes over the current log */
	bool ban_remains; /* the store has a ban on one of the current log's prefixes */
};

/* Opens the undo logs of bans that a crash left behind, if there are any. */
void ban_recovery_open(struct ban_recovery *recovery, const struct ban_tables *tables);

/* Whether a log is still to be settled. Until it is, no local ban may change. */
bool ban_recovery_is_pending(const struct ban_recovery *recovery);

/* Works for one step. Returns 1 if that settled a log, 0 if not yet, or a negative errno. */
int ban_recovery_step(struct ban_recovery *recovery, struct ban_tables *tables,
		      struct ban_store *stored, struct error *err);

/* Removes the logs unsettled, when the store will never be readable. */
void ban_recovery_abandon(struct ban_recovery *recovery);

/* Leaves the unsettled logs pinned, for the next start. */
void ban_recovery_close(struct ban_recovery *recovery);
