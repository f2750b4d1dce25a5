/* SPDX-License-Identifier: MIT */
/* The globals: the switches and small facts that XDP and user space both map. */
#pragma once

#include <stddef.h>

#include "abi/ingress.h"
#include "abi/quota.h"

#define HG_GLOBALS_VERSION 2

/* The secret key of hg_source_hash(). */
struct hg_seed {
	__u64 offset;
	__u64 multipliers[3]; /* odd */
};

struct hg_interface {
	char name[16];
	__u16 generic;	      /* the mode of its link, for as long as the link lives */
	__u16 program_losses; /* interface_program_losses(), when the driver got the program */
};

/* These tables exist only while a rule needs them. */
enum hg_optional_table {
	HG_OPTIONAL_LOGS,
	HG_OPTIONAL_RETURNING,
	HG_OPTIONAL_CONNECTIONS,
	HG_OPTIONAL_OFFENCES,
	HG_OPTIONAL_NOTES,
	HG_OPTIONAL_SEEN,
	HG_OPTIONAL_PROTECT,
	HG_OPTIONAL_TABLES,
};

#define HG_MAX_OPTIONAL_TABLES 8 /* Pinned arrays have room for this many. */

struct hg_globals {
	/* Every packet reads the first cache line, so it is seldom written. */
	__u32 sources;	       /* the capacity of each table of LRU buckets */
	__u32 lookups;	       /* HG_LOOKUP_* */
	__u64 paused_until_ns; /* or 0 */
	struct hg_seed seed;
	__u32 awaits_cookie_acks;  /* see bpf/action/cookie_check.h */
	__u32 egress_sure_until_s; /* After this, the egress program may be gone. */
	__u32 sample_burst;	   /* see struct hg_sampler; 0 while nobody wants samples */
	__u32 unbalanced_until_s;  /* No load balancer is at this host's addresses. */
	__u64 unix_offset_ns;	   /* Unix time less monotonic time; 0 in a replay */
	struct hg_audit audit;
	__u32 lacks_egress;	  /* An interface has not taken the egress program. */
	__u32 any_lacks_ethernet; /* of the interfaces */
	__u64 active_member;	  /* see struct hg_member */
	__u32 blind_until_s;	  /* Replies have lately left unseen; see bpf/connection/blind.h. */
	__u32 only_local_until_s; /* Nothing routes, bridges or translates what arrives. */

	struct hg_fleet fleet __attribute__((aligned(64)));

	/* Only user space reads the rest. */
	struct hg_interface interfaces[HG_MAX_INTERFACES];
	__u32 interface_count;
	__u32 optional_capacities[HG_MAX_OPTIONAL_TABLES]; /* 0 for a table that does not exist */
};

/* These never move, so that a pause, bans and trust outlast any change to the rest. */
_Static_assert(offsetof(struct hg_globals, lookups) == 4 &&
		       offsetof(struct hg_globals, paused_until_ns) == 8,
	       "the same in every version");
_Static_assert(sizeof(struct hg_globals) == 1536, "pinned layout");
_Static_assert(HG_OPTIONAL_TABLES <= HG_MAX_OPTIONAL_TABLES, "pinned layout");
