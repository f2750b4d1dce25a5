/* SPDX-License-Identifier: MIT */
/* Reads and writes a presence filter; see abi/sources/presence.h. */
#pragma once

#include "abi/sources/presence.h"
#include "abi/verifier.h"

/* A whole key is an IPv4 address, or an IPv6 /64. */
HG_INLINE __u32 hg_presence_key_bytes(__u32 family)
{
	return family == HG_IPV4 ? 4 : 8;
}

HG_INLINE __u64 hg_presence_key(__u32 family, const union hg_address *address)
{
	/* The other form of this macro has x86 assembly in it. */
	return __constant_be64_to_cpu(address->halves[0]) >> (32 - (family & 1) * 32);
}

HG_INLINE __u64 hg_presence_hash(__u32 table, __u32 cut, __u64 key)
{
	return (key + (table * 16 + cut) * 0xd6e8feb86659fd93ULL) * 0x9e3779b97f4a7c15ULL;
}

HG_INLINE __u64 hg_presence_index(const struct hg_presence_filter *filter, __u64 hash)
{
	return opaque(hash >> (64 - HG_PRESENCE_INDEX_BITS) >> (filter->shrink & 63)) %
	       HG_PRESENCE_WORDS;
}

/* A key has two bits, both in one word. */
HG_INLINE __u32 hg_presence_bit(__u64 hash, int which)
{
	return hash >> (32 + 6 * which) & 63;
}

/* @key has lost its last @cut bytes. */
HG_INLINE void hg_presence_add(struct hg_presence_filter *filter, __u32 table, __u32 family,
			       __u32 cut, __u64 key)
{
	const __u64 hash = hg_presence_hash(table, cut, key);

	__sync_fetch_and_or(&filter->words[hg_presence_index(filter, hash)],
			    1ULL << hg_presence_bit(hash, 0) | 1ULL << hg_presence_bit(hash, 1));
	if (!(filter->cuts[table][family & 1] >> cut & 1))
		__sync_fetch_and_or(&filter->cuts[table][family & 1], 1ULL << cut);
}

HG_INLINE bool hg_may_be_present(const struct hg_presence_filter *filter, __u32 table, __u32 family,
				 const union hg_address *address)
{
	__u64 cuts = filter->cuts[table][family & 1], key = hg_presence_key(family, address);
	__u64 found = filter->is_built ^ 1;

	HG_UNROLLED
	for (__u32 cut = 0; cut <= sizeof(key); cut++, key >>= 8) {
		if (cuts >> cut & 1) {
			const __u64 hash = hg_presence_hash(table, cut, key);
			const __u64 word = filter->words[hg_presence_index(filter, hash)];

			found |=
				word >> hg_presence_bit(hash, 0) & word >> hg_presence_bit(hash, 1);
		}
		if (!(cuts >> (cut + 1)))
			break;
	}
	return found & 1;
}
