/* SPDX-License-Identifier: MIT */
/* What the steps know about one packet. Its headers are parsed once. */
#pragma once

#include "lib/frame.h"

/* What shows that a packet is no blind forgery. */
enum proof {
	PROOF_UNASKED,
	PROOF_NONE,
	PROOF_OF_REQUEST,   /* This side asked for it, or goes on with it, so it is established. */
	PROOF_OF_HANDSHAKE, /* Its sender has shown that it receives, so it is returning too. */
};

/* Is set in a source's class if its IPv4 client has a class too. */
#define ALSO_TRANSLATED 0x8000

/* The results of costly lookups, kept for the packet's later rules. Each is 0 until it is asked. */
struct packet_cache {
	__u16 source_class; /* in the table of `from` lists; matching_rules() sets it */
	__u8 trust;	    /* enum hg_cover */
	__u8 proof;	    /* enum proof */
	__u8 sighting;	    /* enum sighting */
};

struct packet {
	struct hg_headers headers;
	struct packet_cache cache;
	__u8 policy; /* The active index is read once, so that the packet meets one set of rules. */
	__u8 follows_first; /* It is a later fragment, and the first one has passed. */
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

HG_INLINE __u32 family_of(__u32 address_kind)
{
	return address_kind == HG_ADDRESS_IPV4 ? HG_IPV4 : HG_IPV6;
}
