/* SPDX-License-Identifier: MIT */
/*
 * The state of `protect`. Each budget admits a floor of unproven packets a second. A service is a
 * protocol and port, on any address, so that a flood gains nothing by spreading over addresses.
 */
#pragma once

#include "abi/address.h"
#include "abi/verifier.h"

#define HG_PROTECT_VERSION 12

#define HG_DEFAULT_FLOOR_PER_S 5000
#define HG_MIN_FLOOR_PER_S 10
#define HG_MAX_FLOOR_PER_S 10000000

enum hg_protect_mode {
	HG_PROTECT_OFF,
	HG_PROTECT_ON,
	HG_PROTECT_OBSERVE,
};

/* The first three are each followed by a budget for every port or protocol number. */
enum hg_budget_id {
	HG_BUDGET_TCP = 0,
	HG_BUDGET_UDP = 65536,
	HG_BUDGET_PROTOCOL = 2 * 65536,

	/* Both versions of ICMP share these two, which are in the places of their protocols. */
	HG_BUDGET_ICMP = HG_BUDGET_PROTOCOL + 1,
	HG_BUDGET_ICMP_ERRORS = HG_BUDGET_PROTOCOL + 58,

	/* Services that no real client uses share these too, so spreading over ports gains nothing.
	 */
	HG_BUDGET_IDLE_TCP = HG_BUDGET_PROTOCOL + 256,
	HG_BUDGET_IDLE_UDP,
	HG_BUDGET_IDLE_PROTOCOLS,

	/* So do the used ports of a range, such as those of RTP or passive FTP. */
	HG_BUDGET_RANGES_TCP,
	HG_BUDGET_RANGES_UDP,

	HG_BUDGET_STRAYS,	 /* TCP segments of no connection */
	HG_BUDGET_ORPHANS,	 /* later fragments of no datagram */
	HG_BUDGET_SECOND_CHANCE, /* repeats that look like junk, but may be a real client's */
	HG_BUDGET_SECOND_SYN,	 /* the same for SYNs, which reflectors thus cannot use up */
	HG_BUDGET_TIME_REQUESTS, /* of NTP */
	HG_BUDGETS,
};

#define HG_SHARED_BUDGETS (HG_BUDGETS - HG_BUDGET_IDLE_TCP)

/* The two ages are in units of 69 s, and wrap after 52 days. Each time is 0 for never. */
#define HG_SERVICE_TIME_SHIFT 36
#define HG_SERVICE_LASTS (24 * 3600 * 1000000000ULL >> HG_SERVICE_TIME_SHIFT)

struct hg_budget {
	__u64 full_ns;	    /* when it is full again */
	__u16 used_at;	    /* when a real client last used the service */
	__u16 answered_at;  /* when it last answered anybody */
	__u16 counted_s;    /* the second that @repeats is of */
	__u8 repeats;	    /* of packets that came again, while it was not known to be open */
	__u8 earned_tokens; /* from real clients, for when a flood empties the budget of ranges */
};

#define HG_BLOCK_PORTS 1024
#define HG_PORT_BLOCKS (HG_BUDGET_PROTOCOL / HG_BLOCK_PORTS)

/* Tells whether so many neighbouring ports are in use that they are a range. */
struct hg_port_block {
	__u16 range_at; /* when they last were */
	__u16 groups_since;
	__u32 groups; /* has a bit for each group of ports that has been used since then */
};

enum hg_tally {
	HG_TALLY_REFUSED,
	HG_TALLY_PASSED,  /* without an open TCP or QUIC connection */
	HG_TALLY_RETRIED, /* came again a moment after the first try */
	HG_TALLY_EXTRA,	  /* took a token of the extra budget */
	HG_TALLIES,
};

/* The first two are read as rates, so they outlast their epoch. */
#define HG_RATE_TALLIES 2

/* An epoch lasts 268 ms. */
#define HG_EPOCH_SHIFT 28

/* What has lately happened at a budget that refuses or is busy. It is kept for two more seconds. */
struct hg_watch {
	__u32 budget_id;
	__u32 epoch;
	__u32 counts[HG_TALLIES];	    /* in @epoch */
	__u32 last_counts[HG_RATE_TALLIES]; /* in the epoch before it */
	__u32 refused_epoch;		    /* the last one with a refusal */
	__u32 unanswered_epochs;	    /* in a row, in which the refused did not retry */
	__u32 is_new; /* @epoch is counted only in part, so it cannot size an extra budget. */

	/* While it backs off, the service has an extra budget. */
	__u32 proven_cost_ns; /* what a token cost when retries last showed the crowd to be real */
	__u64 extra_full_ns;
	__u32 extra_cost_ns; /* or 0 */
	__u32 extra_needed_epoch;
};

/* The kinds of packet that have a reserve. A stray ACK has 0, plus the first two as flags.
 */
