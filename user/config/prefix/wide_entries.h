/* SPDX-License-Identifier: MIT */
/*
 * Finds deny entries wider than /8, or /16 for IPv6. Those are often mistakes: a line that was cut
 * short may end in /2 instead of /22.
 */
#pragma once

#include "base/json.h"
#include "config/prefix/list.h"

/* @deny may be NULL, as may the lists below. */
bool wide_entries_exist(const struct list *deny);

/* Appends a line to @warnings for each wide entry that is not in @before, up to a limit. */
void wide_entries_warn(const struct list *deny, const struct list *before, json_t *warnings);

/* Returns whether @range is wider than a /8 of IPv4, or a /16 of IPv6. */
bool range_is_wide(const struct range *range);

/* Returns how many addresses such a /8 or /16 has. */
long double wide_entry_addresses(enum hg_family family);
