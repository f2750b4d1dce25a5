/* SPDX-License-Identifier: MIT */
/* A set of prefixes, such as those that one `ban` or `trust` command names. */
#pragma once

#include <stddef.h>

#include "abi/sources/ban_trust.h"
#include "config/prefix/nat64.h"

#define PREFIXES_MAX (HG_MAX_BAN_TRUST_ENTRIES + HG_MAX_BAN_TRUST_PREFIXES)

struct prefixes {
	struct prefix *items;
	size_t count;
};

void cleanup_prefixes(struct prefixes *prefixes);

/*
 * Appends an address, a prefix, or the fewest prefixes that make up a range A-B. A bare IPv6
 * address stands for its /64, unless it is an IPv4 host behind NAT64. @nat64 may be NULL.
 */
int prefixes_add(struct prefixes *prefixes, const char *text, const struct hg_nat64 *nat64,
		 struct error *err);

/* Orders by family, then by address, then with the wider prefix first. */
int prefix_compare(const struct prefix *a, const struct prefix *b);

/* Sorts @prefixes and removes duplicates. The two searches below require that. */
void prefixes_sort(struct prefixes *prefixes);

/* Returns the item that equals @prefix, or NULL. */
const struct prefix *prefixes_find(const struct prefixes *prefixes, const struct prefix *prefix);

/* Returns an item that lies wholly inside @range, or NULL, in logarithmic time. */
const struct prefix *prefixes_find_inside(const struct prefixes *prefixes,
					  const struct range *range);