enum hg_shape {
	HG_SHAPE_DATA = 1,
	HG_SHAPE_OPTIONS = 2,
	HG_SHAPE_SYN_ACK = 4,
	HG_SHAPE_RESET,
	HG_SHAPE_DNS_ANSWER,
	HG_SHAPE_FRAGMENTED_DNS_ANSWER,
	HG_SHAPE_QUERY_OF_A_POOL,
	HG_SHAPES,
};

#define HG_RESERVE_PORTS 128

/* See bpf/protect/reserves.h. */
struct hg_reserve {
	__u64 full_ns;
	__u64 port_full_ns[HG_RESERVE_PORTS];
};

/* The host's addresses and local routes. An address beyond these is taken for a guest's. */
#define HG_MAX_OWN_PREFIXES 65536

#define HG_TRAILS 32768
#define HG_ONE_WAY_SLOTS 4096
#define HG_WATCH_LASTS_EPOCHS 8
#define HG_SERVICE_WATCHES 1024
#define HG_WATCHES (HG_SHARED_BUDGETS + HG_SERVICE_WATCHES)
#define HG_SECOND_CHANCE_SLOTS 4096

struct hg_protect {
	struct hg_watch watches[HG_WATCHES];
	__u64 second_chance_full_ns[2][HG_SECOND_CHANCE_SLOTS]; /* by budget, and by source */
	struct hg_reserve reserves[HG_SHAPES];
	__u32 trails[HG_TRAILS];	    /* see bpf/protect/strays.h */
	__u16 one_way_at[HG_ONE_WAY_SLOTS]; /* by guest; see bpf/protect/unseen_requests.h */
	struct hg_port_block port_blocks[HG_PORT_BLOCKS];
	struct hg_budget budgets[HG_BUDGETS];
	__u8 watch_choices[HG_BUDGET_IDLE_TCP]; /* by service; see hg_watch_index() */
};

_Static_assert(sizeof(struct hg_watch) == 64 && sizeof(struct hg_budget) == 16, "pinned layout");

HG_INLINE __u16 hg_service_time(__u64 now_ns)
{
	return now_ns >> HG_SERVICE_TIME_SHIFT | 1;
}

HG_INLINE bool hg_is_recent(__u16 time, __u64 now_ns)
{
	return time && (__u16)(hg_service_time(now_ns) + 2 - time) <= HG_SERVICE_LASTS;
}

/* The first block has the well-known ports, which are never a range. */
HG_INLINE bool hg_may_be_in_a_range(__u32 service)
{
	return service < HG_BUDGET_PROTOCOL && (__u16)service >= HG_BLOCK_PORTS;
}

HG_INLINE __u64 hg_block_of(__u32 service)
{
	return bounded(service / HG_BLOCK_PORTS, HG_PORT_BLOCKS);
}

#define HG_NO_SHARED_BUDGET 0

/* Returns the budget on which @budget draws besides its own. */
HG_INLINE __u32 hg_shared_budget_of(const struct hg_protect *state, const struct hg_budget *budget,
				    __u32 budget_id, __u64 now_ns)
{
	if (budget_id >= HG_BUDGET_IDLE_TCP)
		return HG_NO_SHARED_BUDGET;
	if (!hg_is_recent(budget->used_at, now_ns))
		return HG_BUDGET_IDLE_TCP + budget_id / HG_BUDGET_UDP;
	if (hg_may_be_in_a_range(budget_id) &&
	    hg_is_recent(state->port_blocks[hg_block_of(budget_id)].range_at, now_ns))
		return HG_BUDGET_RANGES_TCP + budget_id / HG_BUDGET_UDP;
	return HG_NO_SHARED_BUDGET;
}

/* A service can choose among 256 watches. The step is odd, so that they all differ. */
HG_INLINE __u64 hg_watch_of_choice(__u32 service, __u8 choice)
{
	return HG_SHARED_BUDGETS + (service + choice * 5U) % HG_SERVICE_WATCHES;
}

/*
 * The shared budgets have the first watches to themselves. For a service this returns the watch
 * that it last took, which another may have taken since.
 */
HG_INLINE __u64 hg_watch_index(const struct hg_protect *state, __u32 budget_id)
{
	if (budget_id >= HG_BUDGET_IDLE_TCP)
		return budget_id - HG_BUDGET_IDLE_TCP;
	return hg_watch_of_choice(budget_id,
				  state->watch_choices[bounded(budget_id, HG_BUDGET_IDLE_TCP)]);
}

/* Another CPU's epoch may be one ahead. */
HG_INLINE bool hg_is_within_epochs(__u32 then, __u32 now, __u32 epochs)
{
	return now + 1 - then <= epochs + 1;
}

HG_INLINE bool hg_backs_off(const struct hg_watch *watch, __u32 epoch)
{
	return watch->extra_cost_ns &&
	       hg_is_within_epochs(watch->extra_needed_epoch, epoch, HG_WATCH_LASTS_EPOCHS);
}
