/* SPDX-License-Identifier: MIT */
#pragma once

#include <asm/byteorder.h>
#include <linux/types.h>
#include <stdbool.h>

#include "abi/bounds.h"

#define HG_INLINE static inline __attribute__((always_inline))

HG_INLINE __u64 hg_max(__u64 a, __u64 b)
{
	return a > b ? a : b;
}

/* In network order. An IPv4 address is the first word, and the others are zero. */
union hg_address {
	__be32 words[4];
	__u64 halves[2];
};

/* What decides a source's prefix length: its family, but NAT64 hides IPv4 inside IPv6. */
enum hg_address_kind {
	HG_ADDRESS_IPV4 = HG_IPV4,
	HG_ADDRESS_IPV6 = HG_IPV6,
	HG_ADDRESS_NAT64,
	HG_ADDRESS_KINDS,
};

HG_INLINE union hg_address hg_masked(const union hg_address *address, const union hg_address *mask)
{
	return (union hg_address){ .halves = { address->halves[0] & mask->halves[0],
					       address->halves[1] & mask->halves[1] } };
}

/* What counts as one source, by enum hg_address_kind. */
struct hg_per {
	union hg_address masks[HG_ADDRESS_KINDS];
	__u8 lengths[HG_ADDRESS_KINDS];
	__u8 unused[5];
};
