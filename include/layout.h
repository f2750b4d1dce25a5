/* SPDX-License-Identifier: MIT */
/*
 * Everything that the XDP program and user space must agree on. State that outlives the daemon is
 * pinned in parts, and each part's header gives its version; user/dataplane/pins.h has the
 * protocol. What this file defines itself is never pinned, and may change freely.
 */
#pragma once

#include "abi/actions.h"
#include "abi/sources/ban_trust.h"
#include "abi/sources/buckets.h"
#include "abi/sources/connections.h"
#include "abi/counters.h"
#include "abi/sources/drop_cache.h"
#include "abi/globals.h"
#include "abi/ingress.h"
#include "abi/nat64.h"
#include "abi/policy.h"
#include "abi/protect.h"
#include "abi/quota.h"
#include "abi/reasons.h"
#include "abi/replies.h"
#include "abi/sources/presence.h"
#include "abi/sources/returning.h"
#include "abi/sources/seen.h"
#include "abi/samples.h"
#include "limit/buckets.h"
#include "limit/flow_key.h"

/* The loader fixes these, so the verifier removes the branches that they rule out. */
struct hg_constants {
	__u32 sources;
	__u32 cache_sets;
	__u32 tick_ns;
	__u32 ticks_per_ns;	  /* times 2^32, rounded down */
	__u32 first_seen_entries; /* 0 without a fleet */
	__u32 online_cpus;
	__u32 replay; /* The time and the frame's length come from struct hg_replay. */
};

/*
 * Marks a copy of the program as a member of libxdp's dispatcher. An upgrade must add the new
 * member before it removes the old one, and a packet must not be charged by both. So a member
 * passes everything unless hg_globals.active_member is its key. Every release keeps this layout, to
 * find the members of any other.
 */
struct hg_member {
	__u64 key;
	char pin_dir[4096];
};

#define HG_MEMBER_SECTION ".rodata.member"

#define HG_CPU_STATE_BYTES 46848

/* `headgate replay` writes the first two fields before each frame, and XDP writes the others. */
struct hg_replay {
	__u64 now_ns;
	__u64 frame_bytes;
	__u32 verdict, reason;
};

/* A replay derives its ticks from its clock, as a kernel of about 250 Hz would. */
#define HG_REPLAY_TICK_NS (1U << 22)

/* Each kind of essential traffic has a budget of its own, so that none is a way to flood. */
#define HG_ESSENTIAL_PER_S 1000

enum hg_essential {
	HG_ESSENTIAL_NONE,
	HG_ESSENTIAL_NEIGHBOURS,
	HG_ESSENTIAL_BFD,
	HG_ESSENTIAL_VRRP,
	HG_ESSENTIAL_BGP,
	HG_ESSENTIAL_MLD,
	HG_ESSENTIAL_DHCP,
	HG_ESSENTIAL_PATH_MTU,
	HG_ESSENTIAL_ROUTING,
	HG_ESSENTIAL_DHCP_REQUEST,
	HG_ESSENTIAL_IGMP,
	HG_ESSENTIAL_KINDS,
};
