/* SPDX-License-Identifier: MIT */
/*
 * A public resolver asks from a pool of neighbouring addresses, and may retry from another one. So
 * the query of a stranger passes if its /24 or /56 is known. That takes two queries, since a forger
 * of random sources seldom hits one network twice.
 */
#pragma once

#include "connection/protocols.h"
#include "connection/seen.h"
#include "protect/reserves.h"

#define IPV4_POOL_MASK 0xffffff0000000000
#define IPV6_POOL_MASK 0xffffffffffffff00

/* All pools share a reserve of half a floor, which is more than the others have. */
#define POOL_RESERVES_PER_FLOOR 2

/* All NAT64 sources share one prefix, so they are no pool. */
HG_INLINE bool may_be_in_a_pool(const struct hg_headers *headers)
{
	return headers->port == DNS_PORT && headers->protocol == IPPROTO_UDP &&
	       headers->address_kind == headers->family;
}

/* A pool is stored among the visits. No real visit has this protocol and a port. */
HG_INLINE __u64 key_of_pool(const struct hg_headers *headers)
{
	const __be64 mask = headers->family == HG_IPV4 ? bpf_cpu_to_be64(IPV4_POOL_MASK) :
							 bpf_cpu_to_be64(IPV6_POOL_MASK);
	const union hg_address pool = { .halves = { headers->source.halves[0] & mask,
						    headers->family } };

	return hg_visit_key(&globals.seed, &pool, IPPROTO_RAW, DNS_PORT);
}

/* Returns 0 for a new pool, SERVED_WHILE_BUSY after one query, and SERVED_WHILE_CALM after more. */
HG_INLINE __u32 state_of_pool(__u64 pool)
{
	const struct hg_timed_set *visits = visits_of(pool);
	const __u64 entry = visits ? hg_timed_get(visits, pool) : 0;

	return was_served(entry, flow_time_s()) ? hg_timed_state(entry) : 0;
}

/*
 * Call this for a packet that is admitted while all is calm, or whose source is known. A pool's
 * first query may be forged, so its entry gets the rank that evicts no client of calm times.
 */
VERIFIED_ALONE int remember_pool(const struct hg_headers *headers)
{
	if (!headers)
		return 0;

	const __u64 pool = key_of_pool(headers);

	return remember_served(pool, state_of_pool(pool) ? SERVED_WHILE_CALM : SERVED_WHILE_BUSY);
}

/* Lets a stranger's query use the pools' reserve, while port 53 is busy. */
VERIFIED_ALONE int admits_pool_member(struct xdp_md *ctx, const struct hg_headers *headers,
				      __u64 cost_ns)
{
	struct hg_protect *state = protect_state();

	if (!state || !headers || is_calm_at(state, HG_BUDGET_UDP + DNS_PORT, coarse_time_ns()))
		return false;

	const __u64 pool = key_of_pool(headers);

	return state_of_pool(pool) == SERVED_WHILE_CALM && !(headers->traits & HG_TRAIT_FRAGMENT) &&
	       is_a_request(ctx, headers) &&
	       takes_from_reserve(state, HG_SHAPE_QUERY_OF_A_POOL, pool,
				  cost_ns * POOL_RESERVES_PER_FLOOR / RESERVES_PER_FLOOR);
}
