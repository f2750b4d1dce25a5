/* SPDX-License-Identifier: MIT */
/*
 * Converts a rule's limits to tiers. Tier 0 is the rule's own limit, and each override has another.
 * A tier has a virtual time, which advances by the tokens that its rate refills, and a bucket is a
 * TAT on that time (see limit/token_bucket.h). A change of limit alters only how fast the virtual
 * time runs, so no bucket is rewritten and what was spent stays spent.
 */
#pragma once

#include "config/config.h"
#include "layout.h"

/*
 * Returns log2 of one token in units of virtual time. Only an enormous burst makes it smaller than
 * the usual value for the rule's unit.
 */
uint8_t tiers_token_shift(const struct rule *rule);

/*
 * Gives @compiled new tiers with a new bucket id, so that every source starts with a full bucket.
 */
void tiers_reset(const struct rule *rule, struct hg_rule *compiled, uint64_t now_ns,
		 __u32 *next_bucket_id);

/*
 * Updates @compiled's tiers to @rule's limits. Each virtual time continues from its value at
 * @now_ns. @tier_of_override receives each override's tier. Returns whether some override's sources
 * lost their counts, because their window has another length now.
 */
bool tiers_update(const struct rule *rule, struct hg_rule *compiled, uint64_t now_ns,
		  __u32 *next_bucket_id, uint8_t tier_of_override[HG_MAX_OVERRIDES]);
