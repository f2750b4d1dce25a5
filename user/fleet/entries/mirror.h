/* SPDX-License-Identifier: MIT */
/*
 * The mirror is this host's copy of the fleet's entries, tombstones included, from which an emptied
 * Redis is refilled. It is an SQLite file. Entries that the file cannot take wait in memory until
 * mirror_recover() can store them. No call reads or writes more than a batch of rows, so none
 * stalls the event loop.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "control/bans/fleet_entry.h"
#include "fleet/entries/mirror_clock.h"

#define MIRROR_FILE "fleet.db"

struct mirror;

/* Never fails: without a usable file it works from memory, and mirror_problem() says why. */
struct mirror *mirror_open(const char *path, const char *namespace);
void mirror_close(struct mirror *mirror);

/* Returns what is wrong with the file, or NULL. */
const char *mirror_problem(const struct mirror *mirror);

/* Returns whether every entry is in the file, and none only in memory. */
bool mirror_is_stored(const struct mirror *mirror);

/* Returns the mirror's clock. It is saved with each write of entries, or by the next function. */
struct mirror_clock *mirror_clock(struct mirror *mirror);
void mirror_save_clock(struct mirror *mirror);

bool mirror_find(struct mirror *mirror, const char *name, struct entry *out);

/*
 * Copies up to @room entries to @out, in order of name, and returns their number. Their names sort
 * after @after and, unless it is NULL, before @before.
 */
size_t mirror_scan(struct mirror *mirror, const char *after, const char *before, struct entry *out,
		   size_t room);

/*
 * Stores entries that came from Redis. Those of which the mirror has a higher version, or a longer
 * ban that Redis has lost, are removed from @entries and @count. Returns false if the rest could
 * only be kept in memory.
 */
bool mirror_merge(struct mirror *mirror, struct entry *entries, size_t *count);

/* Marks every entry as unconfirmed until mirror_merge() sees it again: Redis may have lost it. */
void mirror_unconfirm_all(struct mirror *mirror);

/* Deletes a batch of the entries whose keep_ms is before @before_ms. */
void mirror_prune(struct mirror *mirror, int64_t before_ms);

enum mirror_recovery {
	MIRROR_IDLE,	 /* there is nothing to do, or the file still fails */
	MIRROR_STORING,	 /* a batch went from memory to the file, and more may follow */
	MIRROR_REOPENED, /* the file was opened anew, so everything must be read from Redis again */
};

/* Takes one step to repair a failed file. Call it regularly. */
enum mirror_recovery mirror_recover(struct mirror *mirror);

/* Removes and returns up to @room entries that were stored under another `namespace`. */
size_t mirror_take_foreign(struct mirror *mirror, struct entry *out, size_t room);
