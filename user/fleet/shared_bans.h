/* SPDX-License-Identifier: MIT */
/*
 * `ban.scope: fleet`. A rule's automatic bans go to the other hosts as bans with an owner, which is
 * named after the rule. So `unban --fleet` lifts them like any other.
 */
#pragma once

#include "control/bans/bans.h"
#include "fleet/entries/exchanger.h"

struct shared_bans;

/* Everything here must outlive shared_bans_free(), but for @bans. */
struct shared_bans_options {
	struct event_base *events;
	struct dataplane *dataplane;
	const struct rules_in_force *rules;
	struct bans *bans;
	struct exchanger *exchanger;
	const char *host;
};

struct shared_bans *shared_bans_new(const struct shared_bans_options *options);

/* Call exchanger_free() first. */
void shared_bans_free(struct shared_bans *shared);
void shared_bans_metrics(const struct shared_bans *shared, struct evbuffer *out);

/*
 * Takes note of a rule's ban among the fleet's entries, for this host's cap. All entries are read
 * again at a start, so the cap outlasts a restart.
 */
void shared_bans_count(struct shared_bans *shared, const char *owner, const struct prefix *prefix,
		       uint64_t for_ns, const char *reason);

/* Bans are shared only while this host is @in_sync, since it cannot keep its cap otherwise. */
void shared_bans_note_sync(struct shared_bans *shared, bool in_sync);

/*
 * Applies a ban on one rule's traffic unless a guard refuses it, or lifts it if @for_ns is 0.
 * Returns why this host cannot use the ban, or NULL.
 */
const char *shared_bans_receive(struct dataplane *dataplane, struct bans *bans, const char *owner,
				const struct prefix *prefix, uint64_t for_ns);

/* Counts a ban for which shared_bans_receive() gave a @cause, and logs one a minute. */
void shared_bans_note_ignored(struct shared_bans *shared, const char *owner,
			      const struct prefix *prefix, const char *cause);
