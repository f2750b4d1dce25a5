/* SPDX-License-Identifier: MIT */
/*
 * Several owners can ban one prefix, and each has an entry of its own, `ban PREFIX OWNER`. When
 * `ban PREFIX` is lifted, every older ban of an owner needs a tombstone too, and any host that
 * finds one missing derives it. A lift of `ban PREFIX OWNER` covers that owner's bans of single
 * addresses, `ban PREFIX OWNER#HOST`, in the same way.
 *
 * A derived entry's version is one above the version that it replaces. An operator's change has the
 * time in microseconds as its version, so it always wins, even if Redis has lost it for a while.
 */
#pragma once

#include "fleet/entries/mirror.h"

/* Returns whether @entry may require derived entries. If so, @out is the name `ban PREFIX`. */
bool owners_need_deriving(struct mirror *mirror, const struct entry *entry,
			  char out[ENTRY_NAME_SIZE]);

/* Returns the version that a new change to @name must exceed, besides that entry's own. */
int64_t owners_version_floor(struct mirror *mirror, const char *name);

/* Writes up to @room tombstones that are missing for @name, a `ban PREFIX`. Returns how many. */
size_t owners_derive(struct mirror *mirror, const char *name, int64_t now_ms, struct entry *out,
		     size_t room);
