/* SPDX-License-Identifier: MIT */
/* Finds the interfaces that the name `default-route` stands for. */
#pragma once

#include "dataplane/host/network.h"

#define DEFAULT_ROUTE "default-route"

struct default_route {
	char interfaces[HG_MAX_INTERFACES][IF_NAMESIZE];
	size_t interface_count;
	struct error failure; /* why there are none */
};

/*
 * Follows each default route of the main table, in both families and at any metric, down to the
 * interface that should be filtered: a VLAN's parent, and a bridge's port that faces the network.
 */
struct default_route default_route_find(void);

bool default_route_is_named(const struct config *config);

/* Replaces `default-route` among @config's interfaces with those of @route, if it can. */
void default_route_apply(const struct default_route *route, struct config *config);

/* Fails, with the cause, if default_route_apply() had to leave the name in @config. */
int default_route_check(const struct default_route *route, const struct config *config,
			struct error *err);
