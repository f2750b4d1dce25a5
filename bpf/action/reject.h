/* SPDX-License-Identifier: MIT */
/* Turns a frame into its refusal: a TCP reset, or ICMP "administratively prohibited". */
#pragma once

#include "action/turn_around.h"

#define ICMP_PROHIBITED 13
#define MAX_QUOTED_BYTES 128 /* enough to find the sender's socket, and no more to reflect */

/* What follows the reply's IP header. It starts zeroed, so it can be summed whole. */
struct refusal {
	union {
		struct tcphdr reset;
		struct {
			struct icmp_header icmp;
			__u8 quoted[MAX_QUOTED_BYTES];
		};
	};
} __attribute__((aligned(8)));

_Static_assert(sizeof(struct refusal) == HG_REFUSAL_WORDS * sizeof(__u64), "its room in scratch");

HG_INLINE enum hg_action_result reject_validate(struct xdp_md *ctx,
						const struct hg_headers *headers)
{
	struct scratch *scratch = this_scratch();

	if (!scratch || !is_answerable(ctx, headers) || has_offload_state(ctx, headers))
		return HG_ACTION_UNANSWERABLE;
	/* Most of a flood is over the budget, and need not pay for the routes. */
	if (!pace_has_room(&budgets.rejects.all_full_ns, precise_time_ns(), HG_REJECTS_PER_S))
		return HG_ACTION_OVER_BUDGET;
	if (!constants.replay && !find_reply_path(ctx, headers, &scratch->reply))
		return HG_ACTION_UNANSWERABLE;
	return reply_admit(headers, &budgets.rejects, HG_REJECTS_PER_S) ? HG_ACTION_DONE :
									  HG_ACTION_OVER_BUDGET;
}

/* These two return the refusal's length, or 0. */
VERIFIED_ALONE int write_reset(struct xdp_md *ctx, const struct hg_headers *headers,
			       struct refusal *refusal)
{
	struct tcphdr tcp;

	if (!headers || !refusal ||
	    bpf_xdp_load_bytes(ctx, headers->transport_offset, &tcp, sizeof(tcp)))
		return 0;

	struct tcphdr *reset = &refusal->reset;
	__u32 data_bytes = transport_bytes(headers) - tcp.doff * 4;

	reset->source = tcp.dest;
	reset->dest = tcp.source;
	reset->doff = sizeof(*reset) / 4;
	reset->rst = 1;
	if (tcp.ack) {
		reset->seq = tcp.ack_seq;
	} else {
		reset->ack = 1;
		reset->ack_seq = bpf_htonl(bpf_ntohl(tcp.seq) + tcp.syn + data_bytes + tcp.fin);
	}
	reset->check = checksum_of(partial_sum(reset, sizeof(*reset)) +
				   pseudo_header_sum(headers, IPPROTO_TCP, sizeof(*reset)));
	return sizeof(*reset);
}

VERIFIED_ALONE int write_prohibited(struct xdp_md *ctx, const struct hg_headers *headers,
				    struct refusal *refusal)
{
	if (!headers || !refusal)
		return 0;

	__u64 quoted_bytes = bounded_size(headers->bytes, MAX_QUOTED_BYTES);
	int bytes = (int)(sizeof(refusal->icmp) + quoted_bytes);
	bool ipv4 = headers->family == HG_IPV4;

	if (bpf_xdp_load_bytes(ctx, network_offset(headers), refusal->quoted, quoted_bytes))
		return 0;
	refusal->icmp.type = ipv4 ? ICMP_UNREACHABLE : ICMPV6_DEST_UNREACH;
	refusal->icmp.code = ipv4 ? ICMP_PROHIBITED : ICMPV6_ADM_PROHIBITED;
	refusal->icmp.checksum =
		checksum_of(partial_sum(refusal, sizeof(*refusal)) +
			    (ipv4 ? 0 : pseudo_header_sum(headers, IPPROTO_ICMPV6, bytes)));
	return bytes;
}

/* Returns the XDP action. */
VERIFIED_ALONE int reject(struct xdp_md *ctx, const struct hg_headers *headers)
{
	struct scratch *scratch = this_scratch();

	if (!headers || !scratch)
		return XDP_DROP;

	struct refusal *refusal = (void *)scratch->reply.refusal;

	__builtin_memset(refusal, 0, sizeof(*refusal));

	int written = headers->protocol == IPPROTO_TCP ? write_reset(ctx, headers, refusal) :
							 write_prohibited(ctx, headers, refusal);

	return written ? send_back(ctx, headers, &scratch->reply, refusal,
				   bounded_size(written, sizeof(*refusal))) :
			 XDP_DROP;
}
