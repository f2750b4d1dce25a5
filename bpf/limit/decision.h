/* SPDX-License-Identifier: MIT */
/* Turns the outcomes of a packet's rules into one verdict and one reason, and counts them. */
#pragma once

#include "limit/charge.h"

HG_INLINE struct decision decision_for(enum hg_reason reason)
{
	return (struct decision){ hg_verdict_for(reason), reason };
}

HG_INLINE enum outcome outcome_of_always(const struct hg_rule *rule)
{
	return rule->verdict == HG_PASS && !(rule->flags & HG_RULE_DROP_OBSERVED) ? ADMITTED :
										    LIMITED;
}

/*
 * Counts the @outcome of the rule at @position, and updates @decision. Returns whether that is
 * final. Of the rules that only observe, the first that is exceeded stays as the reason.
 */
HG_INLINE bool note_outcome(struct decision *decision, const struct hg_rule *rule, __u32 position,
			    enum outcome outcome, struct hg_counters *counters)
{
	struct hg_rule_counters *of_rule = counters_of(counters, rule);
	bool is_final;

	if (outcome == LIMITED) {
		of_rule->limited++;
		is_final = rule->verdict != HG_PASS;
	} else if (outcome == SPARED) {
		of_rule->spared++;
		is_final = false;
	} else {
		of_rule->admitted++;
		is_final = rule->flags & HG_RULE_ALWAYS;
	}
	if (is_final)
		*decision = (struct decision){ rule->verdict, HG_REASON_RULE + position };
	else if (outcome == LIMITED && decision->reason < HG_REASON_RULE)
		decision->reason = HG_REASON_RULE + position;
	else if (outcome == UNTRACKED && decision->reason < HG_REASON_RULE)
		decision->reason = HG_REASON_TABLE_FULL;
	return is_final;
}

HG_INLINE struct hg_count *counter_for(struct decision decision, const struct hg_policy *policy,
				       struct hg_counters *counters)
{
	__u64 reason = opaque(decision.reason);
	struct hg_count *by_verdict =
		reason < HG_REASON_RULE ?
			counters->reasons[reason] :
			counters_of(counters, rule_at(policy, reason - HG_REASON_RULE))->decided;

	return &by_verdict[opaque(decision.verdict) & (HG_MAX_VERDICTS - 1)];
}
