/* SPDX-License-Identifier: MIT */
/*
 * Reads and writes single entries of the kernel's ban and trust tables. Every write of an
 * operator's or the fleet's entry goes through here, which keeps the sweeper's counts right.
 *
 * The kernel has one entry for a prefix, with one deadline for each origin. For a ban, that is the
 * deadline of the longest of the owners' bans, which only the store lists one by one.
 */
#pragma once

#include "control/bans/ban_store.h"
#include "control/bans/sweeper.h"

/* The two places where entries are kept, and what everything that uses them must know. */
struct ban_tables {
	struct dataplane *dataplane;
	struct sweeper *sweeper;
	struct store *store;
	int64_t batch;		   /* the store's batch that a long edit is writing, or 0 */
	bool provisional;	   /* a long edit is under way, so entries may yet be taken back */
	struct prefixes suspended; /* the bans that may have HG_BAN_SUSPENDED */
	uint64_t failures[BAN_TRUST_MAPS]; /* changes that a table could not take */
};

/* These two convert between time left and a monotonic deadline. Both keep 0 and FOREVER_NS. */
uint64_t ban_trust_deadline_ns(uint64_t now_ns, uint64_t left_ns);
uint64_t ban_trust_left_ns(uint64_t now_ns, uint64_t expires_ns);

/* XDP looks up a ban with `blocks: rule` only at the length that its rule's `per` gives. */
bool ban_fits_rule(const struct dataplane *dataplane, const struct hg_rule *rule,
		   const struct prefix *prefix);

/* Returns the kernel's entry for exactly @prefix, expired or not, or zeros if there is none. */
struct hg_ban_trust_entry ban_tables_get(const struct ban_tables *tables, enum ban_trust_kind kind,
					 const struct prefix *prefix);

/*
 * Sets one origin's deadlines in the entry @before, which ban_tables_get() has just
 * returned. An @expires_ns of 0 removes the origin, and the entry goes with its last origin.
 */
int ban_tables_put(struct ban_tables *tables, enum ban_trust_kind kind, const struct prefix *prefix,
		   const struct hg_ban_trust_entry *before, enum origin origin, uint64_t expires_ns,
		   uint64_t firm_ns, struct error *err);

/* Makes the kernel's ban on @prefix agree with the store, and leaves the rows read in @stored. */
int ban_tables_put_stored(struct ban_tables *tables, struct ban_store *stored,
			  const struct prefix *prefix, enum origin origin, struct error *err);

/* Sets or clears HG_BAN_SUSPENDED in the ban @entry on @prefix. Returns 0 or a negative errno. */
int ban_tables_suspend(struct ban_tables *tables, const struct prefix *prefix,
		       struct hg_ban_trust_entry entry, bool suspended);

/* Ends the automatic bans on exactly @prefix. Returns whether one was in force. */
bool ban_tables_lift_automatic(struct ban_tables *tables, const struct prefix *prefix);

/* Whether @map has room for @added more entries, even if no expired one is swept. */
bool ban_tables_fit(const struct ban_tables *tables, enum ban_trust_map map, size_t added);

/* Returns the number of banned prefixes, automatic bans aside. */
size_t ban_tables_count_bans(const struct ban_tables *tables);

/* Returns a view of the stored bans that includes the batch under way. See cleanup_ban_store(). */
static inline struct ban_store ban_tables_stored(const struct ban_tables *tables)
{
	return (struct ban_store){ .store = tables->store, .batch = tables->batch };
}
