/* SPDX-License-Identifier: MIT */
/* NAT64 addresses as prefixes; abi/nat64.h tells them. In each function, @nat64 may be NULL. */
#pragma once

#include "abi/nat64.h"
#include "config/prefix/prefix.h"

/* Returns the kind of the first address of @prefix. */
enum hg_address_kind address_kind_of(const struct hg_nat64 *nat64, const struct prefix *prefix);

/* Gets the IPv4 clients that @prefix, which is of @kind, stands for. Returns false if none. */
bool nat64_clients(enum hg_address_kind kind, const struct prefix *prefix, struct prefix *out);

/* Returns whether @prefix holds any NAT64 address. */
bool nat64_overlaps(const struct hg_nat64 *nat64, const struct prefix *prefix);

/* Returns the prefix at @index among those of the key. */
struct prefix nat64_prefix_at(const struct hg_nat64 *nat64, size_t index);
