/* SPDX-License-Identifier: MIT */
/*
 * An answer to a request that left by another way looks like a reflection. So where requests are
 * known to leave unseen, `protect` spares what may be their answers.
 */
#pragma once

#include "connection/blind.h"
#include "connection/protocols.h"
#include "protect/reserves.h"

#define ONE_WAY_LASTS (3600 * 1000000000ULL >> HG_SERVICE_TIME_SHIFT)

/* A datagram pays for all of its fragments at once, so their number is guessed from this. */
#define USUAL_FRAGMENT_BYTES 1200

/* Each of two routers sees some of a guest's DNS queries, and the answers to others. */
HG_INLINE bool is_behind_two_routers(struct hg_protect *state, const struct hg_headers *headers)
{
	if (delivers_only_locally())
		return false;

	const __u16 one_way_at = *one_way_time_of(state, headers);

	return one_way_at &&
	       (__u16)(hg_service_time(coarse_time_ns()) - one_way_at) <= ONE_WAY_LASTS &&
	       !is_for_this_host(headers);
}

/* Resolvers avoid fragments, which reflections seek. So those have only their reserve. */
VERIFIED_ALONE int admits_unasked_dns_answer(struct xdp_md *ctx, const struct hg_headers *headers,
					     __u64 cost_ns)
{
	struct hg_protect *state = protect_state();

	if (!state || !headers || !is_a_dns_answer(ctx, headers))
		return false;
	if (!(headers->traits & HG_TRAIT_FRAGMENT))
		return is_behind_two_routers(state, headers) ||
		       takes_from_reserve(state, HG_SHAPE_DNS_ANSWER, headers->port, cost_ns);

	const struct udphdr *udp = header_at(ctx, headers->transport_offset, sizeof(*udp));

	return udp &&
	       takes_from_reserve(state, HG_SHAPE_FRAGMENTED_DNS_ANSWER, headers->port,
				  cost_ns * (1 + bpf_ntohs(udp->len) / USUAL_FRAGMENT_BYTES));
}

/* This side's own requests do not come from the ports of its services. */
HG_INLINE bool admits_unasked_answer(struct xdp_md *ctx, struct hg_protect *state,
				     const struct hg_headers *headers, __u64 cost_ns)
{
	if (headers->port < WELL_KNOWN_PORTS)
		return false;
	if (unlikely(headers->source_port == DNS_PORT) &&
	    admits_unasked_dns_answer(ctx, headers, cost_ns))
		return true;
	return is_blind_at(headers) &&
	       !hg_is_recent(budget_at(state, budget_id_of(headers))->used_at, coarse_time_ns());
}
