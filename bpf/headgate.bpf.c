// SPDX-License-Identifier: MIT
/* The XDP program's entry and its one exit. docs/dev/datapath.md follows a packet through it. */
#include "action/dispatch.h"
#include "egress.h"
#include "evaluate.h"
#include "prefilter.h"
#include "quota_ops.h"
#include "sample.h"

/* Clears what the last packet left, and once a tick what is counted by the tick. */
HG_INLINE void begin_packet(struct cpu_state *cpu)
{
	const __u64 tick = kernel_tick();

	__builtin_memset(&cpu->packet, 0, offsetof(struct packet, flow));
	cpu->packet.policy = READ_ONCE(policies.active);
	cpu->args.now_ns = 0;
	if (unlikely(cpu->tick != tick)) {
		cpu->tick = tick;
		cpu->strays = 0;
		advance_coarse_clock();
		renew_attempts(cpu);
	}
	in_memory(cpu);
}

/* Turns the decision of the rules into what will really happen to the packet. */
HG_INLINE enum hg_verdict final_verdict(struct xdp_md *ctx, struct packet *packet,
					struct decision decision, struct hg_counters *counters)
{
	if (unlikely(policy_at(packet->policy)->observe))
		return HG_PASS;
	if (likely(decision.verdict <= HG_DROP))
		return decision.verdict;
	return validate_action(ctx, packet, decision.verdict, decision.reason - HG_REASON_RULE,
			       counters);
}

/* Tells those who watch the traffic. They need the final verdict, and the frame as it came. */
HG_INLINE void observe(struct xdp_md *ctx, struct packet *packet, struct decision decision,
		       struct hg_counters *counters)
{
	if (decision.verdict == HG_PASS) {
		if (is_worth_noting(packet))
			note_passing(ctx, packet, counters);
		follow_cookies(ctx, &packet->headers);
	} else {
		note_shedding(packet, decision.reason);
	}
	if (unlikely(decision.reason == HG_REASON_MALFORMED))
		count_malformed(ctx);
	else if (unlikely(globals.audit.positions))
		audit_frame(ctx, decision.verdict);
}

/* Every packet leaves here, counted under its verdict and its reason. */
HG_INLINE int leave(struct xdp_md *ctx, const struct packet *packet, struct decision decision,
		    struct hg_counters *counters)
{
	struct hg_count *counter = counter_for(decision, policy_at(packet->policy), counters);

	sample_if_due(ctx, packet, decision, counter);
	counter->packets++;
	counter->bytes += packet->headers.bytes;
	if (unlikely(constants.replay)) {
		replay.verdict = decision.verdict;
		replay.reason = decision.reason;
	}
	return carry_out(ctx, packet, decision.verdict, decision.reason - HG_REASON_RULE);
}

SEC("xdp.frags")
int headgate(struct xdp_md *ctx)
{
	if (is_standing_by(&globals))
		return XDP_PASS;

	struct hg_counters *counters = this_counters();
	struct cpu_state *cpu = this_cpu_state();

	/* Every possible CPU has both, so this test is only for the verifier. */
	if (unlikely(!counters) || unlikely(!cpu))
		return XDP_PASS;
	begin_packet(cpu);

	struct packet *packet = &cpu->packet;
	const enum hg_reason reason = prefilter(ctx, packet);
	struct decision decision = likely(reason == HG_REASON_UNMATCHED) ?
					   apply_rules(ctx, cpu, counters) :
					   decision_for(reason);

	decision.verdict = final_verdict(ctx, packet, decision, counters);
	observe(ctx, packet, decision, counters);
	return leave(ctx, packet, decision, counters);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
