/* SPDX-License-Identifier: MIT */
/*
 * Keeps this host's quotas in step with the fleet's shared buckets in Redis.
 *
 * XDP sends a new-source event when a source of a `scope: fleet` rule becomes active, and the
 * source is then tracked until it falls silent. Every `interval`, a round collects what each
 * tracked source has used from its quota entry in XDP, reports that to buckets.lua, and turns the
 * balance that comes back into the source's next quota. A light source whose bucket is full gets
 * credit instead (limit/fleet_credit.h), and is not tracked until that is spent.
 *
 *   rounds.c    tracks sources, and chooses those that a round reports
 *   call.c      sends one batch of reports, and writes the resulting quotas to XDP
 *   report.c    the arithmetic, from usage to report and from balance to quota
 *   validity.c  tells XDP until when quotas hold, and when an outage begins
 *   peek.c      reads one shared bucket, for `explain`
 *
 * The caller passes in the time and does all I/O (struct sync_io), so the tests simulate a whole
 * fleet with this very code.
 */
#pragma once

#include "config/fleet_config.h"
#include "fleet/sync/report.h"

#define SYNC_MAX_TRACKED 131072

struct sync;
struct sync_call;

struct sync_io {
	void *context;
	/* Runs up to HG_QUOTA_OP_BATCH operations in XDP, and leaves their results in @ops. */
	void (*run_quota_ops)(void *context, struct hg_quota_op *ops, size_t count);
	/*
	 * Looks up the limit for @key and @tier. Returns false if its rule is gone, or is no longer
	 * shared.
	 */
	bool (*describe)(void *context, const struct hg_quota_key *key, unsigned int tier,
			 struct shared_limit *out);
	/* Starts a call to Redis. If it returns true, sync_answer() must follow, later and once. */
	bool (*send)(void *context, const struct script_call *script, struct sync_call *call);
	/* In a cluster, returns a bit for each shard that has the same master as @shard. */
	uint64_t (*shards_of_master)(void *context, unsigned int shard);
};

struct sync_stats {
	uint64_t calls, failed_calls;
	uint64_t reports;
	uint64_t left_out; /* reports put off by max_reports */
	size_t tracked;
};

/*
 * @config and @fleet must outlive the result. The sync validity that an earlier daemon left in
 * @fleet keeps running, so a restart is no outage.
 */
struct sync *sync_new(const struct fleet_config *config, const struct sync_io *io,
		      struct hg_fleet *fleet, uint64_t seed, uint64_t now_ns);

/* The caller must first have answered every call with sync_answer(). */
void sync_free(struct sync *sync);

/* Starts to track the source of a new-source event. */
void sync_track(struct sync *sync, const struct hg_new_source *new_source, uint64_t now_ns);

/*
 * Notes that Redis has answered a heartbeat, which renews the sync validity unless reports are
 * failing. In a cluster a heartbeat says nothing of the other masters, so there each shard is
 * renewed by the answers of its own master.
 */
void sync_heartbeat(struct sync *sync, uint32_t hosts, uint64_t now_ns);

/*
 * Completes and frees @call. @code is as for redis_done. The usage in a failed call is not reported
 * again, because Redis may have charged it already.
 */
void sync_answer(struct sync_call *call, int code, struct blob answer);

/* Returns when to call sync_run() next, or UINT64_MAX. Any other call here may change that. */
uint64_t sync_due_ns(const struct sync *sync);
void sync_run(struct sync *sync, uint64_t now_ns);

/* Returns whether the last call to some shard failed, or a shard has never answered. */
bool sync_is_failing(const struct sync *sync);

/* Returns when the sync validity of @shard was last renewed, or 0 if it never was. */
uint64_t sync_renewed_ns(const struct sync *sync, unsigned int shard);

const struct sync_stats *sync_stats(const struct sync *sync);
