/* SPDX-License-Identifier: MIT */
/*
 * An answer to a request that left by another way looks like a reflection. So where requests are
 * known to leave unseen, `protect` spares what may be their answers.
 */
#pragma once

#include "protect/listeners.h"

#define ONE_WAY_LASTS (3600 * 1000000000ULL >> HG_SERVICE_TIME_SHIFT)

/* Returns whether a TCP connection has lately come in here, and left by another way. */
HG_INLINE bool has_one_way_connections(const struct hg_protect *state)
{
	const __u16 followed_at = state->budgets[HG_BUDGET_STRAYS].used_at;

	return globals.blind_until_s > flow_time_s() ||
	       (followed_at &&
		(__u16)(hg_service_time(coarse_time_ns()) - followed_at) <= ONE_WAY_LASTS);
}

/*
 * Each of two routers sees some of a resolver's queries, and the answers to others. Resolvers avoid
 * fragments, which reflections seek.
 */
VERIFIED_ALONE int may_answer_an_unseen_query(struct xdp_md *ctx, const struct hg_headers *headers)
{
	const struct hg_protect *state = protect_state();

	return state && headers && has_one_way_connections(state) &&
	       !(headers->traits & HG_TRAIT_FRAGMENT) && is_a_dns_answer(ctx, headers) &&
	       (!is_for_this_host(headers) || has_udp_socket(ctx, headers));
}

/* This side's own requests do not come from the ports of its services. */
HG_INLINE bool may_answer_an_unseen_request(struct xdp_md *ctx, struct hg_protect *state,
					    const struct hg_headers *headers)
{
	return (is_blind_at(headers) || (unlikely(headers->source_port == DNS_PORT) &&
					 may_answer_an_unseen_query(ctx, headers))) &&
	       headers->port >= WELL_KNOWN_PORTS &&
	       !hg_is_recent(budget_at(state, budget_id_of(headers))->used_at, coarse_time_ns());
}
