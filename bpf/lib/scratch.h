/* SPDX-License-Identifier: MIT */
/*
 * State that only the BPF programs use. None of it is pinned, so it starts as zeros whenever a new
 * program is loaded, and its layout may change freely.
 */
#pragma once

#include <linux/ipv6.h>
#include <linux/tcp.h>

#include "lib/packet.h"

#define HG_REPLY_SLOTS 4096

/*
 * Each field is the time when a budget of replies is full again. Sources that hash to one slot
 * share it, which errs on the side of silence. Only a reply that is sent spends anything, so forged
 * sources cannot drain the slots.
 */
struct hg_reply_budget {
	__u64 all_full_ns;
	__u64 source_full_ns[HG_REPLY_SLOTS];
} __attribute__((aligned(64)));

/* All CPUs share these budgets, each of which holds a second's worth of packets. */
struct {
	__u64 essential_full_ns[HG_ESSENTIAL_KINDS];
	struct hg_reply_budget rejects, responses;
} budgets SEC(".data.budgets") = {};

#define HG_REFUSAL_WORDS 17

/* It has room past the longest header, so that an option can be read at any masked offset. */
union tcp_header {
	struct tcphdr fixed;
	__u8 bytes[64 + 8];
};

/* A packet's headers, as the kernel's helpers for SYN cookies take them. */
struct segment {
	struct ipv6hdr ip; /* or an IPv4 header */
	union tcp_header tcp;
};

/* A frame that XDP is about to send back. */
struct reply {
	__u16 link[(ETH_HLEN + MAX_VLAN_TAGS * sizeof(struct vlan_tag)) / 2];
	__u16 link_bytes;
	struct hg_route to_source, to_destination; /* of the packet that it answers */
	union {
		__u64 refusal[HG_REFUSAL_WORDS];
		union tcp_header syn_ack;
	};
};

/* The last address that was looked up among the host's own. The result holds for one tick. */
struct destination {
	struct hg_ban_trust_key key;
	__u64 tick_ns;
	bool is_own;
};

/*
 * A chain of calls has only 512 bytes of stack, so each CPU builds larger values here. Only the
 * destination and the reply outlast a step: validate_action() leaves the reply for carry_out().
 */
struct scratch {
	struct reply reply;
	struct {
		struct hg_ban_trust_key key;
		struct hg_ban_trust_entry entry;
		struct hg_source_key offender;
		struct hg_offence offence;
	} new_ban;
	struct segment segment;
	struct hg_headers awaited_ack;
	union hg_payload payload;
	struct bpf_fib_lookup route;
	struct destination destination;
	struct hg_log fresh_log; /* Its entries are zero from its head on. */
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct scratch);
} cpu_scratch SEC(".maps");

HG_INLINE struct scratch *this_scratch(void)
{
	return bpf_map_lookup_elem(&cpu_scratch, &(__u32){ 0 });
}

/* A datagram whose first fragment has passed; see fragments.h. */
struct passed_datagram {
	__u64 key;
	__u64 rules;
	__u32 until_s : 31, policy : 1; /* Two entries thus fill a cache line. */
	__u16 source_port, port;
	struct packet_cache cache;
};

/* A datagram whose first fragment was refused for @reason, or has not come yet. */
struct pending_datagram {
	__u64 key;
	__u32 until_s;
	__u32 early_bytes; /* of the later fragments that have passed */
	__u8 reason, policy;
};

#define PASSED_DATAGRAMS 16384
#define PENDING_DATAGRAMS 1024

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, PASSED_DATAGRAMS);
	__type(key, __u32);
	__type(value, struct passed_datagram);
} passed_datagrams SEC(".maps");

/* One byte of each of those keys. A flood's fragments find here that the table has nothing. */
struct datagram_tags {
	__u8 of_places[PASSED_DATAGRAMS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct datagram_tags);
} datagram_tags SEC(".maps");

/* A NIC spreads fragments over its queues by their addresses alone, so one CPU gets them all. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, PENDING_DATAGRAMS);
	__type(key, __u32);
	__type(value, struct pending_datagram);
} pending_datagrams SEC(".maps");

/* A sample of the cookies that XDP has sent; see action/cookie_check.h. */
struct sent_cookie {
	__u32 tag;
	__u16 sent_s;
	__u16 state; /* enum cookie_state */
};

#define SENT_COOKIES 16384

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, SENT_COOKIES);
	__type(key, __u32);
	__type(value, struct sent_cookie);
} sent_cookies SEC(".maps");

/* What one CPU has counted at a budget of `protect`, and not yet reported; see protect/watch.h. */
struct tally {
	__u32 budget_id, period;
	__u32 counts[HG_TALLIES];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, HG_WATCHES);
	__type(key, __u32);
	__type(value, struct tally);
} tallies SEC(".maps");

#define OWN_TRAILS 4096

/* See protect/strays.h. */
struct own_trails {
	__u32 of_flows[OWN_TRAILS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct own_trails);
} own_trails SEC(".maps");

#define BATCH_PACKETS 16
#define BATCH_QUEUED_WORDS 16

struct queued_packet {
	__u64 hash;
	union hg_address source;
	__u64 address_kind;
};

/* The packets that one CPU has admitted under one rule, and not yet charged; see limit/batch.h. */
struct batch {
	__u64 limit_key; /* names the limit that they came under */
	__u64 since_ns;	 /* None of them came before this time. */
	__u64 tick;
	__u32 unbatched; /* packets that were charged directly in @tick */
	__u32 count;
	__u64 queued[BATCH_QUEUED_WORDS]; /* a bit for each packet, chosen by its hash */
	struct queued_packet packets[BATCH_PACKETS];
	struct queued_packet current; /* the one that flushes, while the others use its arguments */
};

/* Tokens that one CPU has taken from a shared budget, and not used yet; see limit/lease.h. */
struct lease {
	__u64 key, units;
	__u64 tick; /* in which it was taken */
};

#define LEASES 64

/* The current packet is here too, since the stack has no room for it. */
struct cpu_state {
	struct packet packet;
	struct charge_args args;
	struct decision decision; /* of the rules so far */
	__u64 tick;		  /* of the current packet */
	__u32 strays;		  /* in @tick; see survey.h */
	__u32 attempt_period;	  /* See limit/retransmission.h. */
	__u32 attempt_load;	  /* its refused attempts, times the number of CPUs */
	__u8 wariness; /* For so many more packets, survey() fetches all that may be read. */
	__u8 last_met_protect; /* The last packet was left to `protect`. */
	struct lease leases[LEASES];
	struct batch batches[HG_MAX_RULES]; /* by the rule's position */
} __attribute__((aligned(64)));

_Static_assert(sizeof(struct cpu_state) == HG_CPU_STATE_BYTES, "user space adds this up");

/* This is no per-CPU array, whose values are at most 32 KiB. The loader sets its size. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct cpu_state);
} cpu_states SEC(".maps");

HG_INLINE struct cpu_state *this_cpu_state(void)
{
	return bpf_map_lookup_elem(&cpu_states, &(__u32){ bpf_get_smp_processor_id() });
}

/* The kernel keeps a map of under 32 KiB in its huge pages, which saves packets a TLB miss. */
#define NEAR_LIMIT_ENTRIES 8000

/* The deadlines are in units of eviction priority; see limit/near_limit.h. */
struct near_limit_filter {
	__u32 deadlines[NEAR_LIMIT_ENTRIES];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct near_limit_filter);
} near_limit SEC(".maps");
