/* SPDX-License-Identifier: MIT */
/* The compiled rules. Bit N of a rule mask is the rule at position N in the file. */
#pragma once

#include "abi/prefix_table.h"
#include "abi/tier.h"

#define HG_POLICIES_VERSION 2

/* A rule keeps its id for as long as its name lasts, and a reload may replace every name. */
#define HG_RULE_IDS (2 * HG_MAX_RULES)

enum hg_rule_flag {
	HG_RULE_ALWAYS = 1 << 0, /* no budget: its verdict decides */
	HG_RULE_PER_ALL = 1 << 1,
	HG_RULE_BYTES = 1 << 2,
	HG_RULE_BY_FIRST_FRAGMENT = 1
				    << 3, /* A later fragment matches it only through its first. */
	HG_RULE_SPARE_TRUSTED = 1 << 4,
	HG_RULE_SPARE_ESTABLISHED = 1 << 5,
	HG_RULE_SPARE_RETURNING = 1 << 6,
	HG_RULE_FLEET = 1 << 7,
	HG_RULE_FIXED_WINDOW = 1 << 8,
	HG_RULE_SLIDING_WINDOW = 1 << 9,
	HG_RULE_SLIDING_LOG = 1 << 10,
	HG_RULE_WINDOWED = HG_RULE_FIXED_WINDOW | HG_RULE_SLIDING_WINDOW | HG_RULE_SLIDING_LOG,
	HG_RULE_BATCHED = 1 << 11, /* Its light sources' charges may wait; see bpf/limit/batch.h. */
	HG_RULE_JOINED = 1 << 12,  /* It has `per.with`. */
	HG_RULE_DROP_OBSERVED = 1 << 13, /* `always: drop` with `action: observe` */
	HG_RULE_OWN_BANS = 1 << 14,	 /* `ban.blocks: rule` */
	HG_RULE_SPARE_SEEN = 1 << 15,
	HG_RULE_SPARES = HG_RULE_SPARE_TRUSTED | HG_RULE_SPARE_ESTABLISHED |
			 HG_RULE_SPARE_RETURNING | HG_RULE_SPARE_SEEN,
};

/* What `per.with` can join to the source in a bucket's key. */
enum hg_with {
	HG_WITH_PORT = 1 << 0,
	HG_WITH_SOURCE_PORT = 1 << 1,
	HG_WITH_DESTINATION = 1 << 2,
};

struct hg_rule {
	__u16 flags;
	__u8 id;      /* Indexes its counters, and lasts as long as its name. */
	__u8 verdict; /* past the limit; HG_PASS observes */
	__u8 token_shift;
	__u8 trusted_tier; /* or 0 */
	__u8 on_outage;
	__u8 with; /* enum hg_with */
	struct hg_per per;

	__u64 ban_for_ns;
	__u32 ban_after; /* or 0 */
	__u32 shape;	 /* a digest of all that gives its buckets their meaning */

	/* For `status`, which has nothing else when the daemon is dead. */
	char name[HG_NAME_SIZE];
	char summary[104];

	/* From then on it refuses nothing, and none of its bans lasts longer; or 0. */
	__u64 ends_ns;

	struct hg_tier tiers[HG_TIERS];
};

_Static_assert(sizeof(struct hg_rule) == 256 + HG_TIERS * 128, "pinned layout");

enum hg_trait {
	HG_TRAIT_NEW = 1 << 0,
	HG_TRAIT_FRAGMENT = 1 << 1,
	HG_TRAIT_LATER_FRAGMENT = 1 << 2,
	HG_TRAIT_SETS = 1 << 3,	       /* No rule matches on those below. */
	HG_TRAIT_NO_ETHERNET = 1 << 3, /* The frame starts with an IP header. */
	HG_TRAIT_TUNNELLED = 1 << 4,   /* The headers are the inner packet's. */
};

enum hg_tunnel_type {
	HG_TUNNEL_IPIP,
	HG_TUNNEL_GRE,
	HG_TUNNEL_GUE, /* From here on they are over UDP. */
	HG_TUNNEL_VXLAN,
	HG_TUNNEL_GENEVE,
};

struct hg_tunnel {
	__u16 type; /* enum hg_tunnel_type */
	__u16 port;
};

enum hg_prefix_table {
	HG_TABLE_LISTS,	       /* allow and deny */
	HG_TABLE_SOURCES,      /* `from`, of matches, overrides and tunnels */
	HG_TABLE_DESTINATIONS, /* `to` */
	HG_PREFIX_TABLES,
};

/* The map of tables has slots for each policy, and one that is written only to wait for packets. */
#define HG_PREFIX_SLOT_BARRIER (2 * HG_PREFIX_TABLES)

