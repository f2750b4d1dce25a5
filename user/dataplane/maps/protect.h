/* SPDX-License-Identifier: MIT */
/* Reads what `protect` is doing right now, which needs no daemon, and describes this host to it. */
#pragma once

#include "dataplane/dataplane.h"
#include "dataplane/host/network.h"

enum service_state {
	SERVICE_SHEDDING,
	SERVICE_WOULD_SHED, /* but for `observe` */
	SERVICE_BACKED_OFF, /* Those that it refused came back, so it takes them for a crowd. */
	SERVICE_BUSY, /* Far more than the floor passes, from senders that behave like clients. */
};

struct watched_service {
	struct text name; /* such as "tcp/443" */
	bool is_tcp;
	uint16_t port; /* or 0 */
	enum service_state state;
	bool is_busy; /* A service in any other state can be that too. */
	uint64_t refused_per_s, passed_per_s;
};

struct watched_services {
	struct watched_service
		*items; /* The holder frees them. The one that refuses most is first. */
	size_t count;
};

struct watched_services protect_services(const struct dataplane *dataplane);

/* Tells XDP which of the addresses that it sees are this host's own. */
void protect_set_own_addresses(const struct dataplane *dataplane, const struct neighbourhood *near);

const char *service_state_text(enum service_state state);
