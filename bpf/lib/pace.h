/* SPDX-License-Identifier: MIT */
/* A fixed budget of packets a second, kept as the time at which it is full again (GCRA). */
#pragma once

#include "lib/compiler.h"

#define PACE_BURST_NS 1000000000ULL

HG_INLINE bool pace_has_room(const __u64 *full_ns, __u64 now_ns, __u32 per_s)
{
	return READ_ONCE(*full_ns) + PACE_BURST_NS / per_s <= now_ns + PACE_BURST_NS;
}

/* A CPU that loses the race to restart an idle budget still adds its own packet. */
HG_INLINE void pace_spend_ns(__u64 *full_ns, __u64 now_ns, __u64 cost_ns)
{
	__u64 seen_ns = READ_ONCE(*full_ns);

	if (seen_ns < now_ns)
		__sync_val_compare_and_swap(full_ns, seen_ns, now_ns);
	__sync_fetch_and_add(full_ns, cost_ns);
}

HG_INLINE void pace_spend(__u64 *full_ns, __u64 now_ns, __u32 per_s)
{
	pace_spend_ns(full_ns, now_ns, PACE_BURST_NS / per_s);
}
