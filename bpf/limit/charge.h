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

	NOT_PLAIN, /* Nothing is decided, and charge_any_rule() must follow. */

	/* This occurs only within a sliding log's charge. */
	LOGGED, /* The packet is admitted, and summarize_admission() must follow. */

	/* These occur only within a token bucket's charge, and say what to try next. */
	TRY_LRU,    /* The source may have an LRU bucket. */
	PROMOTE,    /* It must get one. */
	NOT_IN_LRU, /* It has none. */
	RACED,	    /* Another CPU changed its TAT first. */
};

HG_INLINE __u32 tokens_under(const struct hg_rule *rule, const struct hg_headers *headers)
{
	if (likely(!(rule->flags & HG_RULE_BYTES)))
		return 1;
	return rule->flags & HG_RULE_BY_FIRST_FRAGMENT ? opaque(headers->datagram_bytes) :
							 opaque(headers->bytes);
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

/* A retransmission may borrow this part of the burst, and at least its own token. */
#define RETRY_LOAN_DIVISOR 16

/* Returns by how many tokens the rest of a datagram may exceed the limit. */
HG_INLINE __u64 overdraft_tokens(const struct charge_args *args, const struct hg_rule *rule)
{
	if (likely(!args->overdraft))
		return 0;
	return rule->flags & HG_RULE_BYTES ? MAX_DATAGRAM_BYTES : MAX_FRAGMENTS;
}

/* Returns by how many units of virtual time the packet may exceed a bucket's capacity. */
HG_INLINE __u64 overdraft_units(const struct charge_args *args, const struct hg_rule *rule,
				const struct hg_tier *tier)
{
	if (likely(args->overdraft <= OVERDRAFT_OF_DATAGRAM))
		return overdraft_tokens(args, rule) << (rule->token_shift & 63);

	const __u64 for_retry = hg_max(tier->capacity / RETRY_LOAN_DIVISOR, args->cost);

	return (args->overdraft & OVERDRAFT_OF_RETRY ? for_retry : 0) +
	       (args->overdraft & OVERDRAFT_OF_CROWD ? tier->capacity : 0);
}

HG_INLINE union hg_address source_under(const struct hg_rule *rule,
					const struct hg_headers *headers)
{
	return hg_bucket_source(rule, bounded(headers->address_kind, HG_ADDRESS_KINDS),
				&headers->source);
}

HG_INLINE __u64 joined_under(const struct hg_rule *rule, const struct hg_headers *headers)
{
	return unlikely(rule->flags & HG_RULE_JOINED) ? hg_joined_fields(rule, headers) : 0;
}

/* Fills in as much of @args as the drop cache and a batch need. */
HG_INLINE void set_source(struct charge_args *args, const struct packet *packet,
			  const struct hg_rule *rule, __u32 position, __u32 tier_index)
{
	const struct hg_tier *tier = tier_index ? tier_at(rule, tier_index) : rule->tiers;
	const struct hg_headers *headers = &packet->headers;
	const __u64 joined = joined_under(rule, headers);
	union hg_address source = source_under(rule, headers);

	source.halves[1] ^= joined;
	args->hash = hg_source_hash(&globals.seed, tier->bucket_id,
				    hg_bucket_family(rule, headers->family), &source);
	args->source = source;
	args->joined = joined;
	args->policy = packet->policy;
	args->position = position;
	args->tier = tier_index;
	args->address_kind = headers->address_kind;
	args->overdraft = packet->follows_first * OVERDRAFT_OF_DATAGRAM;
	args->tokens = tokens_under(rule, headers);
}

/* Fills in the rest, after set_source(). */
HG_INLINE void set_cost(struct charge_args *args, const struct hg_rule *rule,
			const struct hg_tier *tier)
{
	args->cost = cost_under(rule, tier, args->tokens);
	args->may_ban = true;
}

HG_INLINE union hg_address unjoined_source(const struct charge_args *args)
{
	return (union hg_address){ .halves = { args->source.halves[0],
					       args->source.halves[1] ^ args->joined } };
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
