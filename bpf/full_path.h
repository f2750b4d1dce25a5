/* SPDX-License-Identifier: MIT */
/* The way of any packet under any rules: prefilter, evaluate, validate, observe and act. */
#pragma once

#include "action/dispatch.h"
#include "evaluate.h"
#include "lib/ingress.h"
#include "prefilter.h"
#include "sample.h"

/* Turns the decision of the rules into what will really happen to the packet. */
HG_INLINE enum hg_verdict final_verdict(struct xdp_md *ctx, const struct hg_policy *policy,
					const struct packet *packet, struct action *action,
					struct hg_counters *counters)
{
	if (policy->observe)
		return HG_PASS;
	if (likely(action->verdict <= HG_DROP))
		return action->verdict;
	return validate_action(ctx, packet, action, counters);
}

/* Tells those who watch the traffic. They need the final verdict, and the frame as it came. */
HG_INLINE void observe(struct xdp_md *ctx, const struct hg_policy *policy, struct packet *packet,
		       struct decision decision, struct hg_counters *counters)
{
	if (decision.verdict == HG_PASS && is_worth_noting(policy, &packet->headers))
		note_passing(ctx, packet, counters);
	follow_cookies(ctx, &packet->headers, decision.verdict);
	if (unlikely(decision.reason == HG_REASON_MALFORMED))
		count_malformed(ctx);
	else if (unlikely(globals.audit.positions))
		audit_frame(ctx, decision.verdict);
}

/* @parsed is an enum hg_parsed, or UNPARSED. */
HG_INLINE struct result take_full_path(struct xdp_md *ctx, struct packet *packet, int parsed,
				       struct hg_counters *counters)
{
	const struct hg_policy *policy = policy_at(packet->policy);
	enum hg_reason reason = prefilter(policy, packet, parse_packet(ctx, packet, parsed));
	struct decision decision = reason == HG_REASON_UNMATCHED ?
					   apply_rules(ctx, policy, packet, counters) :
					   decision_for(reason);
	struct action action = { .verdict = decision.verdict,
				 .position = decision.reason - HG_REASON_RULE };

	decision.verdict = final_verdict(ctx, policy, packet, &action, counters);
	observe(ctx, policy, packet, decision, counters);

	struct hg_count *counter = counter_for(decision, policy, counters);

	sample_if_due(ctx, packet, decision, counter);
	return (struct result){
		.decision = decision,
		.xdp_action = carry_out(ctx, packet, decision.verdict, &action),
		.counter = counter,
	};
}
