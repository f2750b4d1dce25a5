/* SPDX-License-Identifier: MIT */
/* Reads what `protect` is doing right now. It needs no daemon. */
#pragma once

#include "kernel/dataplane.h"

enum service_state {
	SERVICE_SHEDDING,
	SERVICE_BACKED_OFF, /* Those that it refused came back, so it takes them for a crowd. */
	SERVICE_BUSY, /* Far more than the floor passes, from senders that behave like clients. */
};

struct watched_service {
	struct text name; /* such as "tcp/443" */
	enum service_state state;
	uint64_t refused_per_s, passed_per_s;
};

struct watched_services {
	struct watched_service
		*items; /* The holder frees them. The one that refuses most is first. */
	size_t count;
};

struct watched_services protect_services(const struct dataplane *dataplane);

const char *service_state_text(enum service_state state);
