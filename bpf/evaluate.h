/* SPDX-License-Identifier: MIT */
/* Applies the matching rules in file order, until one of them decides. */
#pragma once

#include "lib/deadline.h"
#include "limit/decision.h"
#include "limit/batch.h"
#include "limit/fleet_quota.h"
#include "limit/lease.h"
#include "limit/retransmission.h"
#include "limit/window_rules.h"
#include "match/ban_trust.h"
#include "match/classify.h"
#include "fragments.h"
#include "connection/returning.h"
#include "connection/seen.h"
#include "protect/protect.h"
#include "survey.h"

HG_INLINE bool may_be_established(struct xdp_md *ctx, struct packet *packet)
{
	const struct hg_headers *headers = &packet->headers;
	const bool can_have_proof =
		headers->protocol == IPPROTO_UDP ||
		(headers->protocol == IPPROTO_TCP && !(headers->traits & HG_TRAIT_NEW));

	return can_have_proof && (proof_of(ctx, packet) != PROOF_NONE || is_blind_at(headers));
}

HG_INLINE bool may_be_returning(struct packet *packet)
{
	return is_returning(packet) || is_blind_at(&packet->headers);
}

VERIFIED_ALONE int look_up_spares(struct xdp_md *ctx, struct packet *packet, __u32 flags)
{
	if (!packet)
		return false;

	const bool is_spared = hg_is_spared(
		flags, is_seen(packet->cache.sighting), trust_of(packet) != HG_COVER_NONE,
		may_be_established(ctx, packet), may_be_returning(packet));

	if (!is_spared)
		packet->not_spared_by |= flags;
	return is_spared;
}

HG_INLINE bool is_spared(struct xdp_md *ctx, struct packet *packet, const struct hg_rule *rule)
{
	const __u32 spares = rule->flags & HG_RULE_SPARES;

	return (spares & packet->spared_by) ||
	       (unlikely(spares & ~packet->not_spared_by) && look_up_spares(ctx, packet, spares));
}

HG_INLINE __u32 tier_of_class(const struct packet *packet, __u32 class, __u32 position)
{
	return policy_at(packet->policy)
		->tiers_by_source_class[class & (HG_MAX_CLASSES - 1)]
				       [opaque(position) & (HG_MAX_RULES - 1)];
}

HG_INLINE __u32 tier_for(struct packet *packet, const struct hg_rule *rule, __u32 position)
{
	__u32 class = packet->cache.source_class, tier = 0;

	if (unlikely(class)) {
		tier = tier_of_class(packet, class, position);
		/* The stack has no room to keep the second class. */
		if (!tier && (class & ALSO_TRANSLATED))
			tier = tier_of_class(packet,
					     translated_class(&packet->headers.source,
							      packet->policy, HG_TABLE_SOURCES),
					     position);
	}
	if (unlikely(hg_tier_depends_on_trust(rule, tier)))
		return hg_tier_of(rule, tier, trust_of(packet));
	return tier;
}

/*
 * Applies this host's own limit. The calls are side by side, since a chain would not fit the stack.
 */
HG_INLINE enum outcome charge_host(struct charge_args *args, const struct hg_rule *rule,
				   struct hg_counters *counters)
{
	if (likely(!(rule->flags & HG_RULE_WINDOWED)))
		return charge_bucket(args, rule, tier_at(rule, args->tier), counters);
	if (!(rule->flags & HG_RULE_SLIDING_LOG))
		return charge_window(args, counters);

	enum outcome outcome = charge_log(args, counters);

	if (outcome != LOGGED)
		return outcome;
	summarize_admission(args, counters);
	return ADMITTED;
}

/* Applies the fleet's quota, if the rule has one, and then the host's own limit. */
HG_INLINE enum outcome charge_rule(struct charge_args *args, const struct hg_rule *rule,
				   struct hg_counters *counters)
{
	enum fleet_verdict fleet_verdict = FLEET_VERDICT_LOCAL;

	if (unlikely(rule->flags & HG_RULE_FLEET) && constants.first_seen_entries) {
		fleet_verdict = check_quota(args, counters);
		if (fleet_verdict == FLEET_VERDICT_FREE || fleet_verdict == FLEET_VERDICT_REFUSED)
			return fleet_verdict == FLEET_VERDICT_FREE ? ADMITTED : LIMITED;
		args->may_ban = fleet_verdict != FLEET_VERDICT_OUTAGE;
	}

	enum outcome outcome = charge_host(args, rule, counters);

