/* SPDX-License-Identifier: MIT */
/* Looks an address up in a compiled table of prefixes; see include/abi/prefix_table.h. */
#pragma once

#include "lib/packet.h"

/*
 * Returns the address's class in @table. Class 0 means "in no list", and also stands for a fault.
 */
HG_INLINE __u32 walk_prefix_table(const union hg_address *address, __u32 family, __u32 policy,
				  __u32 table)
{
	const struct hg_prefix_root *root =
		&policy_at(policy)->roots[bounded(table, HG_PREFIX_TABLES)][family & 1];
	__u32 slot = policy * HG_PREFIX_TABLES + table;
	void *lines = bpf_map_lookup_elem(&prefix_tables, &slot);

	if (!root->any || !lines)
		return 0;

	const __u32 words[4] = { bpf_ntohl(address->words[0]), bpf_ntohl(address->words[1]),
				 bpf_ntohl(address->words[2]), bpf_ntohl(address->words[3]) };
	struct hg_prefix_walk walk;

	hg_prefix_start(&walk, root, words);
	for (int depth = 0; depth < HG_PREFIX_MAX_DEPTH; depth++) {
		const struct hg_prefix_line *line = bpf_map_lookup_elem(lines, &walk.line);

		if (!line)
			break;
		if (hg_prefix_step(&walk, line))
			return walk.class_id;
	}
	return 0;
}

VERIFIED_ALONE int prefix_class(const union hg_address *address, __u32 family, __u32 policy,
				__u32 table)
{
	return address ? (int)walk_prefix_table(address, family, policy, table) : 0;
}

/* Returns the class of the IPv4 client that the NAT64 @address stands for. */
VERIFIED_ALONE int translated_class(const union hg_address *address, __u32 policy, __u32 table)
{
	if (!address || !hg_ends_in_ipv4(HG_ADDRESS_NAT64, address))
		return 0;
	return (int)walk_prefix_table(&(union hg_address){ .words = { address->words[3] } },
				      HG_IPV4, policy, table);
}

HG_INLINE enum hg_reason reason_of_class(__u32 policy, __u64 class)
{
	return policy_at(policy)->list_reasons[opaque(class) & (HG_LIST_CLASSES - 1)];
}

/* Returns HG_REASON_ALLOW, HG_REASON_DENY or HG_REASON_UNMATCHED. */
HG_INLINE enum hg_reason consult_lists(const union hg_address *source, __u32 address_kind,
				       __u32 policy)
{
	const enum hg_reason reason = reason_of_class(
		policy, walk_prefix_table(source, family_of(address_kind), policy, HG_TABLE_LISTS));

	if (likely(address_kind != HG_ADDRESS_NAT64) || reason == HG_REASON_ALLOW)
		return reason;

	const int class = translated_class(source, policy, HG_TABLE_LISTS);

	return class ? reason_of_class(policy, class) : reason;
}
