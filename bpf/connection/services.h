/* SPDX-License-Identifier: MIT */
/* What `protect` learns of each service from the traffic: whether it is open, and in real use. */
#pragma once

#include "abi/sources/returning.h"
#include "connection/tables.h"
#include "match/ports.h"

#define SERVICE_LASTS (24 * 3600 * 1000000000ULL >> HG_SERVICE_TIME_SHIFT)

/* A completed handshake gives back this many tokens, so a budget grows if over half are real. */
#define REFUNDED_TOKENS 2

#define SECOND_CHANCES_PER_FLOOR 4 /* It is this part of a floor. */

#define ICMP_TIME_EXCEEDED 11

/* Returns NULL while `protect` is off. */
HG_INLINE struct hg_protect *protect_state(void)
{
	void *table = table_in(&protect_table);

	return table ? table_in(table) : NULL;
}

HG_INLINE struct hg_budget *budget_at(struct hg_protect *state, __u32 id)
{
	return &state->budgets[bounded(id, HG_BUDGETS)];
}

/* Returns whether the daemon found no routing, bridging or NAT when it last looked. */
HG_INLINE bool once_delivered_only_locally(void)
{
	return globals.only_local_until_s;
}

/* This lapses without the daemon, since somebody may then change the host. */
HG_INLINE bool delivers_only_locally(void)
{
	return globals.only_local_until_s > flow_time_s();
}

/* A macvlan or ipvlan container gets its packets without any forwarding. */
HG_INLINE bool is_for_this_host(const struct hg_protect *state, const struct hg_headers *headers)
{
	const __u64 digest =
		hg_source_hash(&globals.seed, 0, headers->family, &headers->destination);

	return state->own_addresses[digest % HG_OWN_ADDRESS_SLOTS] == digest;
}

/* A sender learns from these that a path ends, or is too narrow. */
HG_INLINE bool reports_on_a_path(const struct hg_headers *headers)
{
	const __u32 type = headers->icmp_type;

	if (headers->family == HG_IPV4)
		return type == ICMP_UNREACHABLE || type == ICMP_TIME_EXCEEDED;
	return type >= ICMPV6_DEST_UNREACH && type <= ICMPV6_TIME_EXCEED;
}

HG_INLINE __u32 budget_id_of(const struct hg_headers *headers)
{
	if (headers->protocol == IPPROTO_TCP)
		return HG_BUDGET_TCP + headers->port;
	if (headers->protocol == IPPROTO_UDP)
		return HG_BUDGET_UDP + headers->port;
	if (headers->protocol != IPPROTO_ICMP && headers->protocol != IPPROTO_ICMPV6)
		return HG_BUDGET_PROTOCOL + headers->protocol;
	return reports_on_a_path(headers) ? HG_BUDGET_ICMP_ERRORS : HG_BUDGET_ICMP;
}

HG_INLINE __u64 *second_chances_of(struct hg_protect *state, __u32 budget_id,
				   const struct hg_headers *headers)
{
	const union hg_address source = hg_returning_key(headers->address_kind, &headers->source);

	return &state->second_chance_full_ns[budget_id == HG_BUDGET_SECOND_SYN]
					    [hg_source_hash(&globals.seed, 0, 0, &source) %
					     HG_SECOND_CHANCE_SLOTS];
}

HG_INLINE __u16 service_time(__u64 now_ns)
{
	return now_ns >> HG_SERVICE_TIME_SHIFT | 1;
}

HG_INLINE bool is_recent(__u16 time, __u64 now_ns)
{
	return time && (__u16)(service_time(now_ns) + 2 - time) <= SERVICE_LASTS;
}

/* A busy service would otherwise take the cache line from the other CPUs each time. */
HG_INLINE void mark(__u16 *time, __u64 now_ns)
{
	if (READ_ONCE(*time) != service_time(now_ns))
		WRITE_ONCE(*time, service_time(now_ns));
}

/* The egress program calls this for a SYN-ACK, and for a reply over UDP. */
VERIFIED_ALONE int note_open_service(__u32 service)
{
	struct hg_protect *state = protect_state();

	if (state)
		mark(&budget_at(state, service)->answered_at, coarse_time_ns());
	return 0;
}

HG_INLINE void refund(struct hg_budget *budget, __u64 tokens, __u64 now_ns)
{
	const __u64 refund_ns = tokens * policy_at(policies.active)->floor_cost_ns;

	if (READ_ONCE(budget->full_ns) > hg_max(now_ns, refund_ns))
		__sync_fetch_and_add(&budget->full_ns, -refund_ns);
}

/*
 * Call this when a client proves its address. If its first packet took a token, the service gets
 * that back with interest, so real traffic of any size spends nothing.
 */
VERIFIED_ALONE int credit_service(const struct hg_headers *headers, __u64 flow)
{
	struct hg_protect *state = protect_state();

	if (!state || !headers)
		return 0;

	struct hg_budget *budget = budget_at(state, budget_id_of(headers));
	const __u64 now_ns = coarse_time_ns();
	const int charge = read_note(NOTE_CHARGED, flow, 0);

	if (charge >= 0) {
		erase_note(NOTE_CHARGED, flow, 0);
		mark(&budget->answered_at, now_ns);
	}
	if (charge == HG_BUDGET_SECOND_CHANCE || charge == HG_BUDGET_SECOND_SYN) {
		refund(budget_at(state, charge), SECOND_CHANCES_PER_FLOOR, now_ns);
		WRITE_ONCE(*second_chances_of(state, charge, headers), 0);
	} else if (charge >= 0) {
		refund(budget, REFUNDED_TOKENS, now_ns);
	}
	/* The local port of this side's own connection is no service. */
	if (is_recent(budget->answered_at, now_ns))
		mark(&budget->used_at, now_ns);
	return 0;
}
