/* SPDX-License-Identifier: MIT */
/* Bans and trust: entries for a source that expire by themselves, and that no flood can evict. */
#pragma once

#include "abi/address.h"

#define HG_BAN_TRUST_VERSION 1

/* These hash tables are made on first use. The first two hold IPv4 addresses and IPv6 /64s. */
enum hg_ban_trust_table {
	HG_BANNED,
	HG_TRUSTED,
	HG_AUTO_BANNED, /* XDP writes this one, so a flood crowds out no operator's ban. */
	HG_BAN_TRUST_TABLES,
};

#define HG_MAX_BAN_TRUST_ENTRIES 1048576
#define HG_MAX_BAN_TRUST_PREFIXES 65536
#define HG_MAX_AUTO_BANS 262144

/* The hash tables and the tries have the same key. */
struct hg_ban_trust_key {
	__u32 bits;   /* HG_BAN_TRUST_FAMILY_BITS + the prefix length */
	__u32 family; /* plus HG_BAN_OF_RULE(), if the ban has HG_AUTO_BAN_BLOCKS_RULE */
	__be32 address[4];
};

#define HG_BAN_FAMILY_MASK 0xff
#define HG_BAN_OF_RULE(id) (((__u32)(id) + 1) << 8)

enum hg_ban_trust_flag {
	HG_AUTO_BAN_BLOCKS_RULE = 1 << 0, /* It drops only what its rule matches. */
	HG_AUTO_BAN_FROM_FLEET = 1 << 1,  /* Another host made it. */
	HG_HAS_FIRM_TIMES = 1 << 2,	  /* Without this, all of the entry is firm. */
	HG_BAN_SUSPENDED = 1 << 3,	  /* It has come to cover this host or its router. */
};

#define HG_BAN_TRUST_FAMILY_BITS 32

#define HG_BAN_TRUST_ORIGINS 2 /* this host and the fleet */

/*
 * An entry is *firm* unless a rule made the ban, or a gateway gave the trust. Trust wins over a ban
 * that is not firm, and a gateway cannot lift trust that is.
 */
struct hg_ban_trust_entry {
	__u64 expires_ns; /* the latest of its origins' */
	__u32 bits;	  /* the key's, which a trie lookup does not return */
	__u16 rule_id;	  /* of an automatic ban */
	__u16 flags;	  /* enum hg_ban_trust_flag */
	union {
		struct {
			__u64 expires_ns[HG_BAN_TRUST_ORIGINS];	  /* or 0 */
			__u32 firm_until_s[HG_BAN_TRUST_ORIGINS]; /* rounded up */
		} origins;
		struct {
			__u64 since_ns;
			char rule_name_start[16]; /* tells if the id has gone to another rule */
		} automatic;
	};
};

HG_INLINE __u32 hg_firm_seconds(__u64 firm_ns)
{
	const __u64 seconds = firm_ns ? (firm_ns - 1) / 1000000000ULL + 1 : 0;

	return seconds >> 32 ? ~0U : seconds;
}

/* Returns when the firm part of @origin's entry ends. This is not for automatic bans. */
HG_INLINE __u64 hg_firm_until_ns(const struct hg_ban_trust_entry *entry, __u32 origin)
{
	const __u64 firm_ns = entry->origins.firm_until_s[origin] * 1000000000ULL;
	const __u64 expires_ns = entry->origins.expires_ns[origin];

	return (entry->flags & HG_HAS_FIRM_TIMES) && firm_ns < expires_ns ? firm_ns : expires_ns;
}

/* Returns until when @entry applies to packets. With @only_firm, the rest of it does not count. */
HG_INLINE __u64 hg_applies_until_ns(const struct hg_ban_trust_entry *entry, bool only_firm)
{
	if (entry->flags & HG_BAN_SUSPENDED)
		return 0;
	return only_firm ? hg_max(hg_firm_until_ns(entry, 0), hg_firm_until_ns(entry, 1)) :
			   entry->expires_ns;
}

/* A bit says that a table must be looked up. The daemon sets it before it adds the first entry. */
#define HG_LOOKUP_HASH(table) (1U << (table))
#define HG_LOOKUP_TRIE(table) (1U << (HG_BAN_TRUST_TABLES + (table)))
#define HG_ALL_LOOKUPS (HG_LOOKUP_TRIE(HG_AUTO_BANNED) - 1) /* Automatic bans have no trie. */

/* The values of `per` that automatic bans may have. A size outlives the rule that brought it. */
struct hg_auto_ban_sizes {
	__u64 count;
	struct hg_per sizes[HG_MAX_RULES];
};

#define HG_AUTO_BAN_AIDS_VERSION 2 /* of the two tables below */

/* A source's last automatic ban under a rule with `ban.up_to`. The key is an hg_source_key. */
struct hg_offence {
	__u64 until_ns, for_ns;
};

#define HG_SOURCES_PER_OFFENCE 4

/* XDP bans no key of this table. Each holds an address of this host, or of one of its routers. */
#define HG_MAX_GUARDED_PREFIXES 16384

_Static_assert(sizeof(struct hg_ban_trust_key) == 24 && sizeof(struct hg_ban_trust_entry) == 40,
	       "pinned layout");
