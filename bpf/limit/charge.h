/* SPDX-License-Identifier: MIT */
/* What every limiter starts from: the current rule, and the packet's source and cost under it. */
#pragma once

#include "lib/clock.h"
#include "lib/packet.h"
#include "limit/tier_choice.h"

/* Loops of this length are unrolled: clang enters them in the middle, which Linux 6.1 refuses. */
#define SWAP_TRIES 4

enum outcome {
	ADMITTED,
	LIMITED,
	UNTRACKED, /* There was no room for the source's bucket, so the packet passes. */
	SPARED,
	BANNED, /* by this rule, from this rule's traffic */

	/* This occurs only within a sliding log's charge. */
	LOGGED, /* The packet is admitted, and summarize_admission() must follow. */

	/* These occur only within a token bucket's charge, and say what to try next. */
	TRY_LRU,    /* The source may have an LRU bucket. */
	PROMOTE,    /* It must get one. */
	NOT_IN_LRU, /* It has none. */
	RACED,	    /* Another CPU changed its TAT first. */
};

/*
 * One packet's charge under one rule, as the limiters take it. It names the rule by index, because
 * a pointer in a struct is lost to a function that is verified alone.
 */
struct charge_args {
	union hg_address source; /* cut to the rule's `per`, and joined with its `per.with` */
	__u64 hash;		 /* of the source and the tier's bucket id */
	__u64 cost;		 /* in units of virtual time */
	__u64 tick, now_ns; /* 0 until read_clocks(), and then kept for the packet's later rules */
	__u32 tokens;	    /* 1, or the packet's bytes */
	__u8 policy, position, tier;
	__u8 address_kind;
	__u8 may_ban;	   /* A refusal counts towards the rule's `ban`. */
	__u8 may_overdraw; /* It is the rest of a datagram that was admitted. */
	/* What `per.with` XORed into @source. A whole word would not fit the stack. */
	__u16 joined_high;
	__u32 joined_low;
};

HG_INLINE __u32 tokens_under(const struct hg_rule *rule, const struct hg_headers *headers)
{
	if (likely(!(rule->flags & HG_RULE_BYTES)))
		return 1;
	return rule->flags & HG_RULE_BY_FIRST_FRAGMENT ? headers->datagram_bytes : headers->bytes;
}

/* An aggregate that is larger than the whole bucket only empties it, or it could never pass. */
HG_INLINE __u64 cost_under(const struct hg_rule *rule, const struct hg_tier *tier, __u64 tokens)
{
	__u64 cost = tokens << (rule->token_shift & 63);

	return cost < tier->capacity ? cost : tier->capacity;
}

/* No datagram takes more fragments on a path with the least MTU of IPv6. */
#define MAX_FRAGMENTS 64
#define MAX_DATAGRAM_BYTES 65535

/* Returns by how many tokens the packet may exceed the limit. The source repays them as usual. */
HG_INLINE __u64 overdraft_of(const struct charge_args *args, const struct hg_rule *rule)
{
	if (likely(!args->may_overdraw))
		return 0;
	return rule->flags & HG_RULE_BYTES ? MAX_DATAGRAM_BYTES : MAX_FRAGMENTS;
}

HG_INLINE union hg_address source_under(const struct hg_rule *rule,
					const struct hg_headers *headers)
{
	return hg_bucket_source(rule, bounded(headers->address_kind, HG_ADDRESS_KINDS),
				&headers->source);
}

/* Fills in as much of @args as the drop cache and a batch need. */
HG_INLINE void set_source(struct charge_args *args, const struct hg_headers *headers,
			  const struct hg_rule *rule, __u32 position, __u32 tier_index,
			  __u64 joined)
{
	const struct hg_tier *tier = tier_index ? tier_at(rule, tier_index) : rule->tiers;

	args->position = position;
	args->tier = tier_index;
	args->source = source_under(rule, headers);
	args->source.halves[1] ^= joined;
	args->hash = hg_source_hash(&globals.seed, tier->bucket_id,
				    hg_bucket_family(rule, headers->family), &args->source);
	args->address_kind = headers->address_kind;
	args->tokens = tokens_under(rule, headers);
}

/* Fills in the rest, after set_source(). */
HG_INLINE void set_cost(struct charge_args *args, const struct hg_rule *rule,
			const struct hg_tier *tier)
{
	args->cost = cost_under(rule, tier, args->tokens);
	args->may_ban = true;
}

/* Fills in all of @args but the time and the policy, which are the same for a packet's rules. */
HG_INLINE void set_current_rule(struct charge_args *args, const struct hg_headers *headers,
				const struct hg_rule *rule, __u32 position, __u32 tier_index)
{
	const __u64 joined =
		unlikely(rule->flags & HG_RULE_JOINED) ? hg_joined_fields(rule, headers) : 0;

	args->joined_high = joined >> 32;
	args->joined_low = joined;
	set_source(args, headers, rule, position, tier_index, joined);
	set_cost(args, rule, tier_at(rule, tier_index));
}

HG_INLINE union hg_address unjoined_source(const struct charge_args *args)
{
	const __u64 joined = (__u64)args->joined_high << 32 | args->joined_low;

	return (union hg_address){ .halves = { args->source.halves[0],
					       args->source.halves[1] ^ joined } };
}

HG_INLINE const struct hg_rule *current_rule(const struct charge_args *args)
{
	return rule_at(policy_at(args->policy), args->position);
}

/* The same charge within one function, where pointers and registers serve. */
struct charge {
	const struct hg_rule *rule;
	const struct hg_tier *tier;
	struct hg_table_counters *counters;
	__u64 hash;
	__u64 now_ns;
	__u64 cost;
};

/*
 * Reads the clocks, unless an earlier rule has. The tick is read first, so that it began no later
 * than @now_ns; and @now_ns is never before the policy took effect.
 */
HG_INLINE void read_clocks(struct charge_args *args)
{
	if (!args->now_ns) {
		args->tick = kernel_tick();
		args->now_ns = precise_time_ns();
	}
}

HG_INLINE struct charge begin_charge(struct charge_args *args, struct hg_counters *counters)
{
	read_clocks(args);

	const struct hg_rule *rule = current_rule(args);

	return (struct charge){
		.rule = rule,
		.tier = tier_at(rule, args->tier),
		.counters = &counters->tables,
		.hash = args->hash,
		.now_ns = args->now_ns,
		.cost = args->cost,
	};
}

HG_INLINE __u32 bucket_family(const struct charge_args *args, const struct hg_rule *rule)
{
	return hg_bucket_family(rule, family_of(args->address_kind));
}

HG_INLINE struct hg_source_key key_of(const struct charge_args *args, const struct charge *charge)
{
	return hg_source_key(charge->tier, bucket_family(args, charge->rule), &args->source);
}
