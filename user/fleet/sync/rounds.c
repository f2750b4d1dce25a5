// SPDX-License-Identifier: MIT
/* Tracks the active sources, and runs the rounds that collect and report their usage. */
#include "fleet/sync/internal.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/memory.h"

#define MIN_GRACE_NS (2 * NS_PER_S) /* long enough for one timeout and a new connection */
#define IDLE_TIMEOUT_NS (2 * NS_PER_S)
#define DORMANT_TIMEOUT_NS NS_PER_MIN

/*
 * Until its first report, every host lets a source spend the whole burst. So an early round
 * collects the new sources after 1/EARLY_DIVISOR of the interval. It reports up to EARLY_REPORTS of
 * them: those that have sent EARLY_PACKETS, and would empty the bucket if every host saw as much.
 */
#define EARLY_DIVISOR 10
#define EARLY_REPORTS 8
#define EARLY_PACKETS 4

#define MIGRATING_REPORTS 32 /* per round, for a shard whose Redis hash slot is migrating */
#define PRIORITIES 64

struct sync *sync_new(const struct fleet_config *config, const struct sync_io *io,
		      struct hg_fleet *fleet, uint64_t seed, uint64_t now_ns)
{
	struct sync *sync = xcalloc(1, sizeof(*sync));

	*sync = (struct sync){
		.config = config,
		.io = *io,
		.fleet = fleet,
		.grace_ns =
			MIN(MAX(MIN_GRACE_NS, 3 * config->interval_ns), config->outage_after_ns),
		.random = { seed, seed >> 16, seed >> 32 },
		.round_ns = NEVER,
		.early_ns = NEVER,
	};
	sync->phase_ns = (uint64_t)(erand48(sync->random) * (double)config->interval_ns);
	sync_adopt_validity(sync, now_ns);
	return sync;
}

static void free_tracked(struct tracked_source *source)
{
	free(source->redis_key);
	free(source);
}

void sync_free(struct sync *sync)
{
	for (size_t i = 0; i < sync->stats.tracked; i++)
		free_tracked(sync->tracked[i]);
	free(sync->tracked);
	free(sync);
}

void sync_track(struct sync *sync, const struct hg_new_source *new_source, uint64_t now_ns)
{
	const uint64_t interval_ns = sync->config->interval_ns;
	struct tracked_source *source = xcalloc(1, sizeof(*source));

	source->key = new_source->key;
	source->tracked_since_ns = new_source->tracked_since_ns;
	source->reported_ns = MIN(new_source->tracked_since_ns, now_ns);
	source->used = source->reported = new_source->used;
	if (sync->config->mode == REDIS_CLUSTER)
		source->shard = hg_source_shard(&source->key.source);

	if (sync->stats.tracked == sync->tracked_capacity) {
		sync->tracked_capacity = MAX(2 * sync->tracked_capacity, HG_QUOTA_OP_BATCH);
		sync->tracked = xreallocarray(sync->tracked, sync->tracked_capacity,
					      sizeof(struct tracked_source *));
	}
	sync->tracked[sync->stats.tracked++] = source;

	if (sync->round_ns == NEVER)
		sync->round_ns = round_start_ns(sync, now_ns + interval_ns);
	if (sync->early_ns == NEVER)
		sync->early_ns = now_ns + interval_ns / EARLY_DIVISOR;
}

/*
 * An exhausted source stays tracked for a while after it falls silent, so that its next packet
 * meets an up-to-date quota.
 */
static bool keeps_polling(const struct tracked_source *source, uint64_t now_ns)
{
	return source->exhausted && now_ns < source->active_ns + IDLE_TIMEOUT_NS;
}

/*
 * A silent source that is repaying is no longer reported, but this host remembers its schedule.
 * Otherwise a source that is spread thinly would get a new one with each packet.
 */
static bool is_dormant(const struct tracked_source *source, uint64_t now_ns)
{
	return source->repayment.began_ns && !keeps_polling(source, now_ns) &&
	       now_ns < source->active_ns + DORMANT_TIMEOUT_NS;
}

/* Editing an override keeps its quota entries in XDP, but changes its name in Redis. */
static bool has_current_key(const struct tracked_source *source)
{
	return source->redis_key && source->name_size == strlen(source->limit.name) &&
	       !memcmp(strchr(source->redis_key, '}') + 2, source->limit.name, source->name_size);
}

