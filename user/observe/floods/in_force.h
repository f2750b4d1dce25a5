/* SPDX-License-Identifier: MIT */
/*
 * What the rules in force mean for advice: which floods they hold already, and whom they exempt.
 * @policy is @config compiled.
 */
#pragma once

#include "observe/floods/diagnosis.h"

/* Gives the samples that passed a shared budget their treatment. */
void note_shared_budgets(struct traffic *now, const struct config *config,
			 const struct hg_policy *policy);

/*
 * Names the rules that refuse, and exempts from each new rule the addresses that the service's
 * rules favour by an override or a `not`.
 */
void respect_rules_in_force(struct diagnosis *diagnosis, const struct config *config,
			    const struct hg_policy *policy);
