/* SPDX-License-Identifier: MIT */
/*
 * `spare: [established]`: finds what shows that an incoming packet is no blind forgery.
 *
 * A reply from this side proves nothing, since forged packets get replies. But a reply can hold a
 * challenge: a TCP sequence number, or a QUIC connection ID. egress.h notes it, and a peer that
 * repeats it has proved its address. All this sees only the wire, so NAT and bridges change
 * nothing.
 *
 * Other UDP has no challenge. There a flow counts once this side has answered it and it goes on,
 * which a flood of random sources never does.
 */
#pragma once

#include "connection/blind.h"
#include "connection/quic.h"
#include "connection/requests.h"
#include "connection/socket.h"
#include "connection/services.h"

HG_INLINE bool may_be_connected(const struct hg_headers *headers)
{
	return headers->protocol == IPPROTO_TCP &&
	       !(headers->traits & (HG_TRAIT_NEW | HG_TRAIT_LATER_FRAGMENT));
}

HG_INLINE bool is_datagram(const struct hg_headers *headers)
{
	return headers->protocol == IPPROTO_UDP && !(headers->traits & HG_TRAIT_LATER_FRAGMENT);
}

struct sequence_numbers {
	__be32 own, acknowledged;
};

HG_INLINE bool load_numbers(struct xdp_md *ctx, const struct hg_headers *headers,
			    struct sequence_numbers *numbers)
{
	return !bpf_xdp_load_bytes(ctx, headers->transport_offset + offsetof(struct tcphdr, seq),
				   numbers, sizeof(*numbers));
}

/*
 * A closed socket shows as TIME_WAIT even while it waits for the peer's FIN. So the peer's data,
 * FIN and reset still count as the connection's, and only a bare ACK does not.
 */
HG_INLINE bool comes_after_close(struct xdp_md *ctx, const struct hg_headers *headers)
{
	return !(headers->tcp_flags & (TCP_FIN | TCP_RST)) && !payload_bytes(headers) &&
	       socket_state(ctx, headers) == BPF_TCP_TIME_WAIT;
}

/* The socket covers what no note can: cookies from XDP, and connections older than the tables. */
VERIFIED_ALONE int prove_segment(struct xdp_md *ctx, const struct hg_headers *headers)
{
	if (!headers)
		return PROOF_NONE;

	const __u64 flow = key_of_incoming(headers);
	const int known = find_connection(flow);
	struct sequence_numbers numbers;

	if (known == HG_FLOW_LINGERING && comes_after_close(ctx, headers))
		return PROOF_NONE;
	if (known >= HG_FLOW_LINGERING)
		return PROOF_OF_HANDSHAKE;

	const bool acknowledges =
		(headers->tcp_flags & TCP_ACK) && load_numbers(ctx, headers, &numbers);
	const int state =
		acknowledges && is_noted(NOTE_CHALLENGE, flow, bpf_ntohl(numbers.acknowledged),
					 CHALLENGE_LASTS) ?
			COOKIE_ACCEPTED :
			socket_state(ctx, headers);

	/* The next segment may come before the stack has made a socket of this one. */
	if (state == COOKIE_ACCEPTED) {
		keep_connection(flow, HG_FLOW_OPEN);
		credit_service(headers, flow);
	}
	if (state == COOKIE_ACCEPTED || (AFTER_HANDSHAKE >> (state & 31) & 1))
		return PROOF_OF_HANDSHAKE;
	if (known == HG_FLOW_DOUBTFUL ||
	    (acknowledges && follows_unseen_answer(headers, flow, bpf_ntohl(numbers.own)))) {
		keep_connection(flow, HG_FLOW_DOUBTFUL);
		if (known != HG_FLOW_DOUBTFUL) {
			credit_service(headers, flow);
			note_one_way(headers);
		}
		return PROOF_OF_REQUEST;
	}
	return state == BPF_TCP_SYN_SENT ? PROOF_OF_REQUEST : PROOF_NONE;
}

VERIFIED_ALONE int read_incoming_ids(struct xdp_md *ctx, __u32 offset, struct quic_ids *ids)
{
	if (ids)
		*ids = read_quic_ids(ctx, INCOMING, offset);
	return 0;
}

VERIFIED_ALONE int prove_datagram(struct xdp_md *ctx, const struct hg_headers *headers)
{
	struct quic_ids ids = {};

	if (!headers)
		return PROOF_NONE;

	const __u64 flow = key_of_incoming(headers);
	const int state = find_connection(flow);

	if (state > HG_FLOW_TALKING)
		return PROOF_OF_HANDSHAKE;
	read_incoming_ids(ctx, payload_offset(headers), &ids);
	if (ids.destination && is_noted(NOTE_CHALLENGE, flow, ids.destination, CHALLENGE_LASTS)) {
		keep_connection(flow, HG_FLOW_LINGERING);
		credit_service(headers, flow);
		return PROOF_OF_HANDSHAKE;
	}
	if (unlikely(state == HG_FLOW_ANSWERED))
		credit_service(headers, flow);
	if (state != NO_CONNECTION)
		keep_connection(flow, state + (state < HG_FLOW_TALKING));
	return state == HG_FLOW_TALKING || was_requested(flow, REQUEST_LASTS) ? PROOF_OF_REQUEST :
										PROOF_NONE;
}

HG_INLINE enum proof prove(struct xdp_md *ctx, const struct hg_headers *headers)
{
	if (may_be_connected(headers))
		return prove_segment(ctx, headers);
	return is_datagram(headers) ? prove_datagram(ctx, headers) : PROOF_NONE;
}

HG_INLINE enum proof proof_of(struct xdp_md *ctx, struct packet *packet)
{
	if (packet->cache.proof == PROOF_UNASKED)
		packet->cache.proof = prove(ctx, &packet->headers);
	return packet->cache.proof;
}

/*
 * Call this for a datagram that passes without a proof. The egress program then knows that what
 * goes back is a reply, and which connection IDs the sender already knew.
 */
VERIFIED_ALONE int note_arrival(struct xdp_md *ctx, const struct hg_headers *headers)
{
	struct quic_ids ids = {};

	if (!headers)
		return 0;

	const __u64 flow = key_of_incoming(headers);

	note(NOTE_ARRIVAL, flow, 0);
	read_incoming_ids(ctx, payload_offset(headers), &ids);
	if (ids.destination)
		note(NOTE_SENDERS_ID, flow, ids.destination);
	if (ids.source)
		note(NOTE_SENDERS_ID, flow, ids.source);
	return 0;
}

/*
 * Call this for a SYN or a reset that passes. A stack does not answer a reset, so nothing else
 * would end the connection. But only the stack can tell a forged one, so it merely raises a doubt.
 */
VERIFIED_ALONE int note_syn_or_reset(struct xdp_md *ctx, const struct hg_headers *headers)
{
	struct sequence_numbers numbers;

	if (!headers)
		return 0;

	const __u64 flow = key_of_incoming(headers);

	if ((headers->traits & HG_TRAIT_NEW) && load_numbers(ctx, headers, &numbers))
		note_unanswered(flow, bpf_ntohl(numbers.own));
	else if (find_connection(flow) == HG_FLOW_OPEN)
		keep_connection(flow, HG_FLOW_DOUBTFUL);
	return 0;
}
