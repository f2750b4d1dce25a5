/* SPDX-License-Identifier: MIT */
/*
 * Compiles a config into the policy and the prefix tables that the XDP program reads. It fills
 * memory only; user/dataplane loads the results. The steps are, in order:
 *
 *   compile_table()    matches.c  each table from address to class
 *   compile_matches()  matches.c  for each value of a header field, the mask of rules that match
 *   compile_rules()    rules.c    what each rule does; tiers.c converts its limits
 */
#pragma once

#include "config/config.h"
#include "config/prefix/table_build.h"
#include "layout.h"

/* Builds one prefix table. This is the only step that can be slow, or fail. */
int compile_table(const struct config *config, enum hg_prefix_table which, struct prefix_table *out,
		  struct error *err);

/* Returns whether both configs build that table from the same lists, so that it can be reused. */
bool compile_table_is_shared(const struct config *a, const struct config *b,
			     enum hg_prefix_table which);

/* Fills in the parts of @policy that say which rules match which packets. */
void compile_matches(const struct config *config,
		     const struct prefix_table tables[HG_PREFIX_TABLES], struct hg_policy *policy);

/* Fills @filter with the sources of the lists, unless they are too many for it to be of use. */
void compile_presence(const struct config *config, struct hg_presence_filter *filter);

/* Compiles @match, less its `not`, interfaces and addresses, as the only rule of @matcher. */
void compile_lone_match(const struct match *match, struct hg_matcher *matcher);

/* When XDP stops applying a rule, by position, and when it stops refusing at all. 0 is never. */
struct deadlines {
	uint64_t rule_ns[HG_MAX_RULES], revert_ns;
};

struct succession {
	/* the policy being replaced; all zeros if there is none */
	const struct hg_policy *previous;
	uint64_t now_ns;
	uint32_t online_cpus;
	bool observe;
	struct deadlines deadlines;
};

/*
 * Fills in what each rule does. A rule keeps the counters, buckets and virtual time of the previous
 * policy's rule of the same name. Returns a mask, by position, of the rules that lost some or all
 * of their buckets.
 */
uint64_t compile_rules(const struct config *config, const struct prefix_table *sources,
		       const struct succession *succession, struct hg_policy *policy);

/* In the table of sources, each rule has a layer for each enum hg_sense, and one for overrides. */
#define SOURCE_LAYERS_PER_RULE (HG_SENSES + 1)

/*
 * Returns 1 + the index of the override that applies to the source class @id in the rule at
 * @position, or 0 if none does.
 */
static inline uint8_t compile_override_of_class(const struct prefix_table *sources, size_t id,
						size_t position)
{
	return id ? sources->labels[id * sources->layer_count + position * SOURCE_LAYERS_PER_RULE +
				    HG_SENSES] :
		    0;
}

/* Returns what XDP does with a packet that is over the limit of @rule, or that it always takes. */
enum hg_verdict compile_verdict(const struct config *config, const struct rule *rule);

/* Returns the masks that reduce an address to the source that @rule counts. */
struct hg_per compile_per(const struct rule *rule);

/* Returns the size of the first-level cache: two ways for each exact bucket of a family. */
static inline uint32_t cache_sets_for(uint32_t sources)
{
	return sources * 2 / HG_CACHE_WAYS;
}
