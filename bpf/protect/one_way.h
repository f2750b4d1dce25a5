/* SPDX-License-Identifier: MIT */
/*
 * One of two routers may see only the incoming half of a connection, and never the SYN that opened
 * it. Such segments differ from strays in that their numbers go on in small steps.
 */
#pragma once

#include "connection/proof.h"

/* A flow's position is in units of 256 bytes. A random one is within a step once in 256 times. */
#define POSITION_SHIFT 8
#define POSITION_BITS 16
#define LONGEST_STEP 256
#define STEPS_OF_A_CONNECTION 4

/* Call this for a stray that passes. If the stack resets the flow, that ends it again. */
VERIFIED_ALONE int follow_stray(struct xdp_md *ctx, const struct hg_headers *headers)
{
	struct sequence_numbers numbers;

	if (!headers || globals.delivers_only_locally ||
	    (headers->tcp_flags & (TCP_ACK | TCP_RST)) != TCP_ACK ||
	    !load_numbers(ctx, headers, &numbers))
		return 0;

	const __u64 flow = key_of_incoming(headers);
	const __u16 position =
		(bpf_ntohl(numbers.own) + bpf_ntohl(numbers.acknowledged)) >> POSITION_SHIFT;
	const int before = read_note(NOTE_STRAY, flow, 0);
	const __u16 step = position - before;
	const __u32 steps =
		before < 0 || step > LONGEST_STEP ? 0 : (before >> POSITION_BITS) + (step > 0);

	write_note(NOTE_STRAY, flow, 0, steps % STEPS_OF_A_CONNECTION << POSITION_BITS | position);
	return steps == STEPS_OF_A_CONNECTION ? keep_connection(flow, HG_FLOW_DOUBTFUL) : 0;
}
