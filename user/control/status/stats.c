// SPDX-License-Identifier: MIT
/* Sums the kernel's counters by reason, by rule and by action. */
#include "control/status/stats.h"

#include "dataplane/counters.h"

/* The row of `stats` for rules that are gone. No rule can have this name. */
#define REMOVED_RULES "(removed)"

const char *const action_result_names[] = { HG_ACTION_RESULTS(HG_NAME_OF) };

static void add_count(struct hg_count *sum, const struct hg_count *count)
{
	sum->packets += count->packets;
	sum->bytes += count->bytes;
}

static void add_reason(json_t *rows, struct hg_count *total, enum hg_verdict verdict,
		       const char *reason, const struct hg_count *count)
{
	add_count(total, count);
	if (count->packets)
		json_array_append_new(rows, json_pack("{s:s, s:s, s:I, s:I}", "verdict",
						      verdict_names[verdict], "reason", reason,
						      "packets", (json_int_t)count->packets,
						      "bytes", (json_int_t)count->bytes));
}

static json_t *rule_stats(const struct hg_rule *rule, const struct hg_counters *all)
{
	const struct hg_rule_counters *counters = &all->rules[rule->id];

	return json_pack("{s:s, s:I, s:I, s:I, s:I}", "name", rule->name, "admitted",
			 (json_int_t)counters->admitted, "limited", (json_int_t)counters->limited,
			 "spared", (json_int_t)counters->spared, "bans",
			 (json_int_t)counters->bans);
}

/* Lists only the results that have occurred. */
static json_t *action_stats(const struct hg_counters *counters)
{
	json_t *rows = json_array();

	for (size_t verdict = 0; verdict < HG_VERDICT_COUNT; verdict++)
		for (size_t result = 0; result < HG_ACTION_RESULT_COUNT; result++)
			if (counters->actions[verdict][result])
				json_array_append_new(
					rows,
					json_pack("{s:s, s:s, s:I}", "action",
						  verdict_names[verdict], "result",
						  action_result_names[result], "packets",
						  (json_int_t)counters->actions[verdict][result]));
	return rows;
}

json_t *stats_json(const struct dataplane *dataplane)
{
	const struct hg_policy *policy = dataplane_policy(dataplane);
	json_t *reasons = json_array(), *rules = json_array();
	struct hg_count passed = { 0 }, refused = { 0 };
	struct hg_counters counters;

	counters_read(dataplane, &counters);
	for (size_t verdict = 0; verdict < HG_VERDICT_COUNT; verdict++) {
		struct hg_count *total = verdict == HG_PASS ? &passed : &refused;

		for (uint32_t reason = 0; reason < HG_REASON_RULE + policy->rule_count; reason++)
			add_reason(reasons, total, verdict, reason_name(policy, reason),
				   &counters_of_reason(&counters, policy, reason)[verdict]);
		add_reason(reasons, total, verdict, REMOVED_RULES, &counters.retired[verdict]);
	}
	for (size_t i = 0; i < policy->rule_count; i++)
		json_array_append_new(rules, rule_stats(&policy->rules[i], &counters));
	return json_pack("{s:I, s:I, s:I, s:I, s:I, s:I, s:o, s:o, s:o}", "packets",
			 (json_int_t)(passed.packets + refused.packets), "passed",
			 (json_int_t)passed.packets, "refused", (json_int_t)refused.packets,
			 "bytes", (json_int_t)(passed.bytes + refused.bytes), "passed_bytes",
			 (json_int_t)passed.bytes, "refused_bytes", (json_int_t)refused.bytes,
			 "reasons", reasons, "rules", rules, "actions", action_stats(&counters));
}
