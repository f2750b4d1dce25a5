// SPDX-License-Identifier: MIT
/* The XDP program's entry and its one exit. docs/datapath.md follows a packet through the code. */
#include "egress.h"
#include "fast_path.h"
#include "full_path.h"
#include "quota_ops.h"

/* Every packet leaves here, counted under its verdict and its reason. */
HG_INLINE int leave(const struct packet *packet, struct result result)
{
	result.counter->packets++;
	result.counter->bytes += packet->headers.bytes;
	if (unlikely(constants.replay)) {
		replay.verdict = result.decision.verdict;
		replay.reason = result.decision.reason;
	}
	return result.xdp_action;
}

/*
 * Returns whether the packet may try the fast path, and sets *@parsed to an enum hg_parsed or to
 * UNPARSED. One test settles the common case.
 */
HG_INLINE bool begin_parsing(struct xdp_md *ctx, struct packet *packet, int *parsed)
{
	const bool is_plain = hg_parse_plain(frame_of(ctx), &packet->headers);

	in_memory(packet);

	const struct hg_policy *policy = policy_at(packet->policy);

	*parsed = is_plain ? HG_PARSED_IP : UNPARSED;
	if (likely(is_plain) && likely(!(may_need_full_path(policy) | may_be_wrapped(policy))))
		return true;
	if (may_be_wrapped(policy))
		*parsed = unwrap(ctx, packet, is_plain);
	return *parsed == HG_PARSED_IP && !needs_full_path(ctx, packet);
}

SEC("xdp.frags")
int headgate(struct xdp_md *ctx)
{
	if (is_standing_by(&globals))
		return XDP_PASS;

	struct hg_counters *counters = this_counters();

	/* Every possible CPU has counters, so this test is only for the verifier. */
	if (!counters)
		return XDP_PASS;

	struct packet packet = { .policy = READ_ONCE(policies.active) };
	struct result result;
	int parsed;

	in_memory(&packet);
	if (unlikely(!begin_parsing(ctx, &packet, &parsed)) ||
	    unlikely(!take_fast_path(ctx, &packet, counters, &result)))
		result = take_full_path(ctx, &packet, parsed, counters);
	else
		sample_if_due(ctx, &packet, result.decision, result.counter);
	return leave(&packet, result);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
