/* SPDX-License-Identifier: MIT */
/* Reads what `protect` is doing right now, which needs no daemon, and describes this host to it. */
#pragma once

#include "config/prefix/prefixes.h"
#include "dataplane/dataplane.h"

enum service_state {
	SERVICE_SHEDDING,
	SERVICE_WOULD_SHED, /* but for `observe` */
	SERVICE_BACKED_OFF, /* Those that it refused came back, so it takes them for a crowd. */
	SERVICE_BUSY, /* Far more than the floor passes, from senders that behave like clients. */
};

struct watched_service {
	struct text name; /* such as "tcp/443" */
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

/* Tells XDP which destinations are this host's own. They must be sorted. Any thread may call it. */
void protect_set_own_prefixes(const struct dataplane *dataplane, const struct prefixes *own);

const char *service_state_text(enum service_state state);
