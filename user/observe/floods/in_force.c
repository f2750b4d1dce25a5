// SPDX-License-Identifier: MIT
#include "observe/floods/in_force.h"

#include <string.h>

#include "dataplane/compile/sieve.h"

#define SPENT_SHARE 0.05 /* A budget is spent if it refuses this share of what it passes. */
#define BYPASS_FACTOR 2	 /* If this many times a budget passes, most of that was spared. */

static bool is_shared_budget(const struct rule *rule)
{
	return !rule->always && !rule_counts_sources(rule) && rule->action != ACTION_OBSERVE;
}

static void note_shared_budget(struct traffic *now, const struct rule *rule,
			       const struct hg_policy *policy, size_t position)
{
	const uint8_t reason = HG_REASON_RULE + policy->rules[position].id;
	CLEANUP(free) bool *passed = xcalloc(now->count + 1, sizeof(*passed));
	double refused_packets = 0, passed_packets = 0;
	enum treatment treatment = TREATED_FREELY;

	for (size_t i = 0; i < now->count; i++) {
		const struct packet_sample *sample = &now->samples[i];
		const bool is_refused = sample->treatment == TREATED_REFUSED;

		passed[i] = !is_refused &&
			    (rules_that_may_match(policy, &sample->packet) >> position & 1);
		passed_packets += passed[i] ? sample->weight : 0;
		refused_packets += is_refused && sample->reason == reason ? sample->weight : 0;
	}
	if ((rule->spare & SPARE_SEEN) && rule->per_all && !rule->match.from && !rule->match.to &&
	    passed_packets > BYPASS_FACTOR * rate_per_second(&rule->limit.rate) * now->seconds)
		treatment = TREATED_AS_SEEN;
	else if (refused_packets > SPENT_SHARE * passed_packets)
		treatment = TREATED_BUDGETED;
	for (size_t i = 0; i < now->count; i++)
		if (passed[i])
			now->samples[i].treatment = hg_max(now->samples[i].treatment, treatment);
}

void note_shared_budgets(struct traffic *now, const struct config *config,
			 const struct hg_policy *policy)
{
	for (size_t i = 0; !policy->observe && i < config->rule_count; i++)
		if (is_shared_budget(&config->rules[i]))
			note_shared_budget(now, &config->rules[i], policy, i);
}

static bool covers_service(const struct match *match, const struct signature *service)
{
	const int port = signature_value(service, FIELD_PORT);

	return match_fits_protocol(match, HG_IPV4, signature_value(service, FIELD_PROTO)) &&
	       (port < 0 || !match->ports.count || spans_hold(&match->ports, port));
}

/* Returns false if @list, which may be NULL, is too long to be written into the rule. */
static bool exempt(struct finding *finding, const struct list *list)
{
	if (list && list->count > MAX_EXEMPT)
		return false;
	for (size_t i = 0; list && i < list->count; i++) {
		const struct list so_far = { .ranges = finding->exempt,
					     .count = finding->exempt_count };

		if (list_find_holder(&so_far, &list->ranges[i]))
			continue;
		if (finding->exempt_count == MAX_EXEMPT)
			return false;
		finding->exempt[finding->exempt_count] = list->ranges[i];
		finding->exempt[finding->exempt_count++].part = 0;
	}
	return true;
}

static bool keep_exemptions(struct finding *finding, const struct rule *rule)
{
	bool kept = exempt(finding, rule->match.excepted ? rule->match.excepted->from : NULL);

	for (size_t i = 0; i < rule->override_count; i++)
		if (rate_per_second(&rule->overrides[i].limit.rate) >=
		    rate_per_second(&rule->limit.rate))
			kept &= exempt(finding, rule->overrides[i].from);
	return kept;
}

static void respect_rule(struct finding *finding, const struct rule *rule, uint8_t reason)
{
	if (reason == finding->refuser_reason) {
		memcpy(finding->refuser, rule->name, sizeof(finding->refuser));
		finding->refuser_needs_seen = is_shared_budget(rule) &&
					      !(rule->spare & SPARE_SEEN) &&
					      !rule_sends_cookies(rule) &&
					      (role_of(&finding->service) == ROLE_OPENS ||
					       is_of_queries(&finding->service));
	}
	/* A rule for what is not new has no `not` to spare, and meets no client's request. */
	if (!finding_has_rule(finding) || !signature_value(&finding->signature, FIELD_NEW) ||
	    rule->always == ALWAYS_PASS || !covers_service(&rule->match, &finding->service))
		return;
	/* A cap has a way past it for everybody, but a rate for each source has none. */
	if (!keep_exemptions(finding, rule) && finding->remedy == REMEDY_LIMIT_SOURCES) {
		finding->remedy = NO_RULE_LONG_EXEMPTION;
		finding->refuser_reason = 0;
		memcpy(finding->refuser, rule->name, sizeof(finding->refuser));
	}
}

void respect_rules_in_force(struct diagnosis *diagnosis, const struct config *config,
			    const struct hg_policy *policy)
{
	for (size_t i = 0; i < diagnosis->count; i++)
		for (size_t position = 0; position < config->rule_count; position++)
			respect_rule(&diagnosis->findings[i], &config->rules[position],
				     HG_REASON_RULE + policy->rules[position].id);
}
