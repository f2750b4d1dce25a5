/* SPDX-License-Identifier: MIT */
/*
 * A flat table of keys that each last until a time. A key is a digest under the secret seed, and
 * has its place among the eight ways of one cache line. So a lookup costs one cache miss and no
 * lock. A new key evicts the one that ends first.
 */
#pragma once

#include "abi/sources/timed_set.h"
#include "abi/verifier.h"

/* The low half of a key is left for its fingerprint. */
HG_INLINE __u32 hg_line_of(__u64 key, __u32 line_count)
{
	return (key >> 32) * line_count >> 32;
}

HG_INLINE __u64 hg_timed_entry(__u64 key, __u32 state, __u32 until_s)
{
	return (__u64)until_s << 32 | ((__u32)key & ~HG_TIMED_STATE) | state;
}

HG_INLINE __u32 hg_timed_until_s(__u64 entry)
{
	return entry >> 32;
}

HG_INLINE __u32 hg_timed_state(__u64 entry)
{
	return entry & HG_TIMED_STATE;
}

HG_INLINE bool hg_timed_holds(__u64 entry, __u64 key)
{
	return (__u32)(entry ^ key) <= HG_TIMED_STATE;
}

/* Returns the key's entry, which may have ended, or 0. */
HG_INLINE __u64 hg_timed_get(const volatile struct hg_timed_set *set, __u64 key)
{
	HG_UNROLLED
	for (int way = 0; way < HG_TIMED_WAYS; way++) {
		const __u64 entry = set->ways[way];

		if (__builtin_expect(hg_timed_holds(entry, key), false))
			return entry;
	}
	return 0;
}

/* Stores @entry in place of its key's, or of another. Returns false if another CPU came first. */
VERIFIED_ALONE int hg_timed_try_put(volatile struct hg_timed_set *set, __u64 entry)
{
	__u64 replaced = ~0ULL, chosen = 0;

	if (!set)
		return false;

	HG_UNROLLED
	for (int way = 0; way < HG_TIMED_WAYS; way++) {
		const __u64 held = set->ways[way];

		if (hg_timed_holds(held, entry))
			return __sync_val_compare_and_swap(&set->ways[way], held, entry) == held;

		/* Arithmetic chooses, because a branch on random times would mispredict. */
		const __u64 is_earlier = opaque((held >> 1) - (replaced >> 1)) >> 63;

		replaced ^= (replaced ^ held) & -is_earlier;
		chosen ^= (chosen ^ way) & -is_earlier;
	}
	return __sync_val_compare_and_swap(&set->ways[opaque(chosen) % HG_TIMED_WAYS], replaced,
					   entry) == replaced;
}

HG_INLINE bool hg_timed_put(volatile struct hg_timed_set *set, __u64 entry)
{
	if (hg_timed_try_put(set, entry))
		return true;
	return hg_timed_try_put(set, entry);
}
