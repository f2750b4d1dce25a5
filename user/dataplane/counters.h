/* SPDX-License-Identifier: MIT */
/* Reads the XDP program's counters, and names the verdicts and reasons that they count. */
#pragma once

#include "dataplane/dataplane.h"

extern const char *const verdict_names[HG_VERDICT_COUNT];

/* Returns the name of a fixed reason, or of the rule that @reason stands for. */
const char *reason_name(const struct hg_policy *policy, uint32_t reason);

/* Returns NULL if no rule of @policy has that id. */
const struct hg_rule *rule_with_id(const struct hg_policy *policy, unsigned int id);

/* Adds up the counters of all CPUs. */
void counters_read(const struct dataplane *dataplane, struct hg_counters *out);

/* Returns the counts of one reason under @policy, indexed by verdict. */
const struct hg_count *counters_of_reason(const struct hg_counters *counters,
					  const struct hg_policy *policy, uint32_t reason);

/* Returns the total of one verdict over all reasons, including the rules that were removed. */
struct hg_count counters_of_verdict(const struct hg_counters *counters,
				    const struct hg_policy *policy, enum hg_verdict verdict);

/* Returns the LRU buckets in use. Nothing deletes one, so a full table stays full. */
uint64_t counters_buckets_used(const struct dataplane *dataplane,
			       const struct hg_counters *counters, enum hg_family family);

/* Frees the ids of removed rules for reuse. Their packets stay in the totals. */
void counters_retire(struct dataplane *dataplane);
