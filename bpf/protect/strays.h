/* SPDX-License-Identifier: MIT */
/*
 * A stray is a TCP segment of no known connection. On a router or bridge it may yet be real: a
 * guest's connection can be older than the tables, and one of two routers may see only the incoming
 * half of one. Such a segment seldom looks like the flood, and the next one goes on from it.
 */
#pragma once

#include "connection/proof.h"
#include "connection/seen.h"
#include "protect/reserves.h"

/*
 * A flow's trail has a digest of its next sequence number, plus what it has acknowledged. Below
 * that is its state. Segments that pass share their trails. Refused ones leave theirs in the CPU's
 * own memory, so a flood neither waits for a large table nor wipes out the others.
 */
#define TRAIL_UNIT 8
#define LONGEST_STEP (65536 * TRAIL_UNIT) /* A random trail is this near once in 4,096 times. */

/* Up to TRAIL_CONNECTED, a state counts the segments that have passed. */
enum trail_state {
	TRAIL_NEW,
	TRAIL_BELIEVED = 2, /* What goes on from here needs no token. */
	TRAIL_CONNECTED = 5,
	TRAIL_OPENED, /* A SYN-ACK has taken a token. That is believed too. */
};

enum step {
	STEP_UNRELATED,
	STEP_REPEATED,
	STEP_ONWARD,
};

HG_INLINE __u32 *shared_trail(struct hg_protect *state, __u64 flow)
{
	return &state->trails[opaque(flow >> 32) % HG_TRAILS];
}

HG_INLINE __u32 trail_at(__u64 flow, __u32 sequence, __u32 acknowledged)
{
	return (((flow + sequence) * globals.seed.multipliers[0] >> 32) + acknowledged) *
	       TRAIL_UNIT;
}

HG_INLINE enum step step_from(__u32 before, __u32 start, const struct hg_headers *headers)
{
	const __u32 step = start - before / TRAIL_UNIT * TRAIL_UNIT;

	if (likely(step + LONGEST_STEP > 2 * LONGEST_STEP))
		return STEP_UNRELATED;
	return step || payload_bytes(headers) ? STEP_ONWARD : STEP_REPEATED;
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

	const __u32 sequence = bpf_ntohl(numbers.own) + !!(headers->tcp_flags & TCP_SYN);
	const __u32 acknowledged = bpf_ntohl(numbers.acknowledged);
	const __u32 start = trail_at(packet->flow, sequence, acknowledged);

	*trail = trail_at(packet->flow, sequence + payload_bytes(headers), acknowledged);

	const __u32 shared = READ_ONCE(*shared_trail(state, packet->flow));
	enum step step = step_from(shared, start, headers);

	if (unlikely(step != STEP_UNRELATED)) {
		*trail |= shared % TRAIL_UNIT;
		return step;
	}

	struct own_trails *trails = bpf_map_lookup_elem(&own_trails, &(__u32){ 0 });

	if (trails) {
		__u32 *own = &trails->of_flows[opaque(packet->flow >> 32) % OWN_TRAILS];

		step = step_from(*own, start, headers);
		*own = *trail;
	}
	return step;
}

/*
 * Call this for a stray that passes. As a handshake does, what follows a SYN-ACK gives its token
 * back. If the stack resets the flow, that ends its connection again.
 */
VERIFIED_ALONE int extend_trail(const struct packet *packet, __u32 trail, __u32 step,
				__u32 took_token)
{
	struct hg_protect *state = protect_state();

	if (!state || !packet)
		return 0;

	struct hg_budget *strays = &state->budgets[HG_BUDGET_STRAYS];
	__u32 next = trail % TRAIL_UNIT;

	if (packet->headers.tcp_flags & TCP_SYN) {
		next = took_token ? TRAIL_OPENED : TRAIL_BELIEVED;
	} else if (step != STEP_ONWARD) {
		next = next ?: TRAIL_NEW + 1;
	} else if (next == TRAIL_OPENED) {
		refund(strays, REFUNDED_TOKENS, coarse_time_ns());
		next = TRAIL_BELIEVED;
	} else if ((next = hg_max(next + 1, TRAIL_BELIEVED)) == TRAIL_CONNECTED) {
		mark(&strays->used_at, coarse_time_ns());
		keep_connection(packet->flow, HG_FLOW_DOUBTFUL);
		note_one_way(&packet->headers);
		next = TRAIL_NEW;
	}
	WRITE_ONCE(*shared_trail(state, packet->flow), trail / TRAIL_UNIT * TRAIL_UNIT | next);
	return 0;
}

HG_INLINE enum hg_shape shape_of(const struct hg_headers *headers)
{
	if (headers->tcp_flags & (TCP_SYN | TCP_RST))
		return headers->tcp_flags & TCP_RST ? HG_SHAPE_RESET : HG_SHAPE_SYN_ACK;
	return (payload_bytes(headers) ? HG_SHAPE_DATA : 0) |
	       (headers->tcp_header_words > sizeof(struct tcphdr) / 4 ? HG_SHAPE_OPTIONS : 0);
}

/*
 * A real client whose segment is refused goes on, or sends it again. A large flood wipes out its
 * trail by then, so the rings are asked about data, and about SYN-ACKs where one-way connections
 * are known.
 */
HG_INLINE bool is_retried(struct hg_protect *state, struct packet *packet, enum step step,
			  __u64 cost_ns)
{
	const struct hg_headers *headers = &packet->headers;
	const bool is_worth_asking =
		payload_bytes(headers) ||
		((headers->tcp_flags & TCP_SYN) &&
		 hg_is_recent(state->budgets[HG_BUDGET_STRAYS].used_at, coarse_time_ns()));

	if (!(is_worth_asking && is_seen(sighting_of(packet))) && step == STEP_UNRELATED)
		return false;
	return gets_second_chance(state, packet, cost_ns);
}

/*
 * Only a load balancer has one-way flows to the host's addresses. So there a refusal leaves no
 * trail, and without a balancer nothing does.
 */
HG_INLINE bool sheds_stray(struct xdp_md *ctx, struct hg_protect *state, struct packet *packet,
			   __u64 cost_ns)
{
	const struct hg_headers *headers = &packet->headers;
	const bool may_go_on =
		!delivers_only_locally() && (headers->tcp_flags & (TCP_ACK | TCP_RST)) == TCP_ACK;
	const bool is_in_transit = may_go_on && !is_for_this_host(headers);
	bool took_token = false;
	__u32 trail = 0;
	enum step step = is_in_transit ? follow_stray(ctx, state, packet, &trail) : STEP_UNRELATED;

	if (!(step == STEP_ONWARD && trail % TRAIL_UNIT >= TRAIL_BELIEVED) &&
	    !is_blind_at(headers)) {
		took_token = charge_budget(state, HG_BUDGET_STRAYS, cost_ns, coarse_time_ns()) !=
			     REFUSED;
		if (!took_token &&
		    !takes_from_reserve(state, shape_of(headers), headers->port, cost_ns) &&
		    !is_retried(state, packet, step, cost_ns))
			return true;
	}

	const bool is_balanced =
		may_go_on && !is_in_transit && globals.unbalanced_until_s <= flow_time_s();

	if (is_balanced)
		step = follow_stray(ctx, state, packet, &trail);
	if (is_in_transit || is_balanced)
		extend_trail(packet, trail, step, took_token);
	return false;
}
