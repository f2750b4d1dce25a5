/* SPDX-License-Identifier: MIT */
/* Chooses the limit and the bucket of an address under a rule, for XDP and `explain` alike. */
#pragma once

#include "limit/buckets.h"
#include "abi/sources/ban_trust.h"
#include "abi/policy.h"
#include "abi/headers.h"

/* The hash tables of bans and trust hold prefixes of this length, and the tries hold the others. */
HG_INLINE __u32 hg_hashed_ban_trust_length(__u32 family)
{
	return family == HG_IPV4 ? 32 : 64;
}

HG_INLINE struct hg_ban_trust_key hg_ban_trust_key(__u32 family, const union hg_address *address,
						   __u32 length)
{
	return (struct hg_ban_trust_key){
		.bits = HG_BAN_TRUST_FAMILY_BITS + length,
		.family = family,
		.address = { address->words[0], address->words[1], address->words[2],
			     address->words[3] },
	};
}

HG_INLINE struct hg_ban_trust_key hg_hashed_ban_trust_key(__u32 family,
							  const union hg_address *address)
{
	const union hg_address source = { .halves = { address->halves[0] } };

	return hg_ban_trust_key(family, &source, hg_hashed_ban_trust_length(family));
}

/* How a ban or trust covers an address. An entry in the hash table goes before any in the trie. */
enum hg_cover {
	HG_COVER_UNASKED,
	HG_COVER_NONE,
	HG_COVER_WHOLE,
	HG_COVER_NARROW, /* The narrowest entry is longer than /64. */
};

typedef void *hg_map_lookup(void *map, const void *key);

HG_INLINE enum hg_cover hg_cover_in_trie(hg_map_lookup *lookup, void *trie, __u32 family,
					 const union hg_address *address, const __u64 *now_ns,
					 bool only_firm)
{
	struct hg_ban_trust_key key = hg_ban_trust_key(family, address, 128);

	/*
	 * An expired prefix must not hide a wider one. The loop counts up, since a recent verifier
	 * finds no bound in what clang makes of a countdown, and then walks the whole program
	 * twice.
	 */
	for (__u32 tries = 0; tries <= 128; tries++) {
		const struct hg_ban_trust_entry *entry = lookup(trie, &key);

		if (!entry)
			break;
		if (hg_applies_until_ns(entry, only_firm) > *now_ns)
			return entry->bits > HG_BAN_TRUST_FAMILY_BITS + 64 ? HG_COVER_NARROW :
									     HG_COVER_WHOLE;
		key.bits = entry->bits - 1;
	}
	return HG_COVER_NONE;
}

/* @listed_tier is that of the override whose list holds the address, or 0. It goes before trust. */
HG_INLINE bool hg_tier_depends_on_trust(const struct hg_rule *rule, __u32 listed_tier)
{
	return rule->trusted_tier && !listed_tier;
}

HG_INLINE __u32 hg_tier_of(const struct hg_rule *rule, __u32 listed_tier, enum hg_cover trust)
{
	if (!hg_tier_depends_on_trust(rule, listed_tier) || trust == HG_COVER_NONE)
		return listed_tier;
	return trust == HG_COVER_NARROW ? HG_TIER_NARROW_TRUST : rule->trusted_tier;
}

/* Tells whether a rule spares a source. It is a macro, so that XDP looks up only what it needs. */
#define hg_is_spared(flags, seen, trusted, established, returning) \
	((((flags)&HG_RULE_SPARE_SEEN) && (seen)) ||               \
	 (((flags)&HG_RULE_SPARE_TRUSTED) && (trusted)) ||         \
	 (((flags)&HG_RULE_SPARE_ESTABLISHED) && (established)) || \
	 (((flags)&HG_RULE_SPARE_RETURNING) && (returning)))

/* A key with `per.with` needs all 16 bytes, whatever the family of its source. */
HG_INLINE __u32 hg_bucket_family(const struct hg_rule *rule, __u32 family)
{
	if (!(rule->flags & (HG_RULE_PER_ALL | HG_RULE_JOINED)))
		return family;
	return rule->flags & HG_RULE_JOINED ? HG_IPV6 : HG_IPV4;
}

HG_INLINE union hg_address hg_bucket_source(const struct hg_rule *rule, __u64 address_kind,
					    const union hg_address *address)
{
	return hg_masked(address, &rule->per.masks[address_kind]);
}

#define HG_JOINED_BITS 48

/*
 * Returns a digest of the fields in the rule's `per.with`, which is XORed into the last half of the
 * bucket's source. It is part of keys in Redis, so it has no secret, and must never change.
 */
HG_INLINE __u64 hg_joined_fields(const struct hg_rule *rule, const struct hg_headers *headers)
{
	const struct hg_seed seed = HG_FIXED_SEED;
	const __u64 mask = rule->with & HG_WITH_DESTINATION ? ~0ULL : 0;
	const union hg_address destination =
		hg_masked(&headers->destination, &(union hg_address){ .halves = { mask, mask } });
	const __u32 ports = (rule->with & HG_WITH_PORT ? headers->port : 0) |
			    (rule->with & HG_WITH_SOURCE_PORT ? headers->source_port * 65536U : 0);
	/* Where the source does not count, neither does its family. */
	const __u32 family = rule->per.lengths[HG_ADDRESS_NAT64] ? headers->family : 0;

	return hg_source_hash(&seed, ports, family, &destination) >> (64 - HG_JOINED_BITS);
}

/* @family and @source are the bucket's, from the functions above. */
HG_INLINE struct hg_source_key hg_source_key(const struct hg_tier *tier, __u32 family,
					     const union hg_address *source)
{
	return (struct hg_source_key){
		.bucket = { tier->bucket_id,
			    { source->words[0], source->words[1], source->words[2],
			      source->words[3] } },
		.family = family,
	};
}
