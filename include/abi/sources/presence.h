/* SPDX-License-Identifier: MIT */
/*
 * A presence filter says that a source is in none of some tables, which is true of nearly all of a
 * flood. It is a Bloom filter of prefixes that are cut to whole bytes, and is small enough to stay
 * in the CPU's cache. An error only sends a packet to the tables themselves.
 */
#pragma once

#include "abi/address.h"

#define HG_PRESENCE_VERSION 3

enum hg_presence_slot {
	HG_PRESENCE_OF_LISTS,	  /* The index of the policy is added to this. */
	HG_PRESENCE_OF_BANS = 2,  /* and of trust */
	HG_PRESENCE_OF_NEXT_BANS, /* This is being rebuilt, without the entries that have gone. */
	HG_PRESENCE_SLOTS,
};

/* A filter answers for two tables: HG_TABLE_LISTS and _SOURCES, or HG_BANNED and HG_TRUSTED. */
#define HG_PRESENCE_TABLES 2

#define HG_PRESENCE_INDEX_BITS 15
#define HG_PRESENCE_WORDS (1 << HG_PRESENCE_INDEX_BITS)

struct hg_presence_filter {
	__u32 is_built; /* Until it is, every source may be present. */
	__u32 shrink;	/* A small list uses only the first HG_PRESENCE_WORDS >> @shrink words. */
	/* Bit N says that some key has lost its last N bytes. */
	__u64 cuts[HG_PRESENCE_TABLES][HG_FAMILIES];
	__u64 unused[3];
	__u64 words[HG_PRESENCE_WORDS];
};

_Static_assert(sizeof(struct hg_presence_filter) == 64 + 256 * 1024, "pinned layout");
