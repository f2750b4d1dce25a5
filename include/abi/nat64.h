/* SPDX-License-Identifier: MIT */
/* Tells the IPv6 addresses that stand for IPv4 clients, behind a translator. */
#pragma once

#include "abi/address.h"

#define HG_NAT64_VERSION 3

#define HG_NAT64_LENGTH 96
#define HG_MAX_NAT64_PREFIXES 8

/* The first halves of 64:ff9b::/96, and of 64:ff9b:1::/48, which RFC 8215 leaves to operators. */
#define HG_NAT64_WELL_KNOWN 0x0064ff9b00000000ULL
#define HG_NAT64_LOCAL_USE 0x0064ff9b00010000ULL
#define HG_NAT64_LOCAL_USE_LENGTH 48

/* The prefixes of the key `nat64`. The spare places repeat one, so that all can be compared. */
struct hg_nat64 {
	__u64 count;
	union hg_address prefixes[HG_MAX_NAT64_PREFIXES];
};

_Static_assert(sizeof(struct hg_nat64) == 136, "pinned layout");

/* This takes no branch, since the verifier would follow the rest of the program after each. */
HG_INLINE bool hg_is_in_nat64_key(const struct hg_nat64 *nat64, const union hg_address *address)
{
	__u64 differs_from_all = ~0ULL;

#pragma GCC unroll 8
	for (int i = 0; i < HG_MAX_NAT64_PREFIXES; i++) {
		const __u64 difference = (address->halves[0] ^ nat64->prefixes[i].halves[0]) |
					 (address->words[2] ^ nat64->prefixes[i].words[2]);
		__u64 negated = -difference;

		/* clang would otherwise turn the arithmetic back into a comparison. */
		asm("" : "+r"(negated));
		differs_from_all &= difference | negated;
	}
	return !(differs_from_all >> 63);
}

HG_INLINE bool hg_is_nat64_local_use(const union hg_address *address)
{
	return (address->halves[0] & __constant_cpu_to_be64(~0xffffULL)) ==
	       __constant_cpu_to_be64(HG_NAT64_LOCAL_USE);
}

HG_INLINE enum hg_address_kind hg_ipv6_address_kind(const struct hg_nat64 *nat64,
						    const union hg_address *address)
{
	if (address->words[0] == __constant_cpu_to_be32(HG_NAT64_WELL_KNOWN >> 32) &&
	    (!(address->words[1] | address->words[2]) || hg_is_nat64_local_use(address)))
		return HG_ADDRESS_NAT64;
	return nat64->count && hg_is_in_nat64_key(nat64, address) ? HG_ADDRESS_NAT64 :
								    HG_ADDRESS_IPV6;
}

/*
 * Returns whether the last word of @address is an IPv4 client's. In 64:ff9b:1::/48 a translator may
 * use a prefix shorter than /96, and its addresses then end in at least 24 zero bits (RFC 6052).
 */
HG_INLINE bool hg_ends_in_ipv4(__u32 address_kind, const union hg_address *address)
{
	return address_kind == HG_ADDRESS_NAT64 &&
	       ((address->words[3] & __constant_cpu_to_be32(0xffffff)) ||
		!hg_is_nat64_local_use(address));
}
