/* SPDX-License-Identifier: MIT */
/*
 * Each CPU remembers whom it has just refused, and until when no token can come. Until then it
 * refuses that source without reading any shared memory and, but for the last tick, any clock.
 */
#pragma once

#include "limit/charge.h"

/*
 * This is 134 ms, so that the LRU sees an offender several times a second, however slow its rule.
 */
#define MAX_DROP_CACHE_STEPS 2048

#define TIMED_REFUSALS_PER_TICK 64

HG_INLINE struct hg_drop_cache_entry *drop_cache_entry(__u64 hash)
{
	struct hg_drop_cache *drop_cache =
		bpf_map_lookup_elem(&drop_caches, &(__u32){ bpf_get_smp_processor_id() });

	return drop_cache ? &drop_cache->entries[hg_drop_cache_index(hash)] : NULL;
}

/*
 * A new limit has a new generation key, and a wrapped tick a new high half. Both void the entries.
 */
HG_INLINE __u64 drop_cache_key(const struct hg_tier *tier, __u64 hash, __u64 tick)
{
	return hash ^ tier->generation_key ^ tick >> 32;
}

HG_INLINE bool drop_cache_holds(const struct hg_drop_cache_entry *cached,
				const struct hg_tier *tier, __u64 hash, __u64 tick)
{
	return cached->key == drop_cache_key(tier, hash, tick);
}

HG_INLINE bool is_refused_this_tick(const struct hg_drop_cache_entry *cached, __u32 tokens,
				    __u64 tick)
{
	return tokens >= cached->min_bytes &&
	       cached->until_tick - (__u32)tick - 1 < MAX_DROP_CACHE_STEPS;
}

/*
 * The precise clock would be half the cost of refusing a flood. So a source that has needed it many
 * times in one tick waits for the next, if its bucket can keep the tokens that come meanwhile.
 */
HG_INLINE void count_timed_refusal(struct hg_drop_cache_entry *cached,
				   const struct charge_args *args, const struct hg_tier *tier)
{
	const __u32 tick = args->tick;

	cached->timed_refusals = cached->tick == tick ? cached->timed_refusals + 1 : 1;
	cached->tick = tick;
	if (unlikely(cached->timed_refusals > TIMED_REFUSALS_PER_TICK) && !constants.replay &&
	    cached->until_tick == tick &&
	    tier->units_per_step <= tier->capacity / (4 * constants.tick_ns / HG_STEP_NS))
		cached->until_tick = tick + 1;
}

/* A packet that comes early in its tick may show that the whole of that tick is too soon. */
HG_INLINE bool is_refused_now(struct hg_drop_cache_entry *cached, const struct charge_args *args,
			      const struct hg_tier *tier)
{
	if (args->tokens < cached->min_bytes || args->now_ns >= cached->until_ns)
		return false;
	cached->until_tick = args->tick + ticks_in(cached->until_ns - args->now_ns);
	count_timed_refusal(cached, args, tier);
	return true;
}

/* Returns whether the source is refused whatever the precise time is. */
HG_INLINE bool drop_cache_refuses(const struct charge_args *args, const struct hg_rule *rule,
				  const struct hg_tier *tier, __u64 tick)
{
	const struct hg_drop_cache_entry *cached = drop_cache_entry(args->hash);

	return likely(cached) && likely(drop_cache_holds(cached, tier, args->hash, tick)) &&
	       likely(is_refused_this_tick(cached, args->tokens, tick)) && likely(!rule->ban_after);
}

HG_INLINE void drop_cache_store(struct hg_drop_cache_entry *cached, const struct charge_args *args,
				const struct charge *charge, __u64 debt)
{
	const struct hg_tier *tier = charge->tier;
	__u64 steps = hg_debt(debt + charge->cost, tier->capacity) / tier->units_per_step;
	__u64 wait_ns = (steps < MAX_DROP_CACHE_STEPS ? steps : MAX_DROP_CACHE_STEPS) * HG_STEP_NS;

	if (!drop_cache_holds(cached, tier, charge->hash, args->tick))
		cached->timed_refusals = 0;
	cached->key = drop_cache_key(tier, charge->hash, args->tick);
	cached->until_ns = charge->now_ns + wait_ns;
	cached->until_tick = args->tick + ticks_in(wait_ns);
	cached->min_bytes = args->tokens;
	count_timed_refusal(cached, args, tier);
}

/*
 * A window or a fleet's quota does not say when its next token comes, so its refusal holds only for
 * the rest of a tick, as above. It has another key than the host's bucket of the same fleet rule.
 */
HG_INLINE bool has_untimed_refusals(const struct hg_rule *rule)
{
	/* A log would never make up for the wait. */
	return (rule->flags & (HG_RULE_WINDOWED | HG_RULE_FLEET)) &&
	       !(rule->flags & HG_RULE_SLIDING_LOG) && !rule->ban_after;
}

HG_INLINE bool is_refused_for_this_tick(const struct charge_args *args, const struct hg_tier *tier,
					__u64 tick)
{
	const struct hg_drop_cache_entry *cached = drop_cache_entry(~args->hash);

	return cached && drop_cache_holds(cached, tier, ~args->hash, tick) &&
	       is_refused_this_tick(cached, args->tokens, tick);
}

VERIFIED_ALONE int count_refusal_in_tick(const struct charge_args *args)
{
	struct hg_drop_cache_entry *cached = args ? drop_cache_entry(~args->hash) : NULL;

	if (!cached)
		return 0;

	const struct hg_tier *tier = tier_at(current_rule(args), args->tier);

	if (!drop_cache_holds(cached, tier, ~args->hash, args->tick))
		cached->timed_refusals = 0;
	cached->key = drop_cache_key(tier, ~args->hash, args->tick);
	cached->until_tick = args->tick;
	cached->min_bytes = args->tokens;
	count_timed_refusal(cached, args, tier);
	return 0;
}
