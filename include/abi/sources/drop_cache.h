/* SPDX-License-Identifier: MIT */
/*
 * Each CPU's memory of the sources that it has just refused. Losing it changes no verdict. It is
 * pinned only because `explain` reads it: a restarted daemon that keeps the running program has no
 * other way to open one of its maps without CAP_SYS_ADMIN.
 */
#pragma once

#include <linux/types.h>

#define HG_DROP_CACHE_VERSION 3

/* Until either deadline, the source has no token for a packet of @min_bytes or more. */
struct hg_drop_cache_entry {
	__u64 key; /* see drop_cache_key() */
	__u64 until_ns;
	__u32 until_tick;
	__u32 min_bytes;
	__u32 tick, timed_refusals; /* how many in that tick have needed the precise clock */
};

#define HG_DROP_CACHE_BITS 12

struct hg_drop_cache {
	struct hg_drop_cache_entry entries[1 << HG_DROP_CACHE_BITS];
};

_Static_assert(sizeof(struct hg_drop_cache) == 131072, "pinned layout");
