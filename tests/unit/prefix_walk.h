/* SPDX-License-Identifier: MIT */
/* The XDP program's walk, over a table that is still in this process. */
#pragma once

#include "config/prefix/table_build.h"

static inline uint32_t prefix_table_class(const struct prefix_table *table, enum hg_family family,
					  address_t address)
{
	address_t aligned = family == HG_IPV4 ? address << 96 : address;
	const __u32 words[4] = { aligned >> 96, aligned >> 64, aligned >> 32, aligned };
	struct hg_prefix_walk walk;

	if (!table->roots[family].any)
		return 0;
	hg_prefix_start(&walk, &table->roots[family], words);
	for (int depth = 0; depth < HG_PREFIX_MAX_DEPTH; depth++)
		if (hg_prefix_step(&walk, &table->lines[walk.line]))
			break;
	return walk.class_id;
}
