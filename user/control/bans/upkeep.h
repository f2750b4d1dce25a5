/* SPDX-License-Identifier: MIT */
/*
 * The background work that keeps the kernel's bans and the store's in agreement. It has three jobs,
 * and each step serves the first one that is not finished:
 *
 *   restore   After a start, settles an interrupted change (recovery.h), and then copies into the
 *             kernel the stored bans that it lacks, as after a reboot.
 *   backfill  Copies into the store the bans that only the kernel has. Adopted tables can outlive a
 *             store that was damaged or removed, and the next reboot would lose their bans.
 *   purge     Deletes the rows of bans that have ended, were lifted, or were never committed.
 */
#pragma once

#include "control/bans/recovery.h"
#include "control/bans/step.h"

struct ban_upkeep {
	/* The owner sets these three, and zeroes the rest. @wake asks it to take steps again. */
	struct ban_tables *tables;
	void (*wake)(void *argument);
	void *wake_argument;

	bool restoring;
	struct ban_recovery recovery;
	struct ban_cursor restore_cursor;
	size_t restored;

	bool backfilling;
	enum ban_trust_map backfill_map; /* BAN_TRUST_MAPS after the last one */
	uint32_t backfill_cursor;
	size_t backfilled;

	bool purging;
	struct ban_cursor purge_cursor;
	int purge_rows; /* how many one step looks at */
	uint64_t rows_since_purge;
};

/* Restores and backfills before it returns. If the store is locked, later steps do the rest. */
void ban_upkeep_start(struct ban_upkeep *upkeep);
void ban_upkeep_stop(struct ban_upkeep *upkeep);

enum step ban_upkeep_step(struct ban_upkeep *upkeep);

/* Takes the outcome of the commit that STEP_COMMIT asked for. */
void ban_upkeep_report(struct ban_upkeep *upkeep, int rc, const struct error *err);

/* Starts a purge, or starts the current one over. */
void ban_upkeep_purge(struct ban_upkeep *upkeep);

/*
 * Counts the @rows that a change is writing, and starts a purge after enough of them. Call it
 * inside the change's transaction, which the purge's first slice shares.
 */
int ban_upkeep_count_rows(struct ban_upkeep *upkeep, struct ban_store *stored, size_t rows,
			  struct error *err);
