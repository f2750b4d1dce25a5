/* SPDX-License-Identifier: MIT */
/* Sends the daemon a bounded, weighted sample of the packets; see abi/samples.h. */
#pragma once

#include "limit/decision.h"

/*
 * Draws the next sample, and returns the weight of this one. The gap is random, so that it cannot
 * fall into step with a flood, and depends only on earlier packets, so that the weights add up to
 * an unbiased count. Once the @burst is spent, the weight doubles with each further quarter of it.
 */
HG_INLINE __u32 draw_next_sample(struct hg_count *counter, __u32 burst)
{
	struct hg_sampler *sampler = &counter->sampler;
	union hg_next_sample next = { .both = READ_ONCE(sampler->next.both) };
	const __u32 weight = next.weight ?: 1;

	next.weight = burst ? weight : HG_MAX_SAMPLE_WEIGHT;
	if (++sampler->taken >= burst && next.weight <= HG_MAX_SAMPLE_WEIGHT / 2) {
		sampler->taken = burst - burst / 4;
		next.weight *= 2;
	}
	next.due = counter->packets + 1 + (bpf_get_prandom_u32() * (2ULL * next.weight - 1) >> 32);
	WRITE_ONCE(sampler->next.both, next.both);
	return weight;
}

HG_INLINE void describe_decision(struct hg_sample *sample, const struct packet *packet,
				 __u32 verdict, __u32 reason)
{
	sample->verdict = verdict;
	if (reason < HG_REASON_RULE) {
		sample->reason = reason;
		sample->exceeded = hg_verdict_for(reason) != HG_PASS;
		return;
	}

	const struct hg_rule *rule = rule_at(policy_at(packet->policy), reason - HG_REASON_RULE);

	sample->reason = HG_REASON_RULE + rule->id;
	sample->exceeded = !(rule->flags & HG_RULE_ALWAYS) || outcome_of_always(rule) == LIMITED;
}

/* The daemon reads the ring on a timer, so no packet pays for waking it. */
VERIFIED_ALONE int sample_packet(struct xdp_md *ctx, const struct packet *packet,
				 struct hg_count *counter, __u32 verdict, __u32 reason)
{
	if (!packet || !counter)
		return 0;

	const __u32 burst = READ_ONCE(globals.sample_burst);
	const __u32 weight = draw_next_sample(counter, burst);
	struct hg_sample *sample = burst ? bpf_ringbuf_reserve(&samples, sizeof(*sample), 0) : NULL;

	if (!sample)
		return 0;

	const struct hg_ingress *device = ingress_of(ctx);

	describe_decision(sample, packet, verdict, reason);
	sample->headers = packet->headers;
	sample->time_ns = bpf_ktime_get_ns();
	sample->weight = weight;
	sample->interface = ctx->ingress_ifindex;
	sample->position = device ? device->position : HG_MAX_INTERFACES;
	sample->frame_bytes = bpf_xdp_get_buff_len(ctx);

	const __u64 head_bytes = bounded_size(sample->frame_bytes, HG_SAMPLE_HEAD_BYTES);

	sample->head_bytes = bpf_xdp_load_bytes(ctx, 0, sample->head, head_bytes) ? 0 : head_bytes;
	bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
	return 0;
}

/* Call this before the packet is counted, and before an action changes its frame. */
HG_INLINE void sample_if_due(struct xdp_md *ctx, const struct packet *packet,
			     struct decision decision, struct hg_count *counter)
{
	if (!constants.replay &&
	    unlikely((__s32)((__u32)counter->packets - counter->sampler.next.due) >= 0))
		sample_packet(ctx, packet, counter, decision.verdict, decision.reason);
}
