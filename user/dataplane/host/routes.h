/* SPDX-License-Identifier: MIT */
/* Works out where the kernel would send a packet, as seen from each filtered interface. */
#pragma once

#include "abi/replies.h"
#include "dataplane/host/network.h"

/* A host with more has routers for peers, and they take a reply back as it came. */
#define MAX_KERNEL_ROUTES 4000

#define ROUTE_GROUPS (RTMGRP_LINK | RTMGRP_NEIGH | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE)

struct reply_route {
	struct hg_route_key key;
	struct hg_route route;
	uint64_t rank; /* Of the routes to one prefix, the lowest counts. */
};

/* They are sorted by key, and each key is there once. */
struct reply_routes {
	struct reply_route *items;
	size_t count;
};

/*
 * @filtered has the index of the interface at each position, or 0. Fails with -E2BIG, and finds
 * nothing, if the kernel has too many routes.
 */
int reply_routes_read(const struct interfaces *all, const int *filtered, size_t filtered_count,
		      struct reply_routes *out, struct error *err);
bool reply_routes_have(const struct reply_routes *routes, const struct hg_route_key *key);
void cleanup_reply_routes(struct reply_routes *routes);
