// SPDX-License-Identifier: MIT
#include "observe/explain/reach.h"

#include <sys/param.h>

#include "base/memory.h"

/*
 * Returns the rules that accept every value that the rule of @bit accepts. XDP's @table is filled
 * only if some rules @need it.
 */
static uint64_t wider_in(const __u64 *table, size_t count, uint64_t need, uint64_t bit)
{
	uint64_t wider = UINT64_MAX;

	for (size_t value = 0; need && value < count; value++)
		if (table[value] & bit)
			wider &= table[value];
	return wider;
}

#define WIDER_IN(table, need) wider_in(matcher->table, ARRAY_SIZE(matcher->table), need, bit)

uint64_t reach_wider_rules(const struct hg_policy *policy, const struct ruleset *ruleset,
			   size_t position)
{
	const struct hg_matcher *matcher = &policy->matchers[HG_MUST_FIT];
	const uint64_t bit = 1ULL << position;
	const size_t classes = MAX(ruleset->tables[HG_TABLE_DESTINATIONS].class_count, 1);
	uint64_t wider = WIDER_IN(by_traits, UINT64_MAX);

	for (size_t family = 0; family < HG_FAMILIES; family++)
		wider &= WIDER_IN(by_protocol[family], UINT64_MAX) &
			 WIDER_IN(by_icmp_type[family], matcher->need.icmp_type);
	return wider & WIDER_IN(by_port, matcher->need.port) &
	       WIDER_IN(by_source_port, matcher->need.source_port) &
	       WIDER_IN(by_length, matcher->need.length) & WIDER_IN(by_ttl, matcher->need.ttl) &
	       WIDER_IN(by_tcp_flags, matcher->need.tcp_flags) &
	       WIDER_IN(by_interface, matcher->need.interface) &
	       wider_in(matcher->by_destination_class, classes, matcher->need.destination, bit);
}
