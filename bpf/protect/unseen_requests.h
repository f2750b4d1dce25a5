/* SPDX-License-Identifier: MIT */
/*
 * An answer to a request that left by another way looks like a reflection. So where requests are
 * known to leave unseen, `protect` spares what may be their answers.
 */
#pragma once

#include "connection/blind.h"
#include "connection/protocols.h"
#include "connection/services.h"

#define ONE_WAY_LASTS (3600 * 1000000000ULL >> HG_SERVICE_TIME_SHIFT)

/*
 * Each of two routers sees some of a guest's DNS queries, and the answers to others. The guest's
 * TCP connections show that. Resolvers avoid fragments, which reflections seek.
 */
VERIFIED_ALONE int may_answer_an_unseen_query(struct xdp_md *ctx, const struct hg_headers *headers)
{
	struct hg_protect *state = protect_state();

	if (!state || !headers || (headers->traits & HG_TRAIT_FRAGMENT) || delivers_only_locally())
		return false;

	const __u16 one_way_at = *one_way_time_of(state, headers);

	return one_way_at &&
	       (__u16)(hg_service_time(coarse_time_ns()) - one_way_at) <= ONE_WAY_LASTS &&
	       is_a_dns_answer(ctx, headers) && !is_for_this_host(headers);
}

/* This side's own requests do not come from the ports of its services. */
HG_INLINE bool may_answer_an_unseen_request(struct xdp_md *ctx, struct hg_protect *state,
					    const struct hg_headers *headers)
{
	if (headers->port < WELL_KNOWN_PORTS)
		return false;
	if (unlikely(headers->source_port == DNS_PORT) && may_answer_an_unseen_query(ctx, headers))
		return true;
	return is_blind_at(headers) &&
	       !hg_is_recent(budget_at(state, budget_id_of(headers))->used_at, coarse_time_ns());
}
