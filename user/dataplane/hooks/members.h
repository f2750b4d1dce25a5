/* SPDX-License-Identifier: MIT */
/* Adds headgate to libxdp's dispatchers (dispatcher.h), and takes it out of them. */
#pragma once

#include "dataplane/dataplane.h"
#include "dataplane/host/network.h"

/* Returns what tells this program's members at this priority from all others. It is never 0. */
uint64_t member_key(const struct dataplane *dataplane, uint32_t priority);

/*
 * Adds a member to the dispatcher of @interface, which is made if there is none. @generic must be
 * the mode of any that exists. Returns 1, or 0 if the member was there already. If the driver is at
 * fault, it returns the driver's negative errno and leaves @err empty.
 */
int member_add(const struct dataplane *dataplane, const struct interface *interface,
	       uint32_t priority, bool generic, struct error *err);

enum which_members {
	ALL_MEMBERS,
	MEMBERS_STANDING_BY,
	MEMBERS_WITH_OTHER_KEYS, /* than @key */
};

/* Returns how many members it has removed, or a negative errno. A dispatcher goes with its last. */
int members_remove(const struct interface *interface, const char *pin_dir, enum which_members which,
		   uint64_t key, struct error *err);

/*
 * Makes every member of @pin_dir pass all packets, without libxdp, and then removes those that it
 * can find. Returns more than 0 if there were any, 0 if not, or a negative errno.
 */
int members_remove_everywhere(const char *pin_dir, struct error *err);
