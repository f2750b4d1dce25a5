/* SPDX-License-Identifier: MIT */
/* Finds out whether an earlier rule takes every packet that a later one matches. */
#pragma once

#include "dataplane/publish.h"

/*
 * Returns the rules of @policy that fit every packet which fits the rule at @position, as a mask.
 * @policy must be compiled from @ruleset. This ignores `from`, `payload` and `not`.
 */
uint64_t reach_wider_rules(const struct hg_policy *policy, const struct ruleset *ruleset,
			   size_t position);