static void update_from_entry(struct sync *sync, struct tracked_source *source,
			      const struct hg_quota_op *op, uint64_t now_ns)
{
	const double rate_before = source->limit.rate;

	source->ended_in_xdp = op->kind == HG_QUOTA_OP_ENDED;
	source->ended = source->ended_in_xdp || !sync->io.describe(sync->io.context, &source->key,
								   op->tier, &source->limit);
	if (source->ended)
		return;
	if (op->used != source->used || op->throttled)
		source->active_ns = now_ns;
	source->used = op->used;
	/*
	 * If the rate was lowered, drop the unreported usage: one interval at the old rate could
	 * take hours to repay at the new one.
	 */
	if (source->limit.rate < rate_before)
		source->reported = source->used;
	source->throttled |= op->throttled;
	if (!has_current_key(source)) {
		free(source->redis_key);
		source->redis_key =
			source_redis_key(sync->config->namespace, &source->key, &source->limit);
		source->redis_key_size = strlen(source->redis_key);
		source->name_size = strlen(source->limit.name);
	}
}

static void collect(struct sync *sync, struct tracked_source *const *tracked, size_t count,
		    uint64_t now_ns)
{
	struct hg_quota_op ops[HG_QUOTA_OP_BATCH];

	for (size_t i = 0; i < count; i++) {
		const struct tracked_source *source = tracked[i];
		/*
		 * Usage that an early round collected may be unreported, so the source must not end
		 * yet.
		 */
		bool keep = keeps_polling(source, now_ns) || is_dormant(source, now_ns) ||
			    source->collected_early;

		ops[i] = (struct hg_quota_op){
			.key = source->key,
			.tracked_since_ns = source->tracked_since_ns,
			.used = source->used,
			.kind = keep ? HG_QUOTA_OP_COLLECT : HG_QUOTA_OP_COLLECT_OR_END,
		};
	}
	sync->io.run_quota_ops(sync->io.context, ops, count);
	for (size_t i = 0; i < count; i++)
		update_from_entry(sync, tracked[i], &ops[i], now_ns);
}

/*
 * Ranks a source by its unreported usage, in bursts and on a log scale. Being throttled counts as
 * one more burst. The rank grows while the source waits, so each gets its turn.
 */
static uint8_t priority_of(const struct tracked_source *source)
{
	double weight =
		(double)(source->used - source->reported) / source->limit.burst + source->throttled;

	return weight > 0 ? MIN(MAX(ilogb(weight) + PRIORITIES / 2, 1), PRIORITIES - 1) : 0;
}

/*
 * Puts the @room sources of highest priority first, in linear time. The rest of the array is left
 * undefined.
 */
static void keep_highest_priority(struct tracked_source **tracked, size_t count, size_t room)
{
	size_t by_priority[PRIORITIES] = { 0 }, kept = 0;

	for (size_t i = 0; i < count; i++) {
		tracked[i]->priority = priority_of(tracked[i]);
		by_priority[tracked[i]->priority]++;
	}
	for (int priority = PRIORITIES - 1; priority >= 0; priority--) {
		by_priority[priority] = MIN(by_priority[priority], room);
		room -= by_priority[priority];
	}
	for (size_t i = 0; i < count; i++)
		if (by_priority[tracked[i]->priority]) {
			by_priority[tracked[i]->priority]--;
			tracked[kept++] = tracked[i];
		}
}

/*
 * While a Redis hash slot migrates, its keys are spread over two nodes, and only a call with a
 * single key is sure to run.
 */
static void send_shard(struct sync *sync, unsigned int shard, struct tracked_source **tracked,
		       size_t count, uint64_t now_ns)
{
	const bool migrating = now_ns < sync->migrating_until_ns[shard];
	const size_t batch = migrating ? 1 : HG_QUOTA_OP_BATCH;

	if (migrating && count > MIGRATING_REPORTS) {
		keep_highest_priority(tracked, count, MIGRATING_REPORTS);
		sync->stats.left_out += count - MIGRATING_REPORTS;
		count = MIGRATING_REPORTS;
	}
	for (size_t i = 0; i < count; i += batch)
		sync_send(sync, shard, tracked + i, MIN(count - i, batch), now_ns);
}

static void send_by_shard(struct sync *sync, struct tracked_source *const *tracked, size_t count,
			  uint64_t now_ns)
{
	CLEANUP(free)
	struct tracked_source **sorted = xcalloc(count + 1, sizeof(struct tracked_source *));
	size_t ends[HG_SHARDS + 1] = { 0 }, next = 0;

	for (size_t i = 0; i < count; i++)
		ends[tracked[i]->shard + 1]++;
	for (unsigned int shard = 0; shard < HG_SHARDS; shard++)
		ends[shard + 1] += ends[shard];
	for (size_t i = 0; i < count; i++)
		sorted[ends[tracked[i]->shard]++] = tracked[i];

	for (unsigned int shard = 0; shard < HG_SHARDS; next = ends[shard++])
		send_shard(sync, shard, sorted + next, ends[shard] - next, now_ns);
}

