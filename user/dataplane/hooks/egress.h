/* SPDX-License-Identifier: MIT */
/*
 * Attaches the egress program so that it outlives the daemon. From Linux 6.6 on, that is a pinned
 * tcx link at the head of the chain, which needs no qdisc and which no tc command removes. Before,
 * it is a tc filter.
 */
#pragma once

#include "dataplane/dataplane.h"
#include "dataplane/host/network.h"

/* How sure it is that the program sees all that leaves, from the least to the most. */
enum egress_hold {
	EGRESS_ABSENT,
	EGRESS_BEHIND, /* Another filter runs first, and may end the chain. */
	EGRESS_FILTER, /* A change of the qdisc would remove it. */
	EGRESS_LINK,
};

/*
 * Puts this run's program on the interface, in place of an earlier run's. Returns an enum
 * egress_hold, or a negative errno.
 */
int egress_attach(const struct dataplane *dataplane, const struct interface *interface,
		  struct error *err);

bool egress_is_attached(const char *pin_dir, int index);
void egress_detach(const char *pin_dir, int index);

/* Removes the links of every interface, and the filters of those in this network namespace. */
void egress_detach_all(const char *pin_dir);
