// SPDX-License-Identifier: MIT
/* Compiles each rule's limit and action, and carries its state over from the last policy. */
#include "dataplane/compile/compile.h"

#include <string.h>

#include "base/clock.h"
#include "config/algorithm.h"
#include "dataplane/compile/fit.h"
#include "dataplane/compile/tiers.h"

/* A faster rule refills so much while a batch waits that its sources would be barred anyway. */
#define MAX_BATCHED_PER_S 1000

/* A deadline is converted from the wall clock at each switch, which is exact to within this. */
#define SAME_DEADLINE_NS 50000000

static const enum hg_verdict verdict_of_action[] = {
	[ACTION_DROP] = HG_DROP,       [ACTION_OBSERVE] = HG_PASS,
	[ACTION_REJECT] = HG_REJECT,   [ACTION_REDIRECT] = HG_REDIRECT,
	[ACTION_RESPOND] = HG_RESPOND, [ACTION_SYNCOOKIE] = HG_SYNCOOKIE,
};

/* Neither bucket has a flag: the leaky bucket is a token bucket with a burst of one. */
static const uint16_t flag_of_algorithm[] = {
	[ALGORITHM_FIXED_WINDOW] = HG_RULE_FIXED_WINDOW,
	[ALGORITHM_SLIDING_WINDOW] = HG_RULE_SLIDING_WINDOW,
	[ALGORITHM_SLIDING_LOG] = HG_RULE_SLIDING_LOG,
};

struct hg_per compile_per(const struct rule *rule)
{
	struct hg_per per = { 0 };

	if (!rule_counts_sources(rule))
		return per;
	per.lengths[HG_ADDRESS_IPV4] = rule->per[HG_IPV4];
	per.lengths[HG_ADDRESS_IPV6] = rule->per[HG_IPV6];
	per.lengths[HG_ADDRESS_NAT64] = HG_NAT64_LENGTH + rule->per[HG_IPV4];
	for (size_t kind = 0; kind < HG_ADDRESS_KINDS; kind++) {
		uint8_t *mask = (uint8_t *)&per.masks[kind];

		for (size_t bit = 0; bit < per.lengths[kind]; bit++)
			mask[bit / 8] |= 0x80 >> bit % 8;
	}
	return per;
}

static uint16_t flags_of(const struct rule *rule)
{
	const struct match *match = &rule->match;
	const bool first_fragments_only =
		match_needs_first_fragment(match) || match->only_new || rule_counts_ports(rule);
	const bool observes_drop = rule->always && rule->action == ACTION_OBSERVE;

	return (rule->always ? HG_RULE_ALWAYS : 0) | (rule->per_all ? HG_RULE_PER_ALL : 0) |
	       (rule->limit.rate.unit == UNIT_BYTES ? HG_RULE_BYTES : 0) |
	       flag_of_algorithm[rule->algorithm] | (rule->with ? HG_RULE_JOINED : 0) |
	       (observes_drop ? HG_RULE_DROP_OBSERVED : 0) |
	       (rule->spare & SPARE_RETURNING ? HG_RULE_SPARE_RETURNING : 0) |
	       (rule->spare & SPARE_SEEN ? HG_RULE_SPARE_SEEN : 0) |
	       (first_fragments_only ? HG_RULE_BY_FIRST_FRAGMENT : 0) |
	       (rule->scope == SCOPE_FLEET ? HG_RULE_FLEET : 0) |
	       (rule->spare & SPARE_TRUSTED ? HG_RULE_SPARE_TRUSTED : 0) |
	       (rule->spare & SPARE_ESTABLISHED ? HG_RULE_SPARE_ESTABLISHED : 0);
}

/* A QUIC handshake makes its source returning, whatever the rule matches. */
static uint8_t notes_for(const struct rule *rule)
{
	if (rule->spare & SPARE_RETURNING)
		return HG_NOTES_RETURNING | HG_NOTES_DATAGRAMS;
	/* Another rule may follow UDP later, and must not take old replies for requests. */
	return rule_follows_connections(rule) ? HG_NOTES_DATAGRAMS : 0;
}

enum hg_verdict compile_verdict(const struct config *config, const struct rule *rule)
{
	if (rule_drops_instead(config, rule))
		return HG_DROP;
	return rule->always == ALWAYS_PASS ? HG_PASS : verdict_of_action[rule->action];
}

/*
 * Packs all that gives a rule's buckets their meaning, so that a change of shape discards them.
 * Returns 0 for a rule without buckets.
 */
