/* SPDX-License-Identifier: MIT */
/* Charges one packet under a window or a sliding log: in the first-level cache, or else the LRU. */
#pragma once

#include "limit/auto_ban.h"
#include "limit/log_ring.h"
#include "limit/lru.h"

/* These algorithms count whole tokens, and not virtual time. */
HG_INLINE struct charge begin_windowed(struct charge_args *args, struct hg_counters *counters)
{
	struct charge charge = begin_charge(args, counters);

	charge.cost >>= charge.rule->token_shift & 63;
	return charge;
}

VERIFIED_ALONE int charge_window(struct charge_args *args, struct hg_counters *counters)
{
	if (!args || !counters)
		return UNTRACKED;

	const struct charge charge = begin_windowed(args, counters);
	const struct hg_source_key key = key_of(args, &charge);
	struct hg_bucket *bucket = find_bucket(&key);
	const struct hg_rule *rule = charge.rule;
	struct hg_window window =
		hg_window_at(charge.tier, rule->token_shift, rule->flags & HG_RULE_SLIDING_WINDOW,
			     charge.now_ns + globals.unix_offset_ns);

	if (!bucket) {
		struct hg_cache_set *set = set_of(charge.hash);
		struct hg_window_use use = {};

		if (set && !(rule->flags & HG_RULE_PER_ALL) &&
		    admit_window_in_cache(set, &charge, &window, &use))
			return ADMITTED;

		bucket = insert_bucket(&key, fresh_window(&window, use), charge.counters);
		if (!bucket)
			return UNTRACKED;
	}

	renew_era(bucket, &window);
	window.limit += overdraft_tokens(args, current_rule(args));

	enum outcome outcome = charge_window_in_lru(bucket, &window, charge.cost);

	if (outcome == LIMITED)
		count_towards_ban(args, current_rule(args), &bucket->limited);
	return outcome;
}

VERIFIED_ALONE int charge_log(struct charge_args *args, struct hg_counters *counters)
{
	void *logs = bpf_map_lookup_elem(&log_table, &(__u32){ 0 });

	if (!args || !counters || !logs)
		return UNTRACKED;

	const struct charge charge = begin_windowed(args, counters);
	const struct hg_source_key key = key_of(args, &charge);
	struct hg_cache_set *set = set_of(charge.hash);

	if (!set)
		return UNTRACKED;

	const struct hg_rule *rule = charge.rule;
	struct hg_log *log = bpf_map_lookup_elem(logs, &key);

	if (!log) {
		struct hg_log_summary summary = {};

		if (!(rule->flags & HG_RULE_PER_ALL) && admit_log_in_cache(set, &charge, &summary))
			return ADMITTED;
		log = begin_log(logs, &key, &summary);
		if (!log) {
			charge.counters->insert_failures[key.family & 1]++;
			return UNTRACKED;
		}
	}

	enum outcome outcome =
		charge_log_in_lru(log, charge.tier->capacity >> (rule->token_shift & 63),
				  charge.now_ns, charge.tier->window_ns);

	if (outcome == LIMITED)
		count_towards_ban(args, rule, &log->limited);
	return outcome == ADMITTED && !(rule->flags & HG_RULE_PER_ALL) ? LOGGED : outcome;
}
