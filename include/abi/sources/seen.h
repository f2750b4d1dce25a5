/* SPDX-License-Identifier: MIT */
/*
 * The table of `spare: seen`, an array of cache lines in two areas. The first has the packets that
 * came for the first time in the last seconds. The second has the sources that came back, which a
 * flood of first packets therefore cannot evict.
 */
#pragma once

#include "abi/address.h"
#include "abi/sources/timed_set.h"

#define HG_SEEN_VERSION 4

#define HG_SEEN_AFTER_NS 200000000ULL
#define HG_FIRST_PACKET_LASTS_NS 6000000000ULL
#define HG_CAME_BACK_LASTS_NS (3600 * 1000000000ULL)

#define HG_FIRST_PACKETS_PER_LINE 14

/*
 * A ring of first packets. A Bloom filter would be smaller, but each of its false positives would
 * count as a source that came back, and a long flood would crowd the real ones out.
 */
struct hg_first_packets {
	__u32 head;	    /* when the ring was last written, and where it goes on */
	__u32 full_until_s; /* A packet found no room, so any packet may be its repeat. */
	__u32 entries[HG_FIRST_PACKETS_PER_LINE]; /* a fingerprint, and a time in the low bits */
};

union hg_seen_line {
	struct hg_first_packets first_packets;
	struct hg_timed_set came_back;
};

/* By default the rings are under half full at 500,000 new sources a second. */
HG_INLINE __u32 hg_first_packet_lines(__u32 sources)
{
	return hg_max(sources, HG_DEFAULT_SOURCES) / 8 * 15;
}

HG_INLINE __u32 hg_came_back_lines(__u32 sources)
{
	return hg_max(sources, HG_DEFAULT_SOURCES) / 4;
}
