/* SPDX-License-Identifier: MIT */
/* How long each state of a connection lasts; see abi/sources/connections.h. */
#pragma once

#include "abi/sources/connections.h"
#include "limit/flow_key.h"
#include "limit/timed_set.h"

#define HG_ANSWERED_LASTS_S 30
#define HG_LINGERS_S 120
#define HG_OPEN_LASTS_S (5 * 24 * 3600) /* as long as conntrack keeps an idle connection */

HG_INLINE __u64 hg_connection_entry(__u64 flow, __u32 state, __u32 now_s)
{
	const __u32 lasts_s = state == HG_FLOW_OPEN   ? HG_OPEN_LASTS_S :
			      state < HG_FLOW_TALKING ? HG_ANSWERED_LASTS_S :
							HG_LINGERS_S;

	return hg_timed_entry(flow, state, now_s + lasts_s);
}

/* A doubtful connection is evicted as early as a closed one, but until then counts as open. */
HG_INLINE bool hg_connection_lasts(__u64 entry, __u32 now_s)
{
	const __u32 grace_s = hg_timed_state(entry) == HG_FLOW_DOUBTFUL ? HG_OPEN_LASTS_S : 0;

	return hg_timed_until_s(entry) + grace_s > now_s;
}

HG_INLINE __u8 hg_connection_tag(__u64 flow)
{
	return flow >> 8;
}

/* Stores @entry in @set, whose word of @tags follows suit. Returns false if it lost a race. */
HG_INLINE bool hg_connection_put(volatile struct hg_timed_set *set, volatile __u8 *tags,
				 __u64 entry)
{
	const bool is_stored = hg_timed_put(set, entry);

	HG_UNROLLED
	for (int way = 0; way < HG_TIMED_WAYS; way++)
		if (hg_timed_holds(set->ways[way], entry) && tags[way] != hg_connection_tag(entry))
			tags[way] = hg_connection_tag(entry);
	return is_stored;
}

/* Compares all eight @tags at once. */
HG_INLINE bool hg_has_tag(__u64 tags, __u8 tag)
{
	const __u64 ones = 0x0101010101010101, differences = tags ^ tag * ones;

	return (differences - ones) & ~differences & ones << 7;
}
