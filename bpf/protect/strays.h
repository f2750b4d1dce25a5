/* SPDX-License-Identifier: MIT */
/*
 * A stray is a TCP segment of no known connection. On a router or bridge it may yet be real: a
 * guest's connection can be older than the tables, and one of two routers may see only the incoming
 * half of one. Such a segment seldom looks like the flood, and the next one goes on from it.
 */
#pragma once

#include "connection/proof.h"
#include "connection/seen.h"
#include "protect/budgets.h"
#include "protect/unreachable.h"

/* Each shape of stray has this part of a floor in reserve. */
#define RESERVES_PER_FLOOR 8

/* One port can use only half of a reserve's burst, and after that this part of its rate. */
#define PORTS_PER_RESERVE 4

/*
 * A flow's trail is an entry among the connections that has already ended. So it is in a line that
 * the segment has read anyway, and it evicts nothing. In place of a fingerprint it has the sum of
 * the flow's key and the segment's two numbers. Its state counts the segments that have passed.
 */
#define TRAIL_UNIT (HG_TIMED_STATE + 1)
#define LONGEST_STEP (65536 * TRAIL_UNIT) /* A random trail is this near once in 1,024 times. */
#define SEGMENTS_OF_A_CONNECTION 5

enum step {
	STEP_UNRELATED,
	STEP_REPEATED,
	STEP_ONWARD,
};

/* Returns NULL if the flow's set is full. */
HG_INLINE __u64 *place_of_trail(__u64 flow)
{
	struct hg_timed_set *set = set_of_connection(flow);
	const __u32 now_s = flow_time_s();

#pragma nounroll
	for (__u32 i = 0; set && i < HG_TIMED_WAYS; i++) {
		__u64 *way = &set->ways[opaque(flow + i) % HG_TIMED_WAYS];

		if (likely(!hg_connection_lasts(READ_ONCE(*way), now_s)))
			return way;
	}
	return NULL;
}

/* Moves the flow's trail to this segment, and copies it to *@trail. */
HG_INLINE enum step follow_stray(struct xdp_md *ctx, const struct packet *packet, __u32 *trail)
{
	const struct hg_headers *headers = &packet->headers;
	const struct tcphdr *tcp = header_at(ctx, headers->transport_offset, sizeof(*tcp));
	struct sequence_numbers numbers;

	if (likely(tcp))
		numbers = (struct sequence_numbers){ tcp->seq, tcp->ack_seq };
	else if (!load_numbers(ctx, headers, &numbers))
		return STEP_UNRELATED;
	*trail = (packet->flow + bpf_ntohl(numbers.own) + bpf_ntohl(numbers.acknowledged)) *
		 TRAIL_UNIT;

	__u64 *place = place_of_trail(packet->flow);

	if (!place)
		return STEP_UNRELATED;

	const __u32 before = READ_ONCE(*place), step = *trail - (before & ~HG_TIMED_STATE);
	const bool is_near = step + LONGEST_STEP <= 2 * LONGEST_STEP;

	if (unlikely(is_near))
		*trail |= hg_timed_state(before) % SEGMENTS_OF_A_CONNECTION;
	WRITE_ONCE(*place, *trail);
	return !is_near ? STEP_UNRELATED : step ? STEP_ONWARD : STEP_REPEATED;
}

/* Call this for a stray that passes. If the stack resets the flow, that ends it again. */
VERIFIED_ALONE int extend_trail(__u64 flow, __u32 trail)
{
	struct hg_timed_set *set = set_of_connection(flow);
	__u64 *place = place_of_trail(flow);
	const __u32 passed = (hg_timed_state(trail) + 1) % SEGMENTS_OF_A_CONNECTION;

	trail = (trail & ~HG_TIMED_STATE) | passed;
	if (place)
		WRITE_ONCE(*place, trail);
	else if (set)
		hg_timed_try_put(set, trail);
	return passed ? 0 : keep_connection(flow, HG_FLOW_DOUBTFUL);
}

