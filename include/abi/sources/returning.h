/* SPDX-License-Identifier: MIT */
/* Returning sources: timed sets of those that have lately had a connection with this host. */
#pragma once

#include "abi/address.h"
#include "abi/sources/timed_set.h"

#define HG_RETURNING_VERSION 3

#define HG_RETURNING_NS (3600 * 1000000000ULL)

/* With @sources in them, the sets are half full, and under one source in 100 finds no room. */
HG_INLINE __u32 hg_returning_sets(__u32 sources)
{
	return sources * 2 / HG_TIMED_WAYS;
}

/* An IPv6 /64, or an IPv4 address: mapped, which no packet's source can be, or behind NAT64. */
HG_INLINE union hg_address hg_returning_key(enum hg_address_kind address_kind,
					    const union hg_address *source)
{
	if (address_kind == HG_ADDRESS_IPV4)
		return (union hg_address){ .words = { 0, 0, __constant_cpu_to_be32(0xffff),
						      source->words[0] } };
	return (union hg_address){ .halves = { source->halves[0], address_kind == HG_ADDRESS_NAT64 ?
									  source->halves[1] :
									  0 } };
}
