/* SPDX-License-Identifier: MIT */
/*
 * Makes the guard hold after a ban was made too, by following this host's addresses and routers.
 * XDP bans by itself, so it gets a list of what it must not ban, and an automatic ban that has come
 * to cover one of them is lifted. Any other such ban is suspended for as long as it does, unless it
 * was forced.
 */
#pragma once

#include "control/bans/guard.h"
#include "control/bans/tables.h"
#include "control/status/status.h"

struct guard_watch {
	/* The owner sets these two, and zeroes the rest. */
	struct ban_guard *guard;
	struct ban_tables *tables;

	struct event *timer, *network_changed;
	bool lengths[HG_FAMILIES][129]; /* of the prefixes that any rule has been able to ban */
	bool has_failed;
};

/* Starts the watch if need be, and guards against the rules of @config too from now on. */
void guard_watch_cover(struct guard_watch *watch, const struct config *config);

/* Adds a problem if a ban is suspended. */
void guard_watch_report(const struct guard_watch *watch, struct status *status);
void cleanup_guard_watch(struct guard_watch *watch);