	if (unlikely(fleet_verdict == FLEET_VERDICT_IN_QUOTA))
		charge_quota(args, outcome);
	return outcome;
}

/* Charges the rule at @position, of whatever kind. Returns an enum outcome. */
VERIFIED_ALONE int charge_any_rule(struct cpu_state *cpu, __u32 position,
				   struct hg_counters *counters)
{
	if (!cpu || !counters)
		return UNTRACKED;

	struct packet *packet = &cpu->packet;
	const struct hg_rule *rule = rule_at(policy_at(packet->policy), position);

	if (unlikely(packet->follows_first) && skips_later_fragments(rule))
		return ADMITTED;
	if (unlikely(rule->flags & HG_RULE_OWN_BANS) && is_banned_by_rule(packet, position) &&
	    trust_of(packet) == HG_COVER_NONE)
		return BANNED;
	set_source(&cpu->args, packet, rule, position, tier_for(packet, rule, position));
	set_cost(&cpu->args, rule, tier_at(rule, cpu->args.tier));
	in_memory(cpu);

	const bool is_untimed = has_untimed_refusals(rule) && !packet->follows_first;

	if (is_untimed &&
	    is_refused_for_this_tick(&cpu->args, tier_at(rule, cpu->args.tier), cpu->tick))
		return LIMITED;

	const enum outcome outcome = charge_rule(&cpu->args, rule, counters);

	if (is_untimed && outcome == LIMITED)
		count_refusal_in_tick(&cpu->args);
	ban_if_due(&cpu->args, counters);
	return outcome;
}

/* Returns whether the rule has nothing for the packet but its own token bucket on this host. */
HG_INLINE bool is_plain_charge(const struct packet *packet, const struct hg_rule *rule)
{
	return likely(!((rule->flags & (HG_RULE_WINDOWED | HG_RULE_FLEET | HG_RULE_OWN_BANS)) |
			packet->follows_first | packet->cache.source_class)) &&
	       (likely(!rule->trusted_tier) || packet->cache.trust == HG_COVER_NONE);
}

HG_INLINE enum outcome charge_or_lease(struct cpu_state *cpu, const struct hg_rule *rule,
				       struct hg_counters *counters)
{
	const bool is_leased = is_shared(rule) && is_worth_a_lease(&cpu->args, rule->tiers);

	if (is_leased && lease_admits(cpu, rule->tiers))
		return ADMITTED;

	const enum outcome outcome = charge_bucket_now(&cpu->args, counters);

	if (is_leased && outcome == ADMITTED)
		renew_lease(cpu, counters);
	return outcome;
}

/* Takes a plain charge that neither the drop cache nor a batch has settled. */
VERIFIED_ALONE int charge_directly(struct cpu_state *cpu, struct hg_counters *counters)
{
	if (!cpu || !counters)
		return UNTRACKED;

	struct charge_args *args = &cpu->args;
	const struct hg_rule *rule = current_rule(args);

	set_cost(args, rule, rule->tiers);

	const enum outcome outcome = charge_or_lease(cpu, rule, counters);

	if (current_rule(args)->flags & HG_RULE_BATCHED)
		count_unbatched(batch_of(cpu), current_rule(args)->tiers, args);
	ban_if_due(args, counters);
	return outcome;
}

/* A call costs as much as a refusal, so this makes none for what the CPU's own memory settles. */
HG_INLINE enum outcome evaluate(struct xdp_md *ctx, struct cpu_state *cpu,
				const struct hg_rule *rule, __u32 position,
				struct hg_counters *counters)
{
	struct packet *packet = &cpu->packet;

	if (rule_has_lapsed(policy_at(packet->policy), rule, position))
		return SPARED;
	if (unlikely(rule->flags & (HG_RULE_SPARES | HG_RULE_ALWAYS))) {
		if (is_spared(ctx, packet, rule))
			return SPARED;
		if (rule->flags & HG_RULE_ALWAYS)
			return outcome_of_always(rule);
	}
	if (!is_plain_charge(packet, rule))
		return NOT_PLAIN;
	set_source(&cpu->args, packet, rule, position, 0);
	in_memory(cpu);
	if (likely(drop_cache_refuses(&cpu->args, rule, rule->tiers, cpu->tick)))
		return LIMITED;
	if ((rule->flags & HG_RULE_BATCHED) && batch_admits(cpu, rule, counters))
		return ADMITTED;
	return charge_directly(cpu, counters);
}

