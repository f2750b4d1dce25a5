/* SPDX-License-Identifier: MIT */
/*
 * Checks a packet of a `scope: fleet` rule against its source's quota, before the host's own limit,
 * and counts what both have admitted. include/abi/quota.h describes the quota entry.
 */
#pragma once

#include "limit/auto_ban.h"
#include "limit/cache.h"
#include "limit/first_seen.h"
#include "limit/fleet_credit.h"

/*
 * Tells the daemon of a source that it must start to track. Returns false if the ring is full,
 * which is tested before the reservation, because CPUs would contend for the ring's lock.
 */
HG_INLINE bool send_new_source(struct hg_quota_entry *quota_entry, const struct hg_quota_key *key,
			       __u64 tokens, __u64 burst, __u64 now_ns)
{
	const struct hg_sync_validity *validity = &globals.fleet.validity;
	__u64 before = READ_ONCE(quota_entry->tracked_since_ns);
	struct hg_new_source *new_source;
	__u64 used;

	if (!hg_needs_tracking(quota_entry, validity, tokens, burst, now_ns, &used))
		return true;
	if (bpf_ringbuf_query(&new_sources, BPF_RB_AVAIL_DATA) > HG_NEW_SOURCE_RING_BYTES - 4096)
		return false;
	new_source = bpf_ringbuf_reserve(&new_sources, sizeof(*new_source), 0);
	if (!new_source)
		return false;
	*new_source = (struct hg_new_source){ *key, now_ns, used };
	if (__sync_val_compare_and_swap(&quota_entry->tracked_since_ns, before, now_ns) == before)
		bpf_ringbuf_submit(new_source, 0);
	else
		bpf_ringbuf_discard(new_source, 0);
	return true;
}

/*
 * Applies `on_outage: share`, a bucket with this host's share of the rate and the burst. A TAT from
 * another tier's virtual time counts as a full bucket. A CPU that loses the compare-and-swap
 * refuses its packet, because the winner's was admitted just now.
 */
HG_INLINE bool share_admits(struct hg_quota_entry *quota_entry, const struct hg_tier *tier,
			    __u64 cost, __u64 now_ns)
{
	__u64 virtual_time = share_virtual_time(tier, now_ns - tier->since_ns);
	__u64 room = tier->capacity / globals.fleet.validity.hosts;
	__u64 tat = READ_ONCE(quota_entry->share_tat);
	__u64 debt = hg_tat_is_on(tier, tat) ? hg_debt(tat, virtual_time) : 0;

	if (debt > 2 * tier->capacity)
		debt = 0;
	return debt < room &&
	       __sync_val_compare_and_swap(&quota_entry->share_tat, tat,
					   hg_tat(tier, virtual_time, debt + cost)) == tat;
}

/* Reading first keeps the cache line shared among the CPUs that refuse a flood. */
HG_INLINE void set_throttled(struct hg_quota_entry *quota_entry)
{
	if (!quota_entry->throttled)
		quota_entry->throttled = true;
}

HG_INLINE struct hg_quota_key quota_key(const struct charge_args *args, const struct hg_rule *rule,
					const struct hg_tier *tier)
{
	return (struct hg_quota_key){
		.bucket_id = tier->bucket_id,
		.rule_id = rule->id,
		.family = bucket_family(args, rule),
		.source = args->source,
	};
}

enum fleet_verdict {
	FLEET_VERDICT_FREE,	/* Admit the packet, and skip the host's own limit. */
	FLEET_VERDICT_REFUSED,	/* Limit it, and skip the host's own limit. */
	FLEET_VERDICT_OUTAGE,	/* The host's own limit decides, but must not ban. */
	FLEET_VERDICT_LOCAL,	/* The host's own limit decides. */
	FLEET_VERDICT_IN_QUOTA, /* The host's own limit decides, and charge_quota() must follow. */
};

/* Returns an enum fleet_verdict. */
VERIFIED_ALONE int check_quota(struct charge_args *args, struct hg_counters *counters)
{
	static const struct hg_quota_entry unused_quota_entry;

	if (!args || !counters)
		return FLEET_VERDICT_FREE;

	const struct charge charge = begin_charge(args, counters);
	const struct hg_rule *rule = charge.rule;
	const struct hg_tier *tier = charge.tier;
	const struct hg_quota_key key = quota_key(args, rule, tier);
	const __u64 now_ns = charge.now_ns;
	const enum hg_fleet_state state = hg_source_state(&globals.fleet, &key.source, now_ns);
	const bool outage = state == HG_FLEET_OUTAGE;
	const enum fleet_verdict without_quota =
		outage ? FLEET_VERDICT_OUTAGE : FLEET_VERDICT_LOCAL;

	if (outage && rule->on_outage == HG_OUTAGE_OPEN)
		return FLEET_VERDICT_FREE;
	if (outage && rule->on_outage == HG_OUTAGE_CLOSED)
		return FLEET_VERDICT_REFUSED;
	if (outage ? rule->on_outage == HG_OUTAGE_LOCAL : state == HG_FLEET_LOCAL)
		return without_quota;

	fetch_set(args->hash);
	fetch_first_seen(args->hash);

	struct hg_quota_entry *quota_entry = bpf_map_lookup_elem(&quotas, &key);
	const __u64 first_tokens = quota_entry ? 0 : check_first_seen(args, tier);

	if (first_tokens) {
		bpf_map_update_elem(&quotas, &key, &unused_quota_entry, BPF_NOEXIST);
		quota_entry = bpf_map_lookup_elem(&quotas, &key);
	}
	if (!quota_entry)
		return without_quota;
	if (outage)
		return share_admits(quota_entry, tier, args->cost, now_ns) ? FLEET_VERDICT_OUTAGE :
									     FLEET_VERDICT_REFUSED;

	if (quota_entry->tier != (tier->clock_id & HG_TAT_TIER))
		quota_entry->tier = tier->clock_id & HG_TAT_TIER;
	if (!send_new_source(quota_entry, &key, args->tokens,
			     tier->capacity >> (rule->token_shift & 63), now_ns))
		counters->tables.untracked_packets++;
	if (first_tokens)
		__sync_fetch_and_add(&quota_entry->used, first_tokens);
	if (hg_quota_admits(quota_entry, now_ns) || args->overdraft)
		return FLEET_VERDICT_IN_QUOTA;
	set_throttled(quota_entry);
	count_towards_ban(args, rule, &quota_entry->limited);
	return FLEET_VERDICT_REFUSED;
}

/*
 * Counts the @outcome of the host's own limit in the quota entry. The entry is looked up again,
 * because one function around both checks would not fit the stack.
 */
VERIFIED_ALONE int charge_quota(const struct charge_args *args, __u32 outcome)
{
	if (!args)
		return 0;

	const struct hg_rule *rule = current_rule(args);
	const struct hg_quota_key key = quota_key(args, rule, tier_at(rule, args->tier));
	struct hg_quota_entry *quota_entry = bpf_map_lookup_elem(&quotas, &key);

	if (quota_entry && outcome == LIMITED)
		set_throttled(quota_entry);
	else if (quota_entry)
		__sync_fetch_and_add(&quota_entry->used, args->tokens);
	return 0;
}
