/* SPDX-License-Identifier: MIT */
/*
 * A token bucket in 64 bits, by the generic cell rate algorithm (GCRA).
 *
 * Each tier of a rule has a virtual time: the tokens refilled so far, in fixed point and modulo
 * 2^64. A bucket is its theoretical arrival time (TAT), the virtual time at which it will be full
 * again. So its debt is the TAT less the virtual time. A change of rate changes only how fast
 * virtual time runs: no bucket is rewritten, and what was spent stays spent. A TAT's low byte says
 * under which limit it was written.
 */
#pragma once

#include "abi/tier.h"
#include "abi/verifier.h"

#define HG_TAT_TIER 0x1fULL
#define HG_TAT_EPOCH 0x60ULL /* counts the tier's changes of limit */
#define HG_TAT_EPOCH_ONE 0x20ULL
#define HG_TAT_CLOCK_ID (HG_TAT_TIER | HG_TAT_EPOCH)
#define HG_TAT_PROMOTED 0x80ULL /* in the cache only: the LRU bucket has taken over */
#define HG_TAT_FLAG_BITS 8
#define HG_TAT_TIME (~0xffULL)

#define HG_STEP_NS 65536 /* how finely a short wait is worked out */

#define HG_MAX_CAPACITY (1ULL << 61)

HG_INLINE __u64 hg_multiply_high(__u64 a, __u64 b)
{
	/* clang 22 would turn all this into a call for a 128-bit product, which BPF lacks. */
	__u64 a_low = (__u32)a, a_high = opaque(a >> 32), b_low = (__u32)b, b_high = b >> 32;
	__u64 middle = a_high * b_low + (a_low * b_low >> 32);
	__u64 carried = a_low * b_high + (__u32)middle;

	return a_high * b_high + (middle >> 32) + (carried >> 32);
}

/* @now_ns must not be before the tier's since_ns. */
HG_INLINE __u64 hg_virtual_time(const struct hg_tier *tier, __u64 now_ns)
{
	__u64 elapsed_ns = now_ns - tier->since_ns;
	__u64 units = elapsed_ns * tier->slope + hg_multiply_high(elapsed_ns, tier->slope_fraction);

	return tier->virtual_time + (units << HG_TAT_FLAG_BITS);
}

HG_INLINE __u64 hg_tat(const struct hg_tier *tier, __u64 virtual_time, __u64 debt)
{
	return (virtual_time + debt) | tier->clock_id;
}

HG_INLINE bool hg_tat_is_on(const struct hg_tier *tier, __u64 tat)
{
	return (tat & HG_TAT_CLOCK_ID) == tier->clock_id;
}

HG_INLINE __u64 hg_debt(__u64 tat, __u64 virtual_time)
{
	__s64 debt = (__s64)((tat & HG_TAT_TIME) - virtual_time);

	return debt > 0 ? debt : 0;
}

/*
 * Returns the debt of a TAT that was written under another limit or in another tier. The debt is
 * carried over at the moment of the change, up to the new capacity, and repaid at the new rate.
 */
HG_INLINE __u64 hg_carried_debt(const struct hg_tier tiers[HG_TIERS], const struct hg_tier *tier,
				__u64 tat, __u64 charged_ns, __u64 virtual_time)
{
	const struct hg_tier *from = &tiers[tat & HG_TAT_TIER];
	__u64 change_ns = hg_max(hg_max(from->since_ns, tier->since_ns), charged_ns);
	__u64 debt = hg_debt(tat, hg_virtual_time(from, change_ns));

	if (debt > tier->capacity)
		debt = tier->capacity;
	return hg_debt(hg_virtual_time(tier, change_ns) + debt, virtual_time);
}
