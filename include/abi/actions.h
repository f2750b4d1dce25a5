/* SPDX-License-Identifier: MIT */
/* What the actions keep in the kernel. */
#pragma once

#include "abi/address.h"

#define HG_ACTIONS_VERSION 1

/*
 * What came of a packet that got one of those verdicts. Unless it is done or queued, it is dropped.
 */
#define HG_ACTION_RESULTS(X)            \
	X(DONE, "done")                 \
	X(UNANSWERABLE, "unanswerable") \
	X(OVER_BUDGET, "over-budget")   \
	X(NO_TARGET, "no-target")       \
	X(TOO_LONG, "too-long")         \
	X(NO_RESPONDER, "no-responder") \
	X(NO_LISTENER, "no-listener")   \
	X(NO_COOKIES, "no-cookies")     \
	X(QUEUED, "queued")             \
	X(DUPLICATE, "duplicate")

#define HG_ACTION_RESULT_ENUM(name, word) HG_ACTION_##name,

enum hg_action_result {
	HG_ACTION_RESULTS(HG_ACTION_RESULT_ENUM) HG_ACTION_RESULT_COUNT
};

/* A second's worth of each may go at once. */
#define HG_REPLIES_PER_SOURCE_PER_S 20
#define HG_REJECTS_PER_S 1000
#define HG_RESPONSES_PER_S 500

/* The key leaves out the destination, which NAT may change between XDP and the socket. */
struct hg_client {
	__be32 address[4];
	__be16 port;
	__u16 family;
};

/* XDP adds this to say that a client's connection is the responder's. */
struct hg_respond_entry {
	__u64 noted_ns;
	__u16 port; /* the destination, in host order */
	__u16 rule_id;
	__u32 unsteered; /* SYNs that XDP passed, and that have reached no socket lookup yet */
};

/* An entry lasts for the least Retry-After, so a client that waits may use its port again. */
#define HG_RESPOND_ENTRY_NS 1000000000ULL

#define HG_MAX_RESPOND_ENTRIES 8192

_Static_assert(sizeof(struct hg_client) == 20, "pinned layout");
_Static_assert(sizeof(struct hg_respond_entry) == 16, "pinned layout");