static uint32_t shape_of(const struct rule *rule)
{
	if (rule->always)
		return 0;
	return rule->per[HG_IPV4] | rule->per[HG_IPV6] << 8 | tiers_token_shift(rule) << 16 |
	       rule->per_all << 24 | rule->limit.rate.unit << 25 | rule->algorithm << 26 |
	       rule->with << 29;
}

static bool can_keep_buckets(const struct rule *rule, const struct hg_rule *before)
{
	return before->shape == shape_of(rule) &&
	       before->tiers[0].window_ns == algorithm_window_ns(rule->algorithm, &rule->limit);
}

static struct text per_text(const struct rule *rule)
{
	const struct text with =
		text_format("%s%s%s", rule->with & HG_WITH_PORT ? ", port" : "",
			    rule->with & HG_WITH_SOURCE_PORT ? ", source port" : "",
			    rule->with & HG_WITH_DESTINATION ? ", destination" : "");

	if (!rule_counts_sources(rule))
		return text_format("%s", rule->with ? with.s + 2 : "all");
	return text_format("/%u and /%u%s", rule->per[HG_IPV4], rule->per[HG_IPV6], with.s);
}

/* The caller frees the result. */
static char *summary_of(const struct rule *rule, enum hg_verdict verdict)
{
	static const char *const verdicts[] = { HG_VERDICTS(HG_NAME_OF) };
	const struct limit *limit = &rule->limit;
	const bool shared = rule->scope == SCOPE_FLEET;

	if (rule->always && rule->action == ACTION_OBSERVE)
		return xstrdup("always drop, but only observe");
	if (rule->always)
		return xasprintf("always %s", verdicts[verdict]);
	return xasprintf("%s, %s, per %s, then %s%s%s", rate_text(&limit->rate).s,
			 algorithm_text(rule->algorithm, limit).s, per_text(rule).s,
			 verdict == HG_PASS ? "observe" : verdicts[verdict],
			 shared ? "; fleet, else " : "",
			 shared ? on_outage_text(rule->on_outage) : "");
}

static const struct hg_rule *find_rule(const struct hg_policy *policy, const char *name)
{
	for (size_t i = 0; i < policy->rule_count; i++)
		if (!strcmp(policy->rules[i].name, name))
			return &policy->rules[i];
	return NULL;
}

/*
 * Returns a free rule id. The previous policy's ids count as taken, because packets may still be
 * counting under them.
 */
static uint8_t take_rule_id(bool taken[HG_RULE_IDS])
{
	uint8_t id = 0;

	while (taken[id])
		id++;
	taken[id] = true;
	return id;
}

static void describe_rule(const struct config *config, const struct rule *rule, bool observe,
			  struct hg_rule *compiled)
{
	memcpy(compiled->name, rule->name, sizeof(compiled->name));
	compiled->flags = flags_of(rule);
	compiled->verdict = compile_verdict(config, rule);
	compiled->on_outage = rule->on_outage;
	compiled->with = rule->with;
	compiled->per = compile_per(rule);
	compiled->shape = shape_of(rule);
	compiled->token_shift = tiers_token_shift(rule);
	if (!observe && compiled->verdict != HG_PASS) {
		compiled->ban_after = rule->ban_after;
		compiled->ban_for_ns = rule->ban_for_ns;
		compiled->flags |= rule->ban_blocks == BLOCKS_RULE ? HG_RULE_OWN_BANS : 0;
	}

	CLEANUP(free) char *summary = summary_of(rule, compiled->verdict);

	snprintf(compiled->summary, sizeof(compiled->summary), "%s", summary);
}

static void assign_tiers(size_t position, const struct prefix_table *sources,
			 const uint8_t *tier_of_override, struct hg_policy *policy)
{
	for (size_t id = 1; id < sources->class_count; id++) {
		uint8_t label = compile_override_of_class(sources, id, position);

		policy->tiers_by_source_class[id][position] =
			label ? tier_of_override[label - 1] : 0;
	}
}

/* A ban that was cut short is known by its rule's deadline, so that must not waver. */
static void set_deadline(const struct deadlines *deadlines, const struct hg_rule *before,
			 size_t position, struct hg_policy *policy)
{
	const uint64_t ends_ns = deadlines->rule_ns[position];
	const bool is_same = before && ends_ns &&
			     llabs((long long)(ends_ns - before->ends_ns)) < SAME_DEADLINE_NS;

	policy->rules[position].ends_ns = is_same ? before->ends_ns : ends_ns;
	policy->timed_rules |= (uint64_t)(ends_ns || deadlines->revert_ns) << position;
}

