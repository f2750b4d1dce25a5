/* SPDX-License-Identifier: MIT */
/* A rule's `ban`: counts a source's refusals, and bans it from XDP when there are enough. */
#pragma once

#include "lib/scratch.h"
#include "limit/charge.h"
#include "match/ban_trust.h"

/* A ban that lasts for ever would overflow the sum. */
HG_INLINE __u64 end_of_ban(__u64 now_ns, __u64 for_ns)
{
	return hg_max(now_ns + for_ns, for_ns);
}

HG_INLINE void write_ban_key(struct hg_ban_trust_key *key, const struct charge_args *args)
{
	const union hg_address source = unjoined_source(args);

	*key = auto_ban_key(&source, args->address_kind, &current_rule(args)->per);
	in_memory(key);
}

VERIFIED_ALONE int is_guarded(const struct charge_args *args, struct hg_counters *counters)
{
	struct scratch *scratch = this_scratch();

	if (!args || !counters || !scratch)
		return true;
	write_ban_key(&scratch->new_ban.key, args);
	if (!bpf_map_lookup_elem(&guarded_prefixes, &scratch->new_ban.key))
		return false;
	counters->tables.auto_bans_guarded++;
	return true;
}

/*
 * Returns whether trust covers all that the ban would. Such a ban would do nothing here, but it
 * would be shared with the fleet, and outlast the trust. Call this after is_guarded().
 */
VERIFIED_ALONE int is_all_trusted(void)
{
	struct scratch *scratch = this_scratch();

	if (!scratch)
		return false;

	const struct hg_ban_trust_entry *trust =
		bpf_map_lookup_elem(&trusted_trie, &scratch->new_ban.key);

	return (trust && trust->expires_ns > precise_time_ns()) ||
	       is_in_hash(HG_TRUSTED, &scratch->new_ban.key, false);
}

/*
 * Returns the length of the source's next ban, and leaves its offence in scratch. Two CPUs may ban
 * at once, so a ban that is still running is not doubled.
 */
VERIFIED_ALONE __u64 next_ban_ns(const struct charge_args *args)
{
	struct scratch *scratch = this_scratch();
	void *offences = table_in(&offence_table);

	if (!args || !scratch)
		return 0;

	const union hg_address source = unjoined_source(args);
	struct hg_source_key *key = &scratch->new_ban.offender;
	struct hg_offence *next = &scratch->new_ban.offence;

	*key = hg_source_key(current_rule(args)->tiers, family_of(args->address_kind), &source);
	in_memory(key);

	const struct hg_offence *last = offences ? bpf_map_lookup_elem(offences, key) : NULL;
	const __u64 up_to_ns =
		policy_at(args->policy)->ban_up_to_ns[opaque(args->position) & (HG_MAX_RULES - 1)];

	next->for_ns = 0;
	if (!offences || !up_to_ns)
		return current_rule(args)->ban_for_ns;
	if (last && args->now_ns < last->until_ns)
		next->for_ns = last->for_ns;
	else if (last && args->now_ns - last->until_ns < up_to_ns)
		next->for_ns = last->for_ns < up_to_ns / 2 ? 2 * last->for_ns : up_to_ns;
	next->for_ns = hg_max(next->for_ns, current_rule(args)->ban_for_ns);
	next->until_ns = end_of_ban(args->now_ns, next->for_ns);
	return next->for_ns;
}

/* Only a ban that was made counts for `up_to`, so a full table lengthens nobody's next one. */
HG_INLINE void record_offence(struct scratch *scratch, struct hg_counters *counters)
{
	void *offences = table_in(&offence_table);

	if (!offences || !scratch->new_ban.offence.for_ns)
		return;
	if (!bpf_map_lookup_elem(offences, &scratch->new_ban.offender))
		counters->tables.optional_inserts[HG_OPTIONAL_OFFENCES]++;
	bpf_map_update_elem(offences, &scratch->new_ban.offender, &scratch->new_ban.offence,
			    BPF_ANY);
}

VERIFIED_ALONE int ban_source(const struct charge_args *args, struct hg_counters *counters,
			      __u64 for_ns)
{
	struct scratch *scratch = this_scratch();

	if (!args || !counters || !scratch)
		return 0;

	struct hg_ban_trust_key *key = &scratch->new_ban.key;
	struct hg_ban_trust_entry *entry = &scratch->new_ban.entry;

	write_ban_key(key, args);

	const struct hg_rule *rule = current_rule(args);

	entry->expires_ns = end_of_ban(args->now_ns, for_ns);
	if (rule->ends_ns && rule->ends_ns < entry->expires_ns)
		entry->expires_ns = rule->ends_ns;
	entry->bits = key->bits;
	entry->rule_id = rule->id;
	entry->flags = rule->flags & HG_RULE_OWN_BANS ? HG_AUTO_BAN_BLOCKS_RULE : 0;
	entry->automatic.since_ns = args->now_ns;
	__builtin_memcpy(entry->automatic.rule_name_start, __builtin_assume_aligned(rule->name, 8),
			 sizeof(entry->automatic.rule_name_start));
	if (entry->flags)
		key->family |= HG_BAN_OF_RULE(rule->id);

	void *bans = bpf_map_lookup_elem(&ban_trust_tables, &(__u32){ HG_AUTO_BANNED });

	if (!bans || bpf_map_update_elem(bans, key, entry, BPF_ANY)) {
		counters->tables.auto_ban_failures++;
		return 0;
	}
	announce_ban(key);
	counters->tables.auto_bans++;
	counters_of(counters, rule)->bans++;
	record_offence(scratch, counters);
	return 0;
}

/* Call this for a refusal. @limited is the source's count of them. */
HG_INLINE void count_towards_ban(struct charge_args *args, const struct hg_rule *rule,
				 __u32 *limited)
{
	if (unlikely(rule->ban_after) && args->may_ban &&
	    __sync_fetch_and_add(limited, 1) + 1 >= rule->ban_after) {
		*limited = 0;
		args->must_ban = true;
	}
}

/* Call this after a charge has returned, since the stack has no room for both. */
HG_INLINE void ban_if_due(struct charge_args *args, struct hg_counters *counters)
{
	if (likely(!args->must_ban))
		return;
	args->must_ban = false;
	if (!is_guarded(args, counters) && !is_all_trusted())
		ban_source(args, counters, next_ban_ns(args));
}
