/* SPDX-License-Identifier: MIT */
/* The kernel's two clocks, or a replay's. The precise one costs as much as parsing a packet. */
#pragma once

#include "lib/compiler.h"
#include "lib/maps.h"

HG_INLINE __u64 precise_time_ns(void)
{
	return unlikely(constants.replay) ? replay.now_ns : bpf_ktime_get_ns();
}

/* Returns the kernel's jiffies, which takes one load. */
HG_INLINE __u64 kernel_tick(void)
{
	return unlikely(constants.replay) ? replay.now_ns / HG_REPLAY_TICK_NS : bpf_jiffies64();
}

#define COARSE_TICK_MASK ((1ULL << 20) - 1)

/* The time of the first packet in a tick, with that tick in place of its last millisecond. */
__u64 coarse_clock SEC(".data.clock") = 0;

/* A program calls this first. Of the CPUs that race only one writes, so time never goes back. */
HG_INLINE void advance_coarse_clock(void)
{
	const __u64 before = READ_ONCE(coarse_clock), tick = kernel_tick() & COARSE_TICK_MASK;

	if (unlikely((before & COARSE_TICK_MASK) != tick))
		__sync_val_compare_and_swap(&coarse_clock, before,
					    (precise_time_ns() & ~COARSE_TICK_MASK) | tick);
}

/* This clock moves once a tick. Unlike the kernel's coarse clock, it takes no call. */
HG_INLINE __u64 coarse_time_ns(void)
{
	return unlikely(constants.replay) ? replay.now_ns :
					    READ_ONCE(coarse_clock) & ~COARSE_TICK_MASK;
}

HG_INLINE __u32 flow_time_s(void)
{
	return coarse_time_ns() >> HG_FLOW_TIME_SHIFT;
}

/* Returns how many whole ticks fit into @span_ns, which must be under four seconds. */
HG_INLINE __u64 ticks_in(__u64 span_ns)
{
	return span_ns * constants.ticks_per_ns >> 32;
}