/*
 * A light source has half of its burst left, and each CPU may hold one packet of it. A charge that
 * waits must find the same tier as its packet did, and trust can change meanwhile.
 */
static bool can_batch(const struct rule *rule, const struct hg_rule *compiled, uint32_t online_cpus)
{
	return rule_counts_sources(rule) && !compiled->trusted_tier &&
	       !(compiled->flags &
		 (HG_RULE_BYTES | HG_RULE_FLEET | HG_RULE_WINDOWED | HG_RULE_OWN_BANS)) &&
	       rule->limit.burst >= 2ULL * online_cpus &&
	       rate_per_second(&rule->limit.rate) <= MAX_BATCHED_PER_S;
}

/* Returns whether the file may shed a first attempt to connect, and waits for its retransmission.
 */
static bool expects_retransmissions(const struct config *config)
{
	for (size_t i = 0; i < config->rule_count; i++)
		if ((config->rules[i].spare & SPARE_SEEN) || rule_sends_cookies(&config->rules[i]))
			return true;
	return config->protect.mode == HG_PROTECT_ON;
}

static bool can_lend(const struct rule *rule, const struct hg_rule *compiled)
{
	return rule_counts_sources(rule) && rule->algorithm == ALGORITHM_TOKEN_BUCKET &&
	       !(compiled->flags & (HG_RULE_BYTES | HG_RULE_FLEET));
}

uint64_t compile_rules(const struct config *config, const struct prefix_table *sources,
		       const struct succession *succession, struct hg_policy *policy)
{
	const struct hg_policy *previous = succession->previous;
	bool id_taken[HG_RULE_IDS] = { 0 };
	uint64_t emptied = 0;

	for (size_t i = 0; i < previous->rule_count; i++)
		id_taken[previous->rules[i].id] = true;
	policy->rule_count = config->rule_count;
	policy->next_bucket_id = previous->next_bucket_id;
	policy->observe = succession->observe;
	policy->timed_rules = 0;
	policy->reverts_ns = succession->deadlines.revert_ns;
	policy->protect = config->protect.mode;
	policy->floor_per_s = protect_floor_per_s(&config->protect);
	policy->floor_cost_ns = NS_PER_S / policy->floor_per_s;
	policy->notes = policy->protect ? HG_NOTES_RETURNING | HG_NOTES_DATAGRAMS : 0;
	policy->rules_to_survey = policy->lending_rules = 0;
	policy->rules_sparing_seen = policy->rules_sparing_returning = 0;

	for (size_t i = 0; i < config->rule_count; i++) {
		const struct rule *rule = &config->rules[i];
		const struct hg_rule *before = find_rule(previous, rule->name);
		struct hg_rule *compiled = &policy->rules[i];
		uint8_t tier_of_override[HG_MAX_OVERRIDES];

		*compiled = (struct hg_rule){ .id = before ? before->id : take_rule_id(id_taken) };
		describe_rule(config, rule, succession->observe, compiled);
		set_deadline(&succession->deadlines, before, i, policy);
		policy->notes |= notes_for(rule);
		policy->rules_to_survey |= (uint64_t)(rule->spare || rule_sends_cookies(rule)) << i;
		policy->rules_sparing_seen |= (uint64_t) !!(rule->spare & SPARE_SEEN) << i;
		policy->rules_sparing_returning |= (uint64_t) !!(rule->spare & SPARE_RETURNING)
						   << i;
		policy->ban_up_to_ns[i] = rule->ban_up_to_ns;
		if (before && before->shape && !can_keep_buckets(rule, before))
			emptied |= 1ULL << i;
		if (rule->always)
			continue;
		if (before && can_keep_buckets(rule, before))
			memcpy(compiled->tiers, before->tiers, sizeof(compiled->tiers));
		else
			tiers_reset(rule, compiled, succession->now_ns, &policy->next_bucket_id);
		if (tiers_update(rule, compiled, succession->now_ns, &policy->next_bucket_id,
				 tier_of_override) &&
		    before && before->shape)
			emptied |= 1ULL << i;
		assign_tiers(i, sources, tier_of_override, policy);
		if (can_batch(rule, compiled, succession->online_cpus))
			compiled->flags |= HG_RULE_BATCHED;
		policy->lending_rules |= (uint64_t)can_lend(rule, compiled) << i;
	}
	if (!expects_retransmissions(config))
		policy->lending_rules = 0;
	return emptied;
}
