/* SPDX-License-Identifier: MIT */
/*
 * Charges one packet to one source's token bucket, wherever that is. docs/dev/datapath.md has a
 * diagram of a bucket's states.
 *
 * A rule with `ban` counts each refusal in the LRU bucket, so it takes no short cut to one.
 */
#pragma once

#include "limit/bucket_in_lru.h"

/*
 * Settles without the LRU most of the packets that drop_cache_refuses() did not. After PROMOTE,
 * *@debt is what the source takes along.
 */
VERIFIED_ALONE int try_caches(struct charge_args *args, struct hg_counters *counters, __u64 *debt)
{
	if (!args || !counters || !debt)
		return UNTRACKED;

	struct hg_drop_cache_entry *cached = drop_cache_entry(args->hash);
	struct hg_cache_set *set = set_of(args->hash);

	if (!cached || !set)
		return UNTRACKED;

	const __u64 tick = kernel_tick();
	const bool was_refused =
		drop_cache_holds(cached, tier_at(current_rule(args), args->tier), args->hash, tick);

	if (!was_refused && !is_shared(current_rule(args)))
		prefetch_set(set);

	const struct charge charge = begin_charge(args, counters);

	if (was_refused && (charge.rule->ban_after || args->overdraft))
		return TRY_LRU;
	if (was_refused)
		return is_refused_now(cached, args, charge.tier) ? LIMITED : TRY_LRU;
	if (charge.rule->flags & HG_RULE_PER_ALL)
		return TRY_LRU;

	struct balance balance = { .virtual_time = hg_virtual_time(charge.tier, charge.now_ns) };
	struct way way = find_way(set, charge.hash);

	if (!may_be_promoted(set, charge.hash)) {
		enum outcome outcome = charge_way(&way, &charge, &balance, false);

		*debt = balance.debt;
		return outcome;
	}
	if (charge.rule->ban_after || args->overdraft ||
	    !copy_refuses(&way, &charge, args->tick, &balance))
		return TRY_LRU;
	drop_cache_store(cached, args, &charge, balance.debt);
	return LIMITED;
}

/*
 * Follows a source between the cache and the LRU. A try that loses a race is repeated. The last try
 * uses an atomic add in the LRU, which cannot lose.
 */
VERIFIED_ALONE int follow_bucket(struct charge_args *args, struct hg_counters *counters,
				 __u32 outcome, __u64 debt)
{
	if (!args)
		return UNTRACKED;

#pragma unroll
	for (int left = SWAP_TRIES - 1; left >= 0; left--) {
		if (outcome == PROMOTE)
			outcome = promote(args, counters, debt);
		if (outcome < TRY_LRU)
			return (int)outcome;
		outcome = charge_in_lru(args, counters, !left);
		if (outcome != NOT_IN_LRU || !left)
			continue;
		debt = 0;
		outcome = current_rule(args)->flags & HG_RULE_PER_ALL ?
				  PROMOTE :
				  charge_in_cache(args, counters, &debt);
		if (outcome == RACED && left == 1)
			outcome = PROMOTE;
	}
	return outcome == NOT_IN_LRU ? UNTRACKED : (int)outcome;
}

HG_INLINE enum outcome charge_bucket_now(struct charge_args *args, struct hg_counters *counters)
{
	__u64 debt = 0;
	enum outcome outcome = try_caches(args, counters, &debt);

	if (likely(outcome < TRY_LRU))
		return outcome;
	return follow_bucket(args, counters, outcome, debt);
}

HG_INLINE enum outcome charge_bucket(struct charge_args *args, const struct hg_rule *rule,
				     const struct hg_tier *tier, struct hg_counters *counters)
{
	if (!args->overdraft && drop_cache_refuses(args, rule, tier, kernel_tick()))
		return LIMITED;
	return charge_bucket_now(args, counters);
}
