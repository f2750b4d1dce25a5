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
 * A flow's trail has the sum of its key and its last segment's two numbers. Below that it counts
 * the segments that have passed. The trails of those are shared. Refused segments leave theirs in
 * the CPU's own memory, so a flood neither waits for a large table nor wipes out the others.
 */
#define TRAIL_UNIT 8
#define LONGEST_STEP (65536 * TRAIL_UNIT) /* A random trail is this near once in 4,096 times. */
#define SEGMENTS_OF_A_CONNECTION 5

enum step {
	STEP_UNRELATED,
	STEP_REPEATED,
	STEP_ONWARD,
};

HG_INLINE __u32 *shared_trail(struct hg_protect *state, __u64 flow)
{
	return &state->trails[opaque(flow >> 32) % HG_TRAILS];
}

HG_INLINE enum step step_from(__u32 before, __u32 trail)
{
	const __u32 step = trail - before / TRAIL_UNIT * TRAIL_UNIT;

	if (likely(step + LONGEST_STEP > 2 * LONGEST_STEP))
		return STEP_UNRELATED;
	return step ? STEP_ONWARD : STEP_REPEATED;
}

/* Sets *@trail to what the segment would leave. */
HG_INLINE enum step follow_stray(struct xdp_md *ctx, struct hg_protect *state,
				 const struct packet *packet, __u32 *trail)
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

	const __u32 shared = READ_ONCE(*shared_trail(state, packet->flow));
	enum step step = step_from(shared, *trail);

	if (unlikely(step != STEP_UNRELATED)) {
		*trail |= shared % TRAIL_UNIT;
		return step;
	}

	struct own_trails *trails = bpf_map_lookup_elem(&own_trails, &(__u32){ 0 });

	if (trails) {
		__u32 *own = &trails->of_flows[opaque(packet->flow >> 32) % OWN_TRAILS];

		step = step_from(*own, *trail);
		*own = *trail;
	}
	return step;
}

/* Call this for a stray that passes. If the stack resets the flow, that ends it again. */
VERIFIED_ALONE int extend_trail(__u64 flow, __u32 trail)
{
	struct hg_protect *state = protect_state();
	const __u32 passed = (trail % TRAIL_UNIT + 1) % SEGMENTS_OF_A_CONNECTION;

	if (!state)
		return 0;
	WRITE_ONCE(*shared_trail(state, flow), trail / TRAIL_UNIT * TRAIL_UNIT | passed);
	if (passed)
		return 0;
	mark(&state->budgets[HG_BUDGET_STRAYS].used_at, coarse_time_ns());
	return keep_connection(flow, HG_FLOW_DOUBTFUL);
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
	if (trail % TRAIL_UNIT == 1)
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

/*
 * A real client whose segment is refused sends it again. A large flood wipes out its trail by then,
 * so the rings are asked about data, and about SYN-ACKs where one-way connections are known.
 */
HG_INLINE bool is_retried(struct hg_protect *state, struct packet *packet, enum step step,
			  __u64 cost_ns)
{
	const struct hg_headers *headers = &packet->headers;
	const bool is_worth_asking =
		payload_bytes(headers) ||
		((headers->tcp_flags & TCP_SYN) &&
		 is_recent(state->budgets[HG_BUDGET_STRAYS].used_at, coarse_time_ns()));

	if (!(is_worth_asking && is_seen(sighting_of(packet))) && step != STEP_REPEATED)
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
	enum step step = is_in_transit ? follow_stray(ctx, state, packet, &trail) : STEP_UNRELATED;

	if (!(step == STEP_ONWARD && is_taken_for_real(headers, trail)) && !is_blind_at(headers) &&
	    !charge_budget(state, HG_BUDGET_STRAYS, cost_ns, coarse_time_ns()) &&
	    !(may_be_a_guests && takes_from_reserve(state, headers, cost_ns)) &&
	    !is_retried(state, packet, step, cost_ns))
		return true;
	if (has_trail && !is_in_transit)
		step = follow_stray(ctx, state, packet, &trail);
	if (has_trail && (step != STEP_REPEATED || !(trail % TRAIL_UNIT)))
		extend_trail(packet->flow, trail);
	return false;
}
