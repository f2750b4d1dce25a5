/* SPDX-License-Identifier: MIT */
/* `match.payload`: compares the start of a TCP or UDP payload with the rules' patterns. */
#pragma once

#include "lib/packet.h"
#include "lib/scratch.h"
#include "match/rule_masks.h"

/* Keeps those of *@rules that have no `payload`, or one of whose patterns the packet has. */
VERIFIED_ALONE int narrow_by_payload(struct xdp_md *ctx, const struct packet *packet, __u32 sense,
				     __u64 *rules)
{
	struct scratch *scratch = this_scratch();

	if (!packet || !rules || !scratch)
		return 0;

	const struct hg_matcher *matcher = matcher_at(packet->policy, sense);
	const __u32 bytes = payload_bytes(&packet->headers);
	const __u64 undecided = *rules & matcher->need.payload;
	union hg_payload *payload = &scratch->payload;

	*rules &= ~undecided;
	if (!bytes || bpf_xdp_load_bytes(ctx, payload_offset(&packet->headers), payload,
					 bounded_size(bytes, sizeof(*payload))))
		return 0;
	hg_add_by_pattern(matcher, payload, bytes, undecided, rules);
	return 0;
}
