/* SPDX-License-Identifier: MIT */
/* Asks the presence filters, which save most sources the lookups in lists, bans and trust. */
#pragma once

#include "lib/packet.h"
#include "match/presence_filter.h"

HG_INLINE struct hg_presence_filter *presence_filter(__u32 slot)
{
	return bpf_map_lookup_elem(&presence, &slot);
}

/* The filters have only the first half of an address, which tells no NAT64 clients apart. */
HG_INLINE bool may_be_in(__u32 slot, __u32 table, const struct hg_headers *headers)
{
	const struct hg_presence_filter *filter = presence_filter(slot);

	return unlikely(!filter || headers->address_kind == HG_ADDRESS_NAT64) ||
	       unlikely(hg_may_be_present(filter, table, headers->family, &headers->source));
}

/* @table is HG_TABLE_LISTS or HG_TABLE_SOURCES. */
HG_INLINE bool may_be_listed(const struct packet *packet, enum hg_prefix_table table)
{
	return may_be_in(HG_PRESENCE_OF_LISTS + (packet->policy & 1), table, &packet->headers);
}

/* @table is HG_BANNED, which stands for automatic bans too, or HG_TRUSTED. */
HG_INLINE bool may_be_marked(const struct packet *packet, enum hg_ban_trust_table table)
{
	return may_be_in(HG_PRESENCE_OF_BANS, table, &packet->headers);
}

/* Call this after the ban is in its table, so that a rebuild finds it in one place or the other. */
VERIFIED_ALONE int announce_ban(const struct hg_ban_trust_key *ban)
{
	struct hg_presence_filter *next = presence_filter(HG_PRESENCE_OF_NEXT_BANS);
	struct hg_presence_filter *filter = presence_filter(HG_PRESENCE_OF_BANS);

	if (!ban || !next || !filter)
		return 0;

	const __u32 family = ban->family & 1, bytes = hg_presence_key_bytes(family);
	const __u32 whole_bytes = (ban->bits - HG_BAN_TRUST_FAMILY_BITS) / 8;
	const __u32 cut = whole_bytes < bytes ? bytes - whole_bytes : 0;
	const union hg_address address = { .words = { ban->address[0], ban->address[1] } };
	const __u64 key = whole_bytes ? hg_presence_key(family, &address) >> (8 * cut & 63) : 0;

	hg_presence_add(next, HG_BANNED, family, cut, key);
	hg_presence_add(filter, HG_BANNED, family, cut, key);
	return 0;
}
