/* SPDX-License-Identifier: MIT */
/*
 * A public resolver asks from a pool of neighbouring addresses, and may retry from another one. So
 * the query of a stranger passes if its /24 is known. Over IPv6, a source is a whole /64 already.
 */
#pragma once

#include "connection/protocols.h"
#include "connection/seen.h"
#include "protect/reserves.h"

#define POOL_MASK 0xffffff00

HG_INLINE bool may_be_in_a_pool(const struct hg_headers *headers)
{
	return headers->port == DNS_PORT && headers->protocol == IPPROTO_UDP &&
	       headers->family == HG_IPV4;
}

/* A pool has its place among the visits, under a protocol that has no ports. */
HG_INLINE __u64 key_of_pool(const struct hg_headers *headers)
{
	const union hg_address pool = { .words = { headers->source.words[0] &
						   bpf_htonl(POOL_MASK) } };

	return hg_visit_key(&globals.seed, &pool, IPPROTO_RAW, DNS_PORT);
}

HG_INLINE void remember_pool(const struct hg_headers *headers, enum served served)
{
	if (may_be_in_a_pool(headers))
		remember_served(key_of_pool(headers), served);
}

/* A forger hits a known pool now and then, so all pools together get one more floor. */
VERIFIED_ALONE int admits_pool_member(struct xdp_md *ctx, const struct hg_headers *headers,
				      __u64 cost_ns)
{
	struct hg_protect *state = protect_state();

	if (!state || !headers)
		return false;

	const __u64 pool = key_of_pool(headers);
	const struct hg_timed_set *visits = visits_of(pool);

	return visits && was_served(hg_timed_get(visits, pool), flow_time_s()) &&
	       !(headers->traits & HG_TRAIT_FRAGMENT) && is_a_request(ctx, headers) &&
	       takes_from_reserve(state, HG_SHAPE_QUERY_OF_A_POOL, pool,
				  cost_ns / RESERVES_PER_FLOOR);
}
