/* SPDX-License-Identifier: MIT */
/* Where XDP and `explain` find a source that came back, or that is returning. */
#pragma once

#include "abi/sources/returning.h"
#include "abi/sources/seen.h"
#include "limit/buckets.h"
#include "limit/timed_set.h"

/* @source is from hg_returning_key(). @port is 0 for a protocol that has none. */
HG_INLINE __u64 hg_visit_key(const struct hg_seed *seed, const union hg_address *source,
			     __u32 protocol, __u32 port)
{
	return hg_source_hash(seed, protocol << 16 | port, 0, source);
}

HG_INLINE __u32 hg_came_back_line_of(__u64 key, __u32 sources)
{
	return hg_first_packet_lines(sources) + hg_line_of(key, hg_came_back_lines(sources));
}

/* @source is from hg_returning_key(). */
HG_INLINE __u64 hg_returning_digest(const struct hg_seed *seed, const union hg_address *source)
{
	return hg_source_hash(seed, 0, 1, source);
}

/* The time is rounded up, so a source is never forgotten early. */
HG_INLINE __u64 hg_returning_entry(__u64 digest, __u64 connected_ns)
{
	return hg_timed_entry(digest, 0,
			      ((connected_ns + HG_RETURNING_NS) >> HG_FLOW_TIME_SHIFT) + 1);
}
