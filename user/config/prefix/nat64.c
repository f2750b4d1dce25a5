// SPDX-License-Identifier: MIT
#include "config/prefix/nat64.h"

static const struct hg_nat64 none;

enum hg_address_kind address_kind_of(const struct hg_nat64 *nat64, const struct prefix *prefix)
{
	union hg_address wire = { 0 };

	if (prefix->family == HG_IPV4)
		return HG_ADDRESS_IPV4;
	prefix_to_bytes(prefix, &wire);
	return hg_ipv6_address_kind(nat64 ?: &none, &wire);
}

bool nat64_clients(enum hg_address_kind kind, const struct prefix *prefix, struct prefix *out)
{
	union hg_address wire = { 0 };

	prefix_to_bytes(prefix, &wire);
	if (!hg_ends_in_ipv4(kind, &wire) || prefix->length < HG_NAT64_LENGTH)
		return false;
	*out = (struct prefix){ (uint32_t)prefix->address, HG_IPV4,
				prefix->length - HG_NAT64_LENGTH };
	return true;
}

struct prefix nat64_prefix_at(const struct hg_nat64 *nat64, size_t index)
{
	return prefix_from_bytes(HG_IPV6, &nat64->prefixes[index], HG_NAT64_LENGTH);
}

bool nat64_overlaps(const struct hg_nat64 *nat64, const struct prefix *prefix)
{
	const struct prefix local_use = { (address_t)HG_NAT64_LOCAL_USE << 64, HG_IPV6,
					  HG_NAT64_LOCAL_USE_LENGTH };
	bool overlaps = address_kind_of(nat64, prefix) == HG_ADDRESS_NAT64 ||
			prefix_contains(prefix, &local_use);

	for (size_t i = 0; nat64 && i < nat64->count; i++) {
		const struct prefix listed = nat64_prefix_at(nat64, i);

		overlaps |= prefix_contains(prefix, &listed);
	}
	return overlaps;
}