VERIFIED_ALONE int evaluate_later_rule(struct xdp_md *ctx, struct cpu_state *cpu, __u32 position,
				       struct hg_counters *counters)
{
	if (!cpu || !counters)
		return UNTRACKED;
	return evaluate(ctx, cpu, rule_at(policy_at(cpu->packet.policy), position), position,
			counters);
}

/* Applies the rule at @position, and updates the CPU's decision. Returns whether that is final. */
HG_INLINE bool apply_rule(struct xdp_md *ctx, struct cpu_state *cpu, __u32 position,
			  struct hg_counters *counters, bool is_inlined)
{
	const struct hg_rule *rule = rule_at(policy_at(cpu->packet.policy), position);
	enum outcome outcome = is_inlined ? evaluate(ctx, cpu, rule, position, counters) :
					    evaluate_later_rule(ctx, cpu, position, counters);

	if (unlikely(outcome == NOT_PLAIN))
		outcome = charge_any_rule(cpu, position, counters);
	if (outcome == LIMITED && may_borrow(cpu, position))
		outcome = lend(ctx, cpu, counters);
	if (likely(outcome != BANNED))
		return note_outcome(&cpu->decision, rule, position, outcome, counters);
	cpu->decision = decision_for(HG_REASON_BAN);
	return true;
}

/* Linux 6.1 verifies each round of a loop anew, so only a packet's first rules save the call. */
#define INLINED_RULES 2

/* @rules has a bit for the position of each rule that the packet matches. */
HG_INLINE void apply_each(struct xdp_md *ctx, struct cpu_state *cpu, __u64 rules,
			  struct hg_counters *counters)
{
	cpu->decision =
		(struct decision){ HG_PASS, rules ? HG_REASON_ADMITTED : HG_REASON_UNMATCHED };
#pragma unroll
	for (int i = 0; i < INLINED_RULES; i++, rules &= rules - 1) {
		in_memory(cpu);
		if (!rules || apply_rule(ctx, cpu, first_rule(rules), counters, true))
			return;
	}
	for (int i = INLINED_RULES; i < HG_MAX_RULES && rules; i++, rules &= rules - 1)
		if (apply_rule(ctx, cpu, first_rule(rules), counters, false))
			return;
}

/*
 * A packet counts as seen even if an earlier rule refuses it. And if it is likely to reach
 * `protect`, its buckets are best fetched together with what that reads.
 */
HG_INLINE bool needs_early_survey(struct cpu_state *cpu, __u64 rules)
{
	struct packet *packet = &cpu->packet;
	const struct hg_policy *policy = policy_at(packet->policy);
	const __u64 is_asked = (rules & policy->rules_to_survey) | cpu->last_met_protect;

	if (likely(!(is_asked | policy->rules_sparing_seen)) || packet->follows_first)
		return false;
	packet->counts_as_seen = may_count_as_seen(policy, &packet->headers);
	return is_asked || packet->counts_as_seen;
}

HG_INLINE struct decision apply_rules(struct xdp_md *ctx, struct cpu_state *cpu,
				      struct hg_counters *counters)
{
	struct packet *packet = &cpu->packet;
	const struct hg_headers *headers = &packet->headers;
	__u64 rules = matching_rules(ctx, packet);

	if (unlikely(headers->traits & HG_TRAIT_FRAGMENT)) {
		__u64 joined_rules = rules;
		const __u32 refusal = join_datagram(ctx, packet, &joined_rules);

		if (refusal != HG_REASON_UNMATCHED)
			return share_refusal(policy_at(packet->policy), refusal, counters);
		rules = joined_rules;
	}

	if (needs_early_survey(cpu, rules))
		survey(ctx, cpu, rules);
	apply_each(ctx, cpu, rules, counters);
	in_memory(cpu);

	struct decision decision = cpu->decision;

	cpu->last_met_protect = is_left_to_protect(packet, decision);
	if (cpu->last_met_protect) {
		if (!packet->is_surveyed)
			survey(ctx, cpu, 0);
		decision = protect(ctx, packet, decision);
		if (decision.verdict == HG_DROP)
			cancel_queued_charge(cpu);
	}
	if (likely(!(headers->traits & HG_TRAIT_FRAGMENT)))
		return decision;
	if (leaves_a_trace(packet, decision))
		remember_fragment(ctx, packet, decision.verdict, decision.reason);
	else if (packet->cache.took_token && decision.verdict == HG_PASS)
		charge_later_fragment(budget_id_of(headers),
				      policy_at(packet->policy)->floor_cost_ns);
	return decision;
}