/*
 * Returns whether a segment that goes on from the last one needs no token. As a handshake does,
 * the second of a flow gives back the token of the first.
 */
VERIFIED_ALONE int is_taken_for_real(const struct hg_headers *headers, __u32 trail)
{
	struct hg_protect *state = protect_state();

	if (!state || !headers || was_turned_away(headers))
		return false;
	if (hg_timed_state(trail) == 1)
		refund(&state->budgets[HG_BUDGET_STRAYS], REFUNDED_TOKENS, coarse_time_ns());
	return true;
}

HG_INLINE __u32 shape_of(const struct hg_headers *headers)
{
	if (headers->tcp_flags & (TCP_SYN | TCP_RST))
		return headers->tcp_flags & TCP_RST ? HG_SHAPE_RESET : HG_SHAPE_SYN_ACK;
	return (payload_bytes(headers) ? HG_SHAPE_DATA : 0) |
	       (headers->tcp_header_words > sizeof(struct tcphdr) / 4 ? HG_SHAPE_OPTIONS : 0);
}

/* A flood uses up the reserve only of its own shape, and there only that of its own ports. */
HG_INLINE bool takes_from_reserve(struct hg_protect *state, const struct hg_headers *headers,
				  __u64 cost_ns)
{
	const __u64 now_ns = coarse_time_ns();
	struct hg_reserve *reserve = &state->reserves[bounded(shape_of(headers), HG_SHAPES)];
	__u64 *port_full_ns = &reserve->port_full_ns[opaque(headers->port) % HG_RESERVE_PORTS];
	const __u64 owed_ns = debt_ns(&reserve->full_ns, now_ns);
	const bool port_has_room = debt_ns(port_full_ns, now_ns) <= PACE_BURST_NS;

	if (owed_ns > (port_has_room ? PACE_BURST_NS : PACE_BURST_NS / 2))
		return false;
	pace_spend_ns(&reserve->full_ns, now_ns, cost_ns * RESERVES_PER_FLOOR);
	if (port_has_room)
		pace_spend_ns(port_full_ns, now_ns,
			      cost_ns * RESERVES_PER_FLOOR * PORTS_PER_RESERVE);
	return true;
}

/* A real client whose segment is refused sends it again. */
HG_INLINE bool is_retried(struct hg_protect *state, struct packet *packet, enum step step,
			  __u64 cost_ns)
{
	const struct hg_headers *headers = &packet->headers;

	if (step != STEP_REPEATED && !(payload_bytes(headers) && is_seen(sighting_of(packet))))
		return false;
	return gets_second_chance(state, packet, cost_ns);
}

/* Only IPVS has one-way flows to the host's addresses, so there a refusal leaves no trail. */
HG_INLINE bool sheds_stray(struct xdp_md *ctx, struct hg_protect *state, struct packet *packet,
			   __u64 cost_ns)
{
	const struct hg_headers *headers = &packet->headers;
	const bool may_be_a_guests = !globals.delivers_only_locally;
	const bool has_trail =
		may_be_a_guests && (headers->tcp_flags & (TCP_ACK | TCP_RST)) == TCP_ACK;
	const bool is_in_transit = has_trail && !is_for_this_host(state, headers);
	__u32 trail = 0;
	enum step step = is_in_transit ? follow_stray(ctx, packet, &trail) : STEP_UNRELATED;

	if (!(step == STEP_ONWARD && is_taken_for_real(headers, trail)) && !is_blind_at(headers) &&
	    !charge_budget(state, HG_BUDGET_STRAYS, cost_ns, coarse_time_ns()) &&
	    !(may_be_a_guests && takes_from_reserve(state, headers, cost_ns)) &&
	    !is_retried(state, packet, step, cost_ns))
		return true;
	if (has_trail && !is_in_transit)
		step = follow_stray(ctx, packet, &trail);
	if (has_trail && step != STEP_REPEATED)
		extend_trail(packet->flow, trail);
	return false;
}