static bool is_urgent(const struct sync *sync, const struct tracked_source *source)
{
	double used = (double)(source->used - source->reported);

	return used >= EARLY_PACKETS * source->limit.packet &&
	       used * sync->fleet->validity.hosts >= source->limit.burst;
}

/*
 * Frees the ended sources from index @first on. XDP must learn of each end, because it sends no
 * new-source event for a source that it believes to be tracked.
 */
static void forget_ended(struct sync *sync, size_t first)
{
	struct hg_quota_op ops[HG_QUOTA_OP_BATCH];
	size_t kept = first, count = 0;

	for (size_t i = first; i < sync->stats.tracked; i++) {
		struct tracked_source *source = sync->tracked[i];

		if (!source->ended) {
			sync->tracked[kept++] = source;
			continue;
		}
		if (!source->ended_in_xdp)
			ops[count++] =
				(struct hg_quota_op){ .key = source->key,
						      .tracked_since_ns = source->tracked_since_ns,
						      .kind = HG_QUOTA_OP_END };
		free_tracked(source);
		if (count == HG_QUOTA_OP_BATCH) {
			sync->io.run_quota_ops(sync->io.context, ops, count);
			count = 0;
		}
	}
	if (count)
		sync->io.run_quota_ops(sync->io.context, ops, count);
	sync->first_new = sync->stats.tracked = kept;
}

static size_t room_in_round(const struct sync *sync)
{
	size_t room = MAX(sync->config->max_reports * sync->config->interval_ns / NS_PER_S, 1);

	/* Unanswered reports count against the round, so work cannot pile up on a slow Redis. */
	return room - MIN(room, sync->in_flight);
}

static void run_round(struct sync *sync, bool early, uint64_t now_ns)
{
	const size_t first = early ? sync->first_new : 0;
	const size_t room = early ? EARLY_REPORTS : room_in_round(sync);
	CLEANUP(free)
	struct tracked_source **chosen =
		xcalloc(sync->stats.tracked - first + 1, sizeof(struct tracked_source *));
	size_t count = 0, due = 0;

	for (size_t i = first; i < sync->stats.tracked; i++) {
		struct tracked_source *source = sync->tracked[i];

		if (source->in_flight || source->ended)
			continue;
		source->ended = hg_source_state(sync->fleet, &source->key.source, now_ns) !=
					HG_FLEET_SHARED ||
				source->tracked_since_ns < sync->fleet->validity.since_ns;
		if (!source->ended)
			chosen[count++] = source;
	}
	for (size_t i = 0; i < count; i += HG_QUOTA_OP_BATCH)
		collect(sync, chosen + i, MIN(count - i, HG_QUOTA_OP_BATCH), now_ns);
	for (size_t i = 0; i < count; i++) {
		chosen[i]->collected_early = early;
		if (is_dormant(chosen[i], now_ns) && chosen[i]->used == chosen[i]->reported)
			chosen[i]->reported_ns = now_ns;
		else if (!chosen[i]->ended && (!early || is_urgent(sync, chosen[i])))
			chosen[due++] = chosen[i];
	}
	if (due > room) {
		sync->stats.left_out += early ? 0 : due - room;
		keep_highest_priority(chosen, due, room);
	}
	send_by_shard(sync, chosen, MIN(due, room), now_ns);
	forget_ended(sync, first);
}

uint64_t sync_due_ns(const struct sync *sync)
{
	return MIN(sync->check_ns, MIN(sync->round_ns, sync->early_ns));
}

void sync_run(struct sync *sync, uint64_t now_ns)
{
	bool early = now_ns < sync->round_ns;

	if (now_ns >= sync->check_ns)
		sync_check_masters(sync, now_ns);
	if (early && now_ns < sync->early_ns)
		return;
	run_round(sync, early, now_ns);
	sync->early_ns = NEVER;
	if (!sync->stats.tracked)
		sync->round_ns = NEVER;
	else if (!early)
		sync->round_ns = round_start_ns(sync, now_ns + sync->config->interval_ns * 3 / 2);
}

const struct sync_stats *sync_stats(const struct sync *sync)
{
	return &sync->stats;
}
