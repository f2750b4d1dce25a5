/* SPDX-License-Identifier: MIT */
/* What `protect` learns of each service from the traffic: whether it is open, and in real use. */
#pragma once

#include "abi/sources/returning.h"
#include "connection/tables.h"
#include "lib/scratch.h"
#include "match/ports.h"

/* A completed handshake gives back this many tokens, so a budget grows if over half are real. */
#define REFUNDED_TOKENS 2

#define SECOND_CHANCES_PER_FLOOR 4 /* It is this part of a floor. */

/* The ports of a block fall into this many groups. It is odd, since RTP uses only even ports. */
#define BLOCK_GROUPS 31

/* It takes 24 ports in a row, or about 45 scattered ones, to use so many groups. */
#define GROUPS_OF_A_RANGE 24

/* A flood over a range passes until it has spent these at each port, so they are few. */
#define MOST_EARNED_TOKENS 16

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
VERIFIED_ALONE int is_for_this_host(const struct hg_headers *headers)
{
	struct scratch *scratch = this_scratch();

	if (!scratch || !headers)
		return false;

	struct destination *last = &scratch->destination;
	union hg_address *address = (void *)last->key.address;
	const __u64 now_ns = coarse_time_ns();

	/* Most floods have one target, so few of their packets need to walk the trie. */
	if (last->tick_ns == now_ns && last->key.family == headers->family &&
	    address->halves[0] == headers->destination.halves[0] &&
	    address->halves[1] == headers->destination.halves[1])
		return last->is_own;
	last->key.bits = HG_BAN_TRUST_FAMILY_BITS + 128;
	last->key.family = headers->family;
	*address = headers->destination;
	last->tick_ns = now_ns;
	last->is_own = bpf_map_lookup_elem(&own_prefixes, &last->key);
	return last->is_own;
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

/* A busy service would otherwise take the cache line from the other CPUs each time. */
HG_INLINE void mark(__u16 *time, __u64 now_ns)
{
	if (READ_ONCE(*time) != hg_service_time(now_ns))
		WRITE_ONCE(*time, hg_service_time(now_ns));
}

/* Addresses that share a slot are only spared more. */
HG_INLINE __u16 *one_way_time_of(struct hg_protect *state, const struct hg_headers *headers)
{
	return &state->one_way_at[hg_source_hash(&globals.seed, 0, 0, &headers->destination) %
				  HG_ONE_WAY_SLOTS];
}

/* Call this for a TCP connection whose other half takes another way. */
VERIFIED_ALONE int note_one_way(const struct hg_headers *headers)
{
	struct hg_protect *state = protect_state();

	if (state && headers)
		mark(one_way_time_of(state, headers), coarse_time_ns());
	return 0;
}

VERIFIED_ALONE int add_to_block(__u32 service, __u64 now_ns)
{
	struct hg_protect *state = protect_state();

	if (!state || !hg_may_be_in_a_range(service))
		return 0;

	struct hg_port_block *block = &state->port_blocks[hg_block_of(service)];

	if (!hg_is_recent(block->groups_since, now_ns)) {
		mark(&block->groups_since, now_ns);
		block->groups = 0;
	}
	block->groups |= 1U << service % BLOCK_GROUPS;
	if (__builtin_popcount(block->groups) >= GROUPS_OF_A_RANGE)
		mark(&block->range_at, now_ns);
	return 0;
}

HG_INLINE void mark_used(struct hg_budget *budget, __u32 service, __u64 now_ns)
{
	if (likely(READ_ONCE(budget->used_at) == hg_service_time(now_ns)))
		return;
	WRITE_ONCE(budget->used_at, hg_service_time(now_ns));
	add_to_block(service, now_ns);
}

HG_INLINE __u32 shared_budget_of(struct hg_protect *state, __u32 budget_id, __u64 now_ns)
{
	return hg_shared_budget_of(state, budget_at(state, budget_id), budget_id, now_ns);
}

/* Call this once for each client that has shown that it is real. */
HG_INLINE void earn_tokens(struct hg_budget *budget)
{
	const __u32 tokens = READ_ONCE(budget->earned_tokens) + REFUNDED_TOKENS;

	if (tokens <= MOST_EARNED_TOKENS)
		WRITE_ONCE(budget->earned_tokens, tokens);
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
 * Call this when a client proves its address, or goes on after an answer over UDP. If its first
 * packet took a token, the service gets that back with interest, so real traffic spends nothing.
 */
VERIFIED_ALONE int credit_service(const struct hg_headers *headers, __u64 flow)
{
	struct hg_protect *state = protect_state();

	if (!state || !headers)
		return 0;

	const __u32 service = budget_id_of(headers);
	struct hg_budget *budget = budget_at(state, service);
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
		const __u32 shared_id = shared_budget_of(state, service, now_ns);

		refund(budget, REFUNDED_TOKENS, now_ns);
		if (shared_id != HG_NO_SHARED_BUDGET)
			refund(budget_at(state, shared_id), REFUNDED_TOKENS, now_ns);
	}
	/* The local port of this side's own connection is no service. */
	if (!hg_is_recent(budget->answered_at, now_ns))
		return 0;
	earn_tokens(budget);
	mark_used(budget, service, now_ns);
	return 0;
}
