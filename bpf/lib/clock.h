/* SPDX-License-Identifier: MIT */
/* The kernel's two clocks, or a replay's. The precise one costs as much as parsing a packet. */
#pragma once

#include "lib/compiler.h"
#include "lib/maps.h"

HG_INLINE __u64 precise_time_ns(void)
{
	return unlikely(constants.replay) ? replay.now_ns : bpf_ktime_get_ns();
}

/* This clock moves once a tick. */
HG_INLINE __u64 coarse_time_ns(void)
{
	return unlikely(constants.replay) ? replay.now_ns : bpf_ktime_get_coarse_ns();
}

HG_INLINE __u32 flow_time_s(void)
{
	return coarse_time_ns() >> HG_FLOW_TIME_SHIFT;
}

/* Returns the kernel's jiffies, which takes one load. */
HG_INLINE __u64 kernel_tick(void)
{
	return unlikely(constants.replay) ? replay.now_ns / HG_REPLAY_TICK_NS : bpf_jiffies64();
}

/* Returns how many whole ticks fit into @span_ns, which must be under four seconds. */
HG_INLINE __u64 ticks_in(__u64 span_ns)
{
	return span_ns * constants.ticks_per_ns >> 32;
}
