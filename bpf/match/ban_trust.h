/* SPDX-License-Identifier: MIT */
/* Looks a source up among the bans and the trusted; see include/abi/sources/ban_trust.h. */
#pragma once

#include "lib/clock.h"
#include "lib/packet.h"
#include "limit/tier_choice.h"
#include "match/presence.h"

#define BAN_LOOKUPS \
	(HG_LOOKUP_HASH(HG_BANNED) | HG_LOOKUP_TRIE(HG_BANNED) | HG_LOOKUP_HASH(HG_AUTO_BANNED))

/* Returns the key of the source that holds @address, at the size that @per gives a source. */
HG_INLINE struct hg_ban_trust_key auto_ban_key(const union hg_address *address, __u32 address_kind,
					       const struct hg_per *per)
{
	__u64 kind = bounded(address_kind, HG_ADDRESS_KINDS);
	union hg_address source = hg_masked(address, &per->masks[kind]);

	return hg_ban_trust_key(family_of(address_kind), &source, per->lengths[kind]);
}

HG_INLINE bool is_in_hash(__u32 table, const struct hg_ban_trust_key *key, bool only_firm)
{
	void *entries = bpf_map_lookup_elem(&ban_trust_tables, &table);
	const struct hg_ban_trust_entry *entry = entries ? bpf_map_lookup_elem(entries, key) : NULL;

	return entry && hg_applies_until_ns(entry, only_firm) > precise_time_ns();
}

#define TRUST_LOOKUPS (HG_LOOKUP_HASH(HG_TRUSTED) | HG_LOOKUP_TRIE(HG_TRUSTED))

HG_INLINE enum hg_cover cover_in(__u32 table, const union hg_address *source, __u32 family,
				 bool only_firm)
{
	struct hg_ban_trust_key key = hg_hashed_ban_trust_key(family, source);

	if ((globals.lookups & HG_LOOKUP_HASH(table)) && is_in_hash(table, &key, only_firm))
		return HG_COVER_WHOLE;
	if (!(globals.lookups & HG_LOOKUP_TRIE(table)))
		return HG_COVER_NONE;

	const __u64 now_ns = precise_time_ns();

	if (table == HG_BANNED)
		return hg_cover_in_trie(bpf_map_lookup_elem, &banned_trie, family, source, &now_ns,
					only_firm);
	return hg_cover_in_trie(bpf_map_lookup_elem, &trusted_trie, family, source, &now_ns,
				only_firm);
}

/* @table is HG_BANNED or HG_TRUSTED. Returns an enum hg_cover. */
VERIFIED_ALONE int find_ban_trust(const union hg_address *source, __u32 family, __u32 table)
{
	return source ? cover_in(table, source, family, false) : HG_COVER_NONE;
}

VERIFIED_ALONE int is_firmly_banned(const union hg_address *source, __u32 family)
{
	return source && cover_in(HG_BANNED, source, family, true) != HG_COVER_NONE;
}

/* @size is an index into auto_ban_sizes. */
VERIFIED_ALONE int is_auto_banned_at(const union hg_address *source, __u32 address_kind, __u32 size)
{
	if (!source)
		return false;

	struct hg_ban_trust_key key = auto_ban_key(
		source, address_kind, &auto_ban_sizes.sizes[opaque(size) & (HG_MAX_RULES - 1)]);

	return is_in_hash(HG_AUTO_BANNED, &key, false);
}

HG_INLINE bool is_under_any_ban(const union hg_address *source, __u32 address_kind)
{
	if (find_ban_trust(source, family_of(address_kind), HG_BANNED) != HG_COVER_NONE)
		return true;
	for (__u32 size = 0; size < HG_MAX_RULES && size < auto_ban_sizes.count; size++)
		if (is_auto_banned_at(source, address_kind, size))
			return true;
	return false;
}

/* Anyone can forge the packets that bring a rule's ban, so trust wins over that. */
HG_INLINE bool is_banned(const union hg_address *source, __u32 address_kind)
{
	if (!is_under_any_ban(source, address_kind))
		return false;
	return !(globals.lookups & TRUST_LOOKUPS) ||
	       find_ban_trust(source, family_of(address_kind), HG_TRUSTED) == HG_COVER_NONE ||
	       is_firmly_banned(source, family_of(address_kind));
}

/* Looks for a ban with `blocks: rule`. The name tells if the rule's id has changed hands. */
VERIFIED_ALONE int is_banned_by_rule(const struct packet *packet, __u32 position)
{
	void *bans = bpf_map_lookup_elem(&ban_trust_tables, &(__u32){ HG_AUTO_BANNED });

	if (!packet || !bans || !may_be_marked(packet, HG_BANNED))
		return false;

	const struct hg_rule *rule = rule_at(policy_at(packet->policy), position);
	struct hg_ban_trust_key key =
		auto_ban_key(&packet->headers.source, packet->headers.address_kind, &rule->per);

	key.family |= HG_BAN_OF_RULE(rule->id);

	const struct hg_ban_trust_entry *ban = bpf_map_lookup_elem(bans, &key);

	if (!ban || ban->expires_ns <= precise_time_ns())
		return false;

	const __u64 *stored = (const void *)ban->automatic.rule_name_start;
	const __u64 *name = (const void *)rule->name;

	return stored[0] == name[0] && stored[1] == name[1];
}

HG_INLINE enum hg_cover trust_of(struct packet *packet)
{
	if (packet->cache.trust == HG_COVER_UNASKED)
		packet->cache.trust =
			find_ban_trust(&packet->headers.source, packet->headers.family, HG_TRUSTED);
	return packet->cache.trust;
}
