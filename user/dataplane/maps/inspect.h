/* SPDX-License-Identifier: MIT */
/* Reads what the XDP program would find for one address, and disturbs nothing. */
#pragma once

#include "dataplane/publish.h"
#include "limit/tier_choice.h"

/* What chooses a packet's bucket. Only a rule with `per.with` looks past the address. */
struct flow {
	struct prefix address, destination;
	uint16_t port, source_port;
	unsigned int known;	  /* enum hg_with: which of the last three fields are filled in */
	uint8_t protocol, traits; /* as in struct hg_headers; only a sampled refusal has them */
};

/* Its class in one of the prefix tables. */
uint32_t inspect_class(const struct ruleset *ruleset, enum hg_prefix_table which,
		       const struct prefix *address);

/* Returns the class among sources of the IPv4 client behind a NAT64 @source; or 0. */
uint32_t inspect_translated_class(const struct ruleset *ruleset, const struct prefix *source);

/* The prefix that @rule counts as one source, unless it is `per: all`. */
struct prefix inspect_source(const struct dataplane *dataplane, const struct hg_rule *rule,
			     const struct prefix *address);

/* Returns the key of the fleet quota entry that a packet of @flow is charged to. */
struct hg_quota_key inspect_quota_key(const struct dataplane *dataplane, const struct hg_rule *rule,
				      const struct hg_tier *tier, const struct flow *flow);

enum hg_cover inspect_trust(const struct dataplane *dataplane, const struct prefix *address);

/* What its source has spent of @tier's bucket, in clock units. */
uint64_t inspect_debt(const struct dataplane *dataplane, const struct hg_rule *rule,
		      const struct hg_tier *tier, const struct flow *flow);

/* Whether a CPU remembers that the bucket had no token for it at @since_ns or later. */
bool inspect_was_refused(const struct dataplane *dataplane, const struct hg_rule *rule,
			 const struct hg_tier *tier, const struct flow *flow, uint64_t since_ns);

/* What its source has spent of a window, in tokens. *@window is the one that it is now. */
struct hg_window_use inspect_window(const struct dataplane *dataplane, const struct hg_rule *rule,
				    const struct hg_tier *tier, const struct flow *flow,
				    struct hg_window *window);

/* How many packets count against its log, and how much longer each does, the newest first. */
size_t inspect_log(const struct dataplane *dataplane, const struct hg_rule *rule,
		   const struct hg_tier *tier, const struct flow *flow,
		   uint64_t left_ns[HG_MAX_LOG]);

/* The longest time for which any limit in force counts what a source has spent. */
double inspect_longest_refill_s(const struct hg_policy *policy);

/* 0 if it never was returning. */
uint64_t inspect_returning_until_ns(const struct dataplane *dataplane,
				    const struct prefix *address);

/* A protocol and port to which a source has come back. */
struct visit {
	uint8_t protocol;
	uint16_t port; /* 0 if the protocol has none */
	uint64_t until_ns;
};

struct visits {
	struct visit *items; /* The holder frees them. */
	size_t count;
};

struct visits inspect_visits(const struct dataplane *dataplane, const struct prefix *address);
