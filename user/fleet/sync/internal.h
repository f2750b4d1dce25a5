/* SPDX-License-Identifier: MIT */
/* The state that rounds.c, call.c and validity.c share. sync.h gives the overview. */
#pragma once

#include "fleet/sync/repayment.h"
#include "fleet/sync/sync.h"

#define NEVER UINT64_MAX

/* A source that is sending to this host, and whose usage is reported to Redis. */
struct tracked_source {
	struct hg_quota_key key;
	uint64_t tracked_since_ns;
	uint64_t used, reported; /* hg_quota_entry.used when last collected, and reported */
	uint64_t reported_ns, active_ns;
	struct shared_limit limit;
	struct repayment repayment;
	char *redis_key;
	size_t redis_key_size;
	uint8_t name_size; /* the length of the limit's name within @redis_key */
	uint8_t shard;
	uint8_t priority;     /* scratch for keep_highest_priority() */
	bool throttled;	      /* XDP has refused a packet since the last report */
	bool exhausted;	      /* the shared bucket was empty, or several hosts were throttling */
	bool light;	      /* the last report was small enough to earn credit */
	bool collected_early; /* the last collection was an early round's */
	bool in_flight;	      /* a call that points to this source awaits its answer */
	bool ended;	      /* forget_ended() is to free it */
	bool ended_in_xdp;    /* XDP knows that already */
};

/* The sync validity of one shard. The members are those of struct hg_sync_validity. */
struct shard_validity {
	uint64_t shared_until_ns, outage_ns, synced_ns;
};

struct sync {
	const struct fleet_config *config;
	struct sync_io io;
	struct hg_fleet *fleet;
	uint64_t grace_ns; /* how long quotas hold without an answer from Redis */
	unsigned short random[3];

	struct tracked_source **tracked;
	size_t tracked_capacity;
	size_t first_new; /* sources from this index on have not been collected yet */
	size_t in_flight;
	uint64_t phase_ns;	     /* see round_start_ns() */
	uint64_t round_ns, early_ns; /* when the next round and early round are due, or NEVER */
	uint64_t check_ns;	     /* when a cluster's masters are next checked, or NEVER */

	/* Each mask has a bit per shard. Outside a cluster, all sources are in shard 0. */
	uint64_t failing, probing;
	uint64_t answered; /* shards that have answered since the last check of the masters */
	struct shard_validity validities[HG_SHARDS];
	/* Until then, the shard's Redis hash slot is taken to be migrating between two nodes. */
	uint64_t migrating_until_ns[HG_SHARDS];
	struct sync_stats stats;
};

/*
 * Returns the start of the interval that contains @now_ns. Rounds are due only at these times,
 * which credit relies on. A flood reaches all hosts at once, so each has a random phase.
 */
static inline uint64_t round_start_ns(const struct sync *sync, uint64_t now_ns)
{
	return now_ns - (now_ns + sync->phase_ns) % sync->config->interval_ns;
}

/*
 * Reports up to HG_QUOTA_OP_BATCH sources, which must all be in @shard. With a @count of 0 it sends
 * a probe, which tests that the shard accepts writes.
 */
void sync_send(struct sync *sync, unsigned int shard, struct tracked_source *const *tracked,
	       size_t count, uint64_t now_ns);

/*
 * Takes over the sync validity that an earlier daemon left. Without one, `outage_after` counts from
 * now.
 */
void sync_adopt_validity(struct sync *sync, uint64_t now_ns);

/* Renews the shards of a cluster whose masters have answered, and probes the others. */
void sync_check_masters(struct sync *sync, uint64_t now_ns);
