/* SPDX-License-Identifier: MIT */
/* A token bucket in the LRU table, where every source goes that has spent half its burst. */
#pragma once

#include "limit/auto_ban.h"
#include "limit/bucket_in_cache.h"
#include "limit/drop_cache.h"
#include "limit/lru.h"
#include "limit/near_limit.h"

/* Under contention the TAT is fresh, so adding to it is as good as a swap, and cannot starve. */
HG_INLINE enum outcome charge_by_adding(struct hg_bucket *bucket, const struct charge *charge,
					struct balance *balance, __u64 most_debt)
{
	__u64 tat = __sync_fetch_and_add(&bucket->tat, charge->cost);

	balance->debt = 0;
	if (hg_debt(tat, balance->virtual_time) + charge->cost <= most_debt)
		return ADMITTED;
	__sync_fetch_and_add(&bucket->tat, -charge->cost);
	return LIMITED;
}

/*
 * A refusal writes nothing, so CPUs that share an offender do not contend for its cache line.
 *
 * Accepted race: the LRU may give the entry to another source between the lookup and the swap,
 * which then pays for one packet. It takes a whole table's worth of promotions in that time.
 */
HG_INLINE enum outcome charge_by_swapping(struct hg_bucket *bucket, const struct charge *charge,
					  struct balance *balance, __u64 most_debt)
{
	const struct hg_tier *tier = charge->tier;
	/* These are written in the opposite order, so a new TAT never comes with an old time. */
	__u64 tat = READ_ONCE(bucket->tat);
	__u64 charged_ns = READ_ONCE(after_load(bucket, tat)->charged_ns);
	__u64 debt = hg_bucket_debt(charge->rule->tiers, tier, tat, charged_ns, charge->now_ns,
				    balance->virtual_time);
	bool fits = debt + charge->cost <= most_debt;

	balance->debt = debt;
	if (!fits && hg_bucket_is_current(tier, tat, charged_ns))
		return LIMITED;
	if (!debt)
		bucket->limited = 0;
	WRITE_ONCE(bucket->charged_ns, charge->now_ns);
	if (__sync_val_compare_and_swap(
		    &bucket->tat, tat,
		    hg_tat(tier, balance->virtual_time, fits ? debt + charge->cost : debt)) != tat)
		return RACED;
	return fits ? ADMITTED : LIMITED;
}

/* Gives the source an LRU bucket that owes @debt. Returns TRY_LRU, or UNTRACKED. */
VERIFIED_ALONE int promote(struct charge_args *args, struct hg_counters *counters, __u64 debt)
{
	if (!args || !counters)
		return UNTRACKED;

	const struct charge charge = begin_charge(args, counters);
	const struct hg_tier *tier = charge.tier;
	const struct hg_source_key key = key_of(args, &charge);
	struct hg_cache_set *set = set_of(charge.hash);
	struct hg_bucket fresh = {
		.tat = hg_tat(tier, hg_virtual_time(tier, charge.now_ns),
			      debt < tier->capacity ? debt : tier->capacity),
		.charged_ns = charge.now_ns,
	};

	if (set)
		__sync_fetch_and_or(&set->promoted, hg_promoted_bit(charge.hash));
	return insert_bucket(&key, fresh, charge.counters) ? TRY_LRU : UNTRACKED;
}

/* Returns ADMITTED, LIMITED or NOT_IN_LRU; or RACED, unless this is the @last_try. */
VERIFIED_ALONE int charge_in_lru(struct charge_args *args, struct hg_counters *counters,
				 __u32 last_try)
{
	if (!args || !counters)
		return UNTRACKED;

	const struct charge charge = begin_charge(args, counters);
	const struct hg_source_key key = key_of(args, &charge);
	struct hg_bucket *bucket = find_bucket(&key);

	if (!bucket)
		return NOT_IN_LRU;

	struct balance balance = { .virtual_time = hg_virtual_time(charge.tier, charge.now_ns) };
	const __u64 most_debt =
		charge.tier->capacity + overdraft_units(args, charge.rule, charge.tier);
	enum outcome outcome = charge_by_swapping(bucket, &charge, &balance, most_debt);

	if (charge.rule->flags & HG_RULE_BATCHED)
		mark_near_limit(&charge, balance.debt + charge.cost);
	if (outcome == RACED && last_try)
		outcome = charge_by_adding(bucket, &charge, &balance, most_debt);
	if (outcome != LIMITED)
		return outcome;

	struct hg_drop_cache_entry *cached = drop_cache_entry(charge.hash);

	if (!cached)
		return LIMITED;
	if (!drop_cache_holds(cached, charge.tier, charge.hash, args->tick))
		leave_copy(&charge, &balance);
	drop_cache_store(cached, args, &charge, balance.debt);
	count_towards_ban(args, charge.rule, &bucket->limited);
	return LIMITED;
}
