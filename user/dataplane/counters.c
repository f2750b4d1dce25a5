// SPDX-License-Identifier: MIT
#include "dataplane/counters.h"

#include <sys/param.h>

const char *const verdict_names[HG_VERDICT_COUNT] = { HG_VERDICTS(HG_NAME_OF) };

const char *reason_name(const struct hg_policy *policy, uint32_t reason)
{
	static const char *const words[] = { HG_REASONS(HG_NAME_OF) };

	return reason < HG_REASON_RULE ? words[reason] :
					 policy->rules[reason - HG_REASON_RULE].name;
}

void counters_read(const struct dataplane *dataplane, struct hg_counters *out)
{
	__u64 *sums = (__u64 *)out;

	*out = (struct hg_counters){ 0 };
	for (size_t cpu = 0; cpu <= dataplane->cpu_count; cpu++) {
		const volatile __u64 *values = (const __u64 *)&dataplane->counters[cpu];

		for (size_t i = 0; i < sizeof(*out) / sizeof(__u64); i++)
			sums[i] += values[i];
	}
}

const struct hg_count *counters_of_reason(const struct hg_counters *counters,
					  const struct hg_policy *policy, uint32_t reason)
{
	if (reason < HG_REASON_RULE)
		return counters->reasons[reason];
	return counters->rules[policy->rules[reason - HG_REASON_RULE].id].decided;
}

struct hg_count counters_of_verdict(const struct hg_counters *counters,
				    const struct hg_policy *policy, enum hg_verdict verdict)
{
	struct hg_count total = counters->retired[verdict];

	for (uint32_t reason = 0; reason < HG_REASON_RULE + policy->rule_count; reason++) {
		const struct hg_count *count =
			&counters_of_reason(counters, policy, reason)[verdict];

		total.packets += count->packets;
		total.bytes += count->bytes;
	}
	return total;
}

uint64_t counters_buckets_used(const struct dataplane *dataplane,
			       const struct hg_counters *counters, enum hg_family family)
{
	return MIN(counters->tables.promotions[family], dataplane->globals->sources);
}

static void retire_rule(struct hg_count *retired, struct hg_rule_counters *counters)
{
	for (size_t verdict = 0; verdict < HG_VERDICT_COUNT; verdict++) {
		retired[verdict].packets += counters->decided[verdict].packets;
		retired[verdict].bytes += counters->decided[verdict].bytes;
	}
	*counters = (struct hg_rule_counters){ 0 };
}

void counters_retire(struct dataplane *dataplane)
{
	const struct hg_policy *policy = dataplane_policy(dataplane);
	bool in_use[HG_RULE_IDS] = { 0 };

	for (size_t i = 0; i < policy->rule_count; i++)
		in_use[policy->rules[i].id] = true;
	for (size_t cpu = 0; cpu <= dataplane->cpu_count; cpu++)
		for (size_t id = 0; id < HG_RULE_IDS; id++)
			if (!in_use[id])
				retire_rule(dataplane_user_counters(dataplane)->retired,
					    &dataplane->counters[cpu].rules[id]);
}

const struct hg_rule *rule_with_id(const struct hg_policy *policy, unsigned int id)
{
	for (size_t i = 0; i < policy->rule_count; i++)
		if (policy->rules[i].id == id)
			return &policy->rules[i];
	return NULL;
}
