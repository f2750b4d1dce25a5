/* SPDX-License-Identifier: MIT */
/* Looks a name up without blocking the event loop. */
#pragma once

#include <event2/event.h>
#include <sys/socket.h>

#include "config/fleet_config.h"

struct addresses {
	struct sockaddr_storage items[8];
	size_t count;
	int error; /* for gai_strerror(), with a count of zero */
};

/* @addresses is valid only during the call. */
typedef void resolve_done(void *context, const struct addresses *addresses);

/*
 * Starts a lookup, which frees itself and then calls @done, once. Returns NULL, with errno set, if
 * it cannot start.
 */
struct lookup *resolve_start(struct event_base *base, const struct endpoint *endpoint,
			     resolve_done *done, void *context);

/* Frees a lookup that has not finished. Its callback is not called. */
void resolve_cancel(struct lookup *lookup);
