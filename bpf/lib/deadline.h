/* SPDX-License-Identifier: MIT */
/*
 * The daemon ends a `--for` and a `--revert-after` shortly before these deadlines. If it is dead,
 * they keep a lockout from lasting. The clock is read only if a deadline is set.
 */
#pragma once

#include "lib/clock.h"

HG_INLINE bool has_passed(__u64 deadline_ns)
{
	return unlikely(deadline_ns) && deadline_ns <= precise_time_ns();
}

HG_INLINE bool rule_has_lapsed(const struct hg_policy *policy, const struct hg_rule *rule,
			       __u32 position)
{
	return unlikely(policy->timed_rules >> position & 1) &&
	       (has_passed(rule->ends_ns) || has_passed(policy->reverts_ns));
}
