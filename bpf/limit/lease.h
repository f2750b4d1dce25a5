/* SPDX-License-Identifier: MIT */
/*
 * All CPUs would take turns at the one bucket of a fast shared budget. So each takes many tokens at
 * once, as a lease. Together they hold at most the refill of half a tick, and 1/16 of the burst.
 */
#pragma once

#include "lib/scratch.h"
#include "limit/drop_cache.h"
#include "limit/lru.h"

/* That is about 100,000 packets a second, below which the CPUs seldom meet at a bucket. */
#define LEAST_LEASED_PER_STEP 6

HG_INLINE struct lease *lease_of(struct cpu_state *cpu)
{
	return &cpu->leases[cpu->args.hash % LEASES];
}

HG_INLINE bool is_worth_a_lease(const struct charge_args *args, const struct hg_tier *tier)
{
	return !constants.replay && tier->units_per_step / LEAST_LEASED_PER_STEP >= args->cost;
}

/* A change of the limit voids a lease. */
HG_INLINE bool lease_admits(struct cpu_state *cpu, const struct hg_tier *tier)
{
	struct lease *lease = lease_of(cpu);

	if (lease->key != (cpu->args.hash ^ tier->generation_key) || lease->units < cpu->args.cost)
		return false;
	lease->units -= cpu->args.cost;
	return true;
}

/* Call this after the bucket has admitted a packet, which leaves its TAT fresh. */
VERIFIED_ALONE int renew_lease(struct cpu_state *cpu, struct hg_counters *counters)
{
	if (!cpu || !counters)
		return 0;

	const struct charge charge = begin_charge(&cpu->args, counters);
	const struct hg_tier *tier = charge.tier;
	const struct hg_source_key key = key_of(&cpu->args, &charge);
	const __u64 steps = constants.tick_ns / 2 / HG_STEP_NS, most = tier->capacity / 16;
	const __u64 for_all =
		tier->units_per_step < most / steps ? tier->units_per_step * steps : most;
	const __u64 units = for_all / constants.online_cpus / charge.cost * charge.cost;
	struct lease *lease = lease_of(cpu);
	struct hg_bucket *bucket = find_bucket(&key);

	/* Two budgets that took one place in turns would lose a lease each time. */
	if (!bucket || !units || (lease->tick == cpu->tick && lease->units >= charge.cost))
		return 0;

	const __u64 tat = READ_ONCE(bucket->tat);
	const __u64 debt = hg_debt(tat, hg_virtual_time(tier, charge.now_ns));
	const __u64 lease_key = charge.hash ^ tier->generation_key;

	if (debt && hg_tat_is_on(tier, tat) && debt + units <= tier->capacity &&
	    __sync_val_compare_and_swap(&bucket->tat, tat, tat + units) == tat)
		*lease = (struct lease){ lease_key,
					 units + (lease->key == lease_key ? lease->units : 0),
					 cpu->tick };
	return 0;
}
