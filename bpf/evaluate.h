/* SPDX-License-Identifier: MIT */
/* Applies the matching rules in file order, until one of them decides. */
#pragma once

#include "lib/deadline.h"
#include "limit/decision.h"
#include "limit/bucket.h"
#include "limit/fleet_quota.h"
#include "limit/window_rules.h"
#include "match/ban_trust.h"
#include "match/classify.h"
#include "fragments.h"
#include "connection/returning.h"
#include "connection/seen.h"
#include "protect/protect.h"

HG_INLINE bool may_be_established(struct xdp_md *ctx, struct packet *packet)
{
	const struct hg_headers *headers = &packet->headers;
	const bool can_have_proof =
		headers->protocol == IPPROTO_UDP ||
		(headers->protocol == IPPROTO_TCP && !(headers->traits & HG_TRAIT_NEW));

	return can_have_proof && (proof_of(ctx, packet) != PROOF_NONE || is_blind_at(headers));
}

HG_INLINE bool may_be_returning(const struct hg_headers *headers)
{
	return is_returning(headers) || is_blind_at(headers);
}

VERIFIED_ALONE int is_spared(struct xdp_md *ctx, struct packet *packet, __u32 flags)
{
	return packet &&
	       hg_is_spared(flags, is_seen(packet->cache.sighting),
			    trust_of(packet) != HG_COVER_NONE, may_be_established(ctx, packet),
			    may_be_returning(&packet->headers));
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

/* Applies the rule at @position, of whatever kind. Returns an enum outcome. */
VERIFIED_ALONE int evaluate(struct xdp_md *ctx, struct packet *packet, struct charge_args *args,
			    __u32 position, struct hg_counters *counters)
{
	if (!packet || !args || !counters)
		return UNTRACKED;

	const struct hg_rule *rule = rule_at(policy_at(packet->policy), position);

	if (rule_has_lapsed(policy_at(packet->policy), rule, position))
		return SPARED;
	if (unlikely(rule->flags & HG_RULE_SPARES) && is_spared(ctx, packet, rule->flags))
		return SPARED;
	if (rule->flags & HG_RULE_ALWAYS)
		return outcome_of_always(rule);
	if (unlikely(packet->follows_first) && skips_later_fragments(rule))
		return ADMITTED;
	if (unlikely(rule->flags & HG_RULE_OWN_BANS) && is_banned_by_rule(packet, position) &&
	    trust_of(packet) == HG_COVER_NONE)
		return BANNED;
	set_current_rule(args, &packet->headers, rule, position, tier_for(packet, rule, position));
	return charge_rule(args, rule, counters);
}

/* @rules has a bit for the position of each rule that the packet matches. */
HG_INLINE struct decision apply_each(struct xdp_md *ctx, const struct hg_policy *policy,
				     struct packet *packet, __u64 rules,
				     struct hg_counters *counters)
{
	struct decision decision = { HG_PASS, rules ? HG_REASON_ADMITTED : HG_REASON_UNMATCHED };
	struct charge_args args = { .policy = packet->policy,
				    .may_overdraw = packet->follows_first };

	for (int i = 0; i < HG_MAX_RULES && rules; i++, rules &= rules - 1) {
		__u32 position = first_rule(rules);
		enum outcome outcome = evaluate(ctx, packet, &args, position, counters);

		if (unlikely(outcome == BANNED))
			return decision_for(HG_REASON_BAN);
		if (note_outcome(&decision, rule_at(policy, position), position, outcome, counters))
			break;
	}
	return decision;
}

HG_INLINE struct decision apply_rules(struct xdp_md *ctx, const struct hg_policy *policy,
				      struct packet *packet, struct hg_counters *counters)
{
	const struct hg_headers *headers = &packet->headers;
	__u64 rules = matching_rules(ctx, policy, packet);

	if (unlikely(headers->traits & HG_TRAIT_FRAGMENT)) {
		const __u32 refusal = join_datagram(ctx, packet, &rules);

		if (refusal != HG_REASON_UNMATCHED)
			return share_refusal(policy, refusal, counters);
	}
	/* A packet counts as seen even if an earlier rule refuses it. */
	if (may_count_as_seen(policy, headers) && !packet->follows_first)
		packet->cache.sighting = came_back(headers);

	const struct decision decision =
		protect(ctx, policy, packet, apply_each(ctx, policy, packet, rules, counters));

	if (unlikely(headers->traits & HG_TRAIT_FRAGMENT) && !packet->follows_first)
		remember_fragment(ctx, packet, decision.verdict, decision.reason);
	return decision;
}