#define HG_LIST_CLASSES 4 /* in neither, either or both */

#define HG_PAYLOAD_WORDS (HG_PAYLOAD_BYTES / 8)

/* The start of a TCP or UDP payload. */
union hg_payload {
	__u8 bytes[HG_PAYLOAD_BYTES];
	__u64 words[HG_PAYLOAD_WORDS];
};

/* A pattern of `match.payload`. @value and @mask are zero but from @offset up to @end. */
struct hg_pattern {
	__u32 offset, end;
	union hg_payload value, mask;
};

/* A rule's `match` and the `not` inside it are compiled alike, each into a matcher of its own. */
enum hg_sense {
	HG_MUST_FIT,
	HG_MUST_NOT_FIT,
	HG_SENSES,
};

/*
 * For each value of a field, the mask of the rules that accept it. A table is filled, and read,
 * only if one of the rules that @need it is still a candidate.
 */
struct hg_matcher {
	struct {
		__u64 port;
		__u64 more; /* any of those below, or a `not` */
		__u64 source_port, length, tcp_flags, ttl, icmp_type, interface, payload;
		__u64 source, destination;
	} need;
	__u64 by_traits[HG_TRAIT_SETS];
	__u64 by_protocol[HG_FAMILIES][256];
	__u64 by_tcp_flags[256];
	__u64 by_ttl[256];
	__u64 by_icmp_type[HG_FAMILIES][256];
	__u64 by_interface[HG_MAX_INTERFACES]; /* by position in hg_globals.interfaces */
	__u64 by_port[65536];
	__u64 by_source_port[65536];
	__u64 by_length[65536];
	__u64 by_source_class[HG_MAX_CLASSES];
	__u64 by_destination_class[HG_MAX_CLASSES];
	__u64 pattern_count;
	__u64 by_pattern[HG_MAX_PATTERNS]; /* the rules that a payload with this pattern fits */
	struct hg_pattern patterns[HG_MAX_PATTERNS];
};

/* What XDP records of the packets that pass. Either bit makes it note datagrams. */
enum hg_noted {
	HG_NOTES_RETURNING = 1 << 0,
	HG_NOTES_DATAGRAMS = 1 << 1,
};

struct hg_policy {
	__u32 rule_count;
	__u32 next_bucket_id;
	__u8 observe; /* `run --observe`: nothing is refused */
	__u8 has_lists;
	__u8 list_reasons[HG_LIST_CLASSES]; /* allow, deny, or unmatched */
	__u8 notes;			    /* enum hg_noted */
	__u8 tunnel_count;
	__u64 rules_to_survey; /* They spare, or send cookies. A wrong mask only costs time. */
	__u64 rules_with_not;

	struct hg_matcher matchers[HG_SENSES];
	struct hg_prefix_root roots[HG_PREFIX_TABLES][HG_FAMILIES];
	__u64 timed_rules; /* those that have a deadline, which is all of them during a revert's */
	__u64 reverts_ns;  /* From then on no rule, list or ban refuses anything; or 0. */
	__u64 rules_sparing_returning; /* A wrong mask only costs time. */
	struct hg_rule rules[HG_MAX_RULES] __attribute__((aligned(64)));
	__u8 tiers_by_source_class[HG_MAX_CLASSES][HG_MAX_RULES];
	__u64 ban_up_to_ns[HG_MAX_RULES]; /* by position; or 0 */
	struct hg_tunnel tunnels[HG_MAX_TUNNELS];
	__u8 tunnels_by_source_class[HG_MAX_CLASSES]; /* a bit for each that believes the class */
	__u64 rules_sparing_seen;
	__u32 floor_per_s,
		floor_cost_ns; /* of `protect`; a packet costs one second over the floor */
	__u8 protect;	       /* enum hg_protect_mode */
	__u64 lending_rules;   /* A retransmission may borrow from these; see
				  bpf/limit/retransmission.h. */
};

/* Each policy has its own targets, so they change with the rules in one store. */
#define HG_TARGET_SLOTS (2 * HG_MAX_RULES)

HG_INLINE __u32 hg_target_slot(__u32 policy, __u32 position)
{
	return policy * HG_MAX_RULES + position;
}

/* A change is written to the idle policy, and takes effect with one store to @active. */
struct hg_policies {
	__u32 active;
	__u8 target_takes_buffers[HG_TARGET_SLOTS]; /* The target can send multi-buffer frames. */
	struct hg_policy slots[2];
};

_Static_assert(sizeof(struct hg_policy) == 3987456 && sizeof(struct hg_policies) == 7975104,
	       "pinned layout");
