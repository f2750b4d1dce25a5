/* SPDX-License-Identifier: MIT */
/*
 * Bans and trust, as the rest of the daemon uses them.
 *
 * The kernel's tables decide every packet, and outlast the daemon but not a reboot. Bans are also
 * in the store, with their owners and reasons, and come back from there. Trust and automatic bans
 * are only in the kernel.
 *
 * To follow a change, read these headers in order:
 *
 *   routes.h       reads the request into a struct ban_trust_change (change.h)
 *   gateway.h      keeps `api.gateway_group` to its own entries
 *   queue.h        gives it turns on the event loop
 *   guard.h        refuses a ban that is useless or dangerous
 *   edit.h         writes all of it or none, to the kernel (tables.h) and the store (ban_store.h)
 *   recovery.h     takes it back after a failure, or settles it after a crash
 *   guard_watch.h  suspends a ban that becomes dangerous later
 *   sweeper.h      frees its entries when they have expired
 *   upkeep.h       restores the bans at a start, and purges the store
 */
#pragma once

#include <event2/buffer.h>

#include "control/bans/query.h"
#include "control/bans/sweeper.h"
#include "control/status/status.h"
#include "dataplane/rules_in_force.h"

struct bans;

/* Everything here must outlive bans_stop(). */
struct bans_options {
	struct event_base *events;
	struct dataplane *dataplane;
	struct store *store;
	const struct rules_in_force *rules;
};

/* Restores the stored bans, so call it before the program is attached. */
int bans_start(const struct bans_options *options, struct bans **out, struct error *err);

/* Takes back and fails the queued changes that are not yet durable. Takes NULL. */
void bans_stop(struct bans *bans);

/* Call this before the rules of @config come into force, so that their bans are guarded. */
void bans_prepare(struct bans *bans, const struct config *config);

/* Call this once they are in force; see rule_change.h. */
void bans_follow_switch(struct bans *bans, uint64_t undone);

/* Call this after a change to the automatic bans that did not go through this module. */
void bans_rescan_automatic(struct bans *bans);

/* Returns -EPERM for a ban that is inside `allow` or, unless forced, could cut this host off. */
int bans_check(struct bans *bans, const struct ban_trust_change *change, struct error *err);

/*
 * Makes all of a change or none before it returns, without bans_check(). It takes BANS_AT_ONCE
 * prefixes at most, and no local bans, which must be queued. Returns ban_trust_outcome.changed, or
 * a negative errno.
 */
int bans_apply(struct bans *bans, const struct ban_trust_change *change, struct error *err);

/* Whether @count more entries of any length fit, even if no expired one is swept. */
bool bans_fit(const struct bans *bans, enum ban_trust_kind kind, size_t count);

/*
 * Queues a change of any size, to be checked and then made whole or not at all. A change for the
 * fleet is only checked. This takes the prefixes over and copies the rest. It calls @done exactly
 * once: possibly before it returns, and in bans_stop() at the latest.
 */
void bans_submit(struct bans *bans, struct ban_trust_change *change, ban_trust_handler *done,
		 void *argument);

/* Gets the entry of @origin and @owner on exactly @prefix. Returns false if none is in force. */
bool bans_get(const struct bans *bans, enum ban_trust_kind kind, const struct prefix *prefix,
	      enum origin origin, const char *owner, struct ban_trust_entry *out);

/* Finds the longest-lasting entry that applies to all of @prefix. Returns false if none does. */
bool bans_find(const struct bans *bans, enum ban_trust_kind kind, const struct prefix *prefix,
	       struct ban_trust_entry *out);

/* Lists a page, starting at @cursor 0. An entry that stays in force is on exactly one page. */
int bans_list(const struct bans *bans, enum ban_trust_kind kind, uint64_t cursor,
	      struct ban_trust_page *out, struct error *err);

/* Fills @out with the sorted prefixes on which @owner has a local ban. */
int bans_of_owner(const struct bans *bans, const char *owner, struct prefixes *out,
		  struct error *err);

/* @observer must outlive bans_stop(). */
void bans_observe(struct bans *bans, ban_observer *observer, void *context);

/* These two say how full the tables are. */
void bans_report(const struct bans *bans, struct status *status);
void bans_metrics(const struct bans *bans, const struct hg_counters *counters,
		  struct evbuffer *out);
