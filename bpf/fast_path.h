/* SPDX-License-Identifier: MIT */
/*
 * The way of a plain frame under plain rules. It decides as the full path would, but makes no
 * call for a packet that a per-CPU cache or a batch can settle.
 */
#pragma once

#include "action/cookie_check.h"
#include "limit/decision.h"
#include "lib/ingress.h"
#include "limit/batch.h"
#include "match/pass_cache.h"
#include "connection/returning.h"
#include "connection/seen.h"
#include "prefilter.h"

/* The verifier follows each round of the loop over the rules, so their number is small. */
#define MAX_FAST_RULES 3

/* Returns nonzero during a pause or `run --observe`. */
HG_INLINE __u64 refuses_nothing(const struct hg_policy *policy)
{
	return READ_ONCE(globals.paused_until_ns) | policy->observe;
}

/* Returns nonzero if needs_full_path() may be true for any packet. It takes no branch. */
HG_INLINE __u64 may_need_full_path(const struct hg_policy *policy)
{
	return refuses_nothing(policy) | globals.audit.positions | globals.awaits_cookie_acks;
}

HG_INLINE bool needs_full_path(struct xdp_md *ctx, const struct packet *packet)
{
	return refuses_nothing(policy_at(packet->policy)) ||
	       may_answer_a_cookie(&packet->headers) ||
	       (unlikely(globals.audit.positions) && is_audited(ctx));
}

HG_INLINE bool are_plain(const struct hg_policy *policy, __u64 rules)
{
	__u64 too_many = rules;

	for (int i = 0; i < MAX_FAST_RULES; i++)
		too_many &= too_many - 1;
	return !(too_many | (rules & ~policy->plain_rules));
}

HG_INLINE bool may_be_exempt(const struct hg_headers *headers)
{
	return headers->essential |
	       (constants.first_seen_entries ? is_from_a_redis_port(headers) : 0);
}

/* Returns the reason of a packet that matches no rule. With @notes, its source may be returning. */
HG_INLINE enum hg_reason screen_unmatched(struct xdp_md *ctx, const struct packet *packet,
					  bool notes, struct hg_counters *counters)
{
	const struct hg_headers *headers = &packet->headers;
	struct cpu_state *cpu = this_cpu_state();

	if (!cpu)
		return HG_REASON_UNMATCHED;

	const __u64 key = pass_cache_key(packet, notes);
	__u64 *cached = pass_cache_entry(cpu, key);

	if (likely(*cached == key))
		return HG_REASON_UNMATCHED;

	const enum hg_reason reason =
		look_up_source(&headers->source, headers->address_kind, packet->policy);

	if (hg_verdict_for(reason) == HG_PASS &&
	    (!notes || note_returning(ctx, headers, counters)) && reason == HG_REASON_UNMATCHED)
		*cached = key;
	return reason;
}

HG_INLINE enum outcome evaluate_plain(struct charge_args *args, const struct hg_headers *headers,
				      const struct hg_rule *rule, __u32 position,
				      struct hg_counters *counters)
{
	if (unlikely(rule->flags & HG_RULE_ALWAYS))
		return outcome_of_always(rule);
	set_source(args, headers, rule, position, 0, 0);
	in_memory(args);
	if (likely(drop_cache_refuses(args, rule, rule->tiers)))
		return LIMITED;

	struct batch *batch = batch_of(rule, args);

	if (batch)
		return charge_batched(batch, args, rule, counters);
	set_cost(args, rule, rule->tiers);
	return charge_bucket_now(args, counters);
}

HG_INLINE struct decision apply_plain_rules(const struct packet *packet, __u64 rules,
					    struct hg_counters *counters)
{
	struct decision decision = { HG_PASS, HG_REASON_ADMITTED };
	struct charge_args args = { .policy = packet->policy };

#pragma unroll
	for (int i = 0; i < MAX_FAST_RULES; i++) {
		const __u32 position = first_rule(rules);
		const struct hg_rule *rule = rule_at(policy_at(packet->policy), position);
		const enum outcome outcome =
			evaluate_plain(&args, &packet->headers, rule, position, counters);

		rules &= rules - 1;
		if (note_outcome(&decision, rule, position, outcome, counters) || !rules)
			break;
	}
	return decision;
}

HG_INLINE bool conclude(struct result *result, struct decision decision,
			const struct hg_policy *policy, struct hg_counters *counters)
{
	result->decision = decision;
	result->counter = counter_for(decision, policy, counters);
	result->xdp_action = decision.verdict == HG_PASS ? XDP_PASS : XDP_DROP;
	return true;
}

/* Takes a parsed plain frame. Returns false, and has changed nothing, if it needs the full path. */
HG_INLINE bool take_fast_path(struct xdp_md *ctx, const struct packet *packet,
			      struct hg_counters *counters, struct result *result)
{
	const struct hg_policy *policy = policy_at(packet->policy);
	const struct hg_headers *headers = &packet->headers;

	if (unlikely(may_be_exempt(headers) | policy->protect) ||
	    unlikely(may_count_as_seen(policy, headers)))
		return false;

	const __u64 rules = hg_candidate_rules(policy->matchers, headers);
	const bool notes = is_worth_noting(policy, headers);
	enum hg_reason reason = HG_REASON_UNMATCHED;

	if (!rules) {
		if (likely(!notes && !has_lists_or_bans(policy)))
			return conclude(result, decision_for(reason), policy, counters);
		if (notes && (is_datagram(headers) || is_syn_or_reset(headers)))
			return false;
		reason = screen_unmatched(ctx, packet, notes, counters);
		return conclude(result, decision_for(reason), policy, counters);
	}
	if (unlikely(notes) || unlikely(!are_plain(policy, rules)))
		return false;
	if (unlikely(has_lists_or_bans(policy)))
		reason = look_up_source(&headers->source, headers->address_kind, packet->policy);
	if (reason != HG_REASON_UNMATCHED)
		return conclude(result, decision_for(reason), policy, counters);

	const struct decision decision = apply_plain_rules(packet, rules, counters);

	return conclude(result, decision, policy_at(packet->policy), counters);
}
