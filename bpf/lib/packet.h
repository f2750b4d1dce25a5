/* SPDX-License-Identifier: MIT */
/* What the steps know about one packet. Its headers are parsed once. */
#pragma once

#include "lib/frame.h"

#define AF_INET 2
#define AF_INET6 10

/* What shows that a packet is no blind forgery. */
enum proof {
	PROOF_UNASKED,
	PROOF_NONE,
	PROOF_OF_REQUEST,   /* This side asked for it, or goes on with it, so it is established. */
	PROOF_OF_HANDSHAKE, /* Its sender has shown that it receives, so it is returning too. */
};

/* Whether the packet's source is returning. */
enum standing {
	STANDING_UNASKED,
	STANDING_STRANGER,
	STANDING_RETURNING,
	STANDING_RENEWED, /* It has had a connection within this second. */
};

/* Is set in a source's class if its IPv4 client has a class too. */
#define ALSO_TRANSLATED 0x8000

/* The results of costly lookups, kept for the packet's later rules. Each is 0 until it is asked. */
struct packet_cache {
	__u16 source_class; /* in the table of `from` lists; matching_rules() sets it */
	__u8 trust;	    /* enum hg_cover */
	__u8 proof;	    /* enum proof */
	__u8 sighting;	    /* enum sighting */
	__u8 standing;	    /* enum standing */
	__u8 took_token;    /* of `protect`, so its later fragments must pay too */
};

struct packet {
	struct hg_headers headers;
	struct packet_cache cache;
	__u8 policy; /* The active index is read once, so that the packet meets one set of rules. */
	__u8 follows_first;  /* It is a later fragment, and the first one has passed. */
	__u8 counts_as_seen; /* A rule spares the seen at its protocol and port. */
	__u8 waits_under;    /* 1 + the position of the last rule whose batch holds its charge */
	__u8 is_surveyed;    /* survey() has filled in the rest. */
	__u16 spared_by,
		not_spared_by; /* HG_RULE_SPARE_* bits; one that is in neither is unasked */
	__u64 flow, visit, source_digest; /* its keys among connections, visits and the returning */
};

struct decision {
	__u32 verdict; /* enum hg_verdict */
	__u32 reason;  /* enum hg_reason */
};

/* Why a packet may take its source beyond the limit. The source repays that as usual. */
enum overdraft {
	OVERDRAFT_OF_DATAGRAM = 1 << 0, /* It is the rest of a datagram that was admitted. */

	/* These add up; see limit/retransmission.h. */
	OVERDRAFT_OF_RETRY = 1 << 1, /* It repeats an attempt that a rule has refused. */
	OVERDRAFT_OF_CROWD =
		1 << 2, /* A whole burst of its source's attempts may have been shed. */
};

/*
 * One packet's charge under one rule, as the limiters take it. It names the rule by index, because
 * a pointer in a struct is lost to a function that is verified alone.
 */
struct charge_args {
	union hg_address source; /* cut to the rule's `per`, and joined with its `per.with` */
	__u64 hash;		 /* of the source and the tier's bucket id */
	__u64 joined;		 /* what `per.with` XORed into @source */
	__u64 cost;		 /* in units of virtual time */
	__u64 tick, now_ns; /* 0 until read_clocks(), and then kept for the packet's later rules */
	__u32 tokens;	    /* 1, or the packet's bytes */
	__u8 policy, position, tier;
	__u8 address_kind;
	__u8 may_ban;	/* A refusal counts towards the rule's `ban`. */
	__u8 must_ban;	/* This refusal was the last that `ban` allows; see ban_if_due(). */
	__u8 overdraft; /* enum overdraft bits */
};

HG_INLINE const struct hg_policy *policy_at(__u32 index)
{
	return in_register(&policies.slots[opaque(index) & 1]);
}

HG_INLINE const struct hg_matcher *matcher_at(__u32 policy, __u32 sense)
{
	return in_register(&policy_at(policy)->matchers[opaque(sense) & 1]);
}

HG_INLINE const struct hg_rule *rule_at(const struct hg_policy *policy, __u32 position)
{
	return in_register(&policy->rules[opaque(position) & (HG_MAX_RULES - 1)]);
}

HG_INLINE const struct hg_tier *tier_at(const struct hg_rule *rule, __u32 tier)
{
	return in_register(&rule->tiers[opaque(tier) & (HG_TIERS - 1)]);
}

HG_INLINE struct hg_rule_counters *counters_of(struct hg_counters *counters,
					       const struct hg_rule *rule)
{
	return &counters->rules[rule->id & (HG_RULE_IDS - 1)];
}

/* Returns whether all sources share the rule's buckets. */
HG_INLINE bool is_shared(const struct hg_rule *rule)
{
	return !rule->per.lengths[HG_ADDRESS_NAT64];
}

HG_INLINE __u32 family_of(__u32 address_kind)
{
	return address_kind == HG_ADDRESS_IPV4 ? HG_IPV4 : HG_IPV6;
}
