/* SPDX-License-Identifier: MIT */
/* One cache line of a table whose keys each last until a time; see limit/timed_set.h. */
#pragma once

#include <linux/types.h>

/* Times in these tables are in units of 2^30 ns, which is a little over a second. */
#define HG_FLOW_TIME_SHIFT 30

#define HG_TIMED_WAYS 8
#define HG_TIMED_STATE 0x1fU

/* From its high bits down, an entry holds its end, a fingerprint of its key, and a state. */
struct hg_timed_set {
	__u64 ways[HG_TIMED_WAYS];
};
