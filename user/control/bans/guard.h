/* SPDX-License-Identifier: MIT */
/*
 * Refuses a ban that would do nothing, because it is inside `allow`. Unless the ban is forced, also
 * refuses one that could cut this host off: a very wide prefix, or one that covers an address of
 * this host or of one of its routers.
 */
#pragma once

#include <event2/event.h>

#include "config/prefix/prefixes.h"
#include "dataplane/host/network.h"
#include "dataplane/rules_in_force.h"

struct ban_guard {
	/* The owner sets these two, and zeroes the rest. */
	struct event_base *events;
	const struct rules_in_force *rules;

	struct neighbourhood near;  /* this host's addresses and routers, as last read */
	uint64_t stale_ns;	    /* when to read them again; 0 if that is cheap, so always */
	struct route_read *reading; /* while another thread is reading them */
};

void cleanup_ban_guard(struct ban_guard *guard);

/* Brings @guard->near up to date. Returns 1 while that is under way; see ban_check.at_once. */
int ban_guard_refresh(struct ban_guard *guard, bool at_once, struct error *err);

/* How far the check of one ban has come. It starts zeroed, except for @at_once. */
struct ban_check {
	bool at_once;	     /* the caller holds up the loop, so stale routes beat a slow read */
	uint64_t allow_hash; /* of the `allow` list that @entry is an index into */
	size_t entry, prefix;
};

/*
 * Checks the sorted @prefixes for a few milliseconds. Returns 1 if there is more to check, 0 if the
 * ban may be made, -EPERM with a prefix that is at fault, or the error of reading the routes.
 */
int ban_guard_step(struct ban_guard *guard, struct ban_check *check,
		   const struct prefixes *prefixes, bool force, struct error *err);
