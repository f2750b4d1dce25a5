/* SPDX-License-Identifier: MIT */
/*
 * A public resolver asks from a pool of neighbouring addresses, and may retry from another one. So
 * the query of a stranger passes if its /24 or /48 is known.
 */
#pragma once

#include "connection/protocols.h"
#include "connection/seen.h"
#include "protect/reserves.h"

#define IPV4_POOL_MASK 0xffffff0000000000
#define IPV6_POOL_MASK 0xffffffffffff0000

/* The addresses of NAT64 are neighbours only by their prefix. */
HG_INLINE bool may_be_in_a_pool(const struct hg_headers *headers)
{
	return headers->port == DNS_PORT && headers->protocol == IPPROTO_UDP &&
	       headers->address_kind == headers->family;
}

/* A pool has its place among the visits, under a protocol that has no ports. */
HG_INLINE __u64 key_of_pool(const struct hg_headers *headers)
{
	const __be64 mask = headers->family == HG_IPV4 ? bpf_cpu_to_be64(IPV4_POOL_MASK) :
							 bpf_cpu_to_be64(IPV6_POOL_MASK);
	const union hg_address pool = { .halves = { headers->source.halves[0] & mask,
						    headers->family } };

	return hg_visit_key(&globals.seed, &pool, IPPROTO_RAW, DNS_PORT);
}

/* Call this for a packet that is admitted while all is calm, or whose source is known. */
VERIFIED_ALONE int remember_pool(const struct hg_headers *headers, __u64 now_ns)
{
	struct hg_protect *state = protect_state();

	if (!state || !headers)
		return 0;
	return remember_served(key_of_pool(headers),
			       is_calm_at(state, HG_BUDGET_UDP + DNS_PORT, now_ns) ?
				       SERVED_WHILE_CALM :
				       SERVED_WHILE_BUSY);
}

/*
 * Takes a first contact, before it is charged. A forger hits a known pool now and then, so all
 * pools share a reserve. At a lower cost for each query, that holds a whole floor.
 */
VERIFIED_ALONE int admits_pool_member(struct xdp_md *ctx, const struct hg_headers *headers,
				      __u64 cost_ns)
{
	struct hg_protect *state = protect_state();

	if (!state || !headers || is_calm_at(state, HG_BUDGET_UDP + DNS_PORT, coarse_time_ns()))
		return false;

	const __u64 pool = key_of_pool(headers);
	const struct hg_timed_set *visits = visits_of(pool);

	return visits && was_served(hg_timed_get(visits, pool), flow_time_s()) &&
	       !(headers->traits & HG_TRAIT_FRAGMENT) && is_a_request(ctx, headers) &&
	       takes_from_reserve(state, HG_SHAPE_QUERY_OF_A_POOL, pool,
				  cost_ns / RESERVES_PER_FLOOR);
}
