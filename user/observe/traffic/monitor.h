/* SPDX-License-Identifier: MIT */
/*
 * GET /v1/monitor returns samples of the latest packets. They are numbered, and a caller asks for
 * those from a number on, so any number of callers can follow them by polling.
 */
#pragma once

#include <sys/queue.h>

#include "control/api/api.h"
#include "observe/traffic/sampling.h"

/* The module of monitor_routes. It must outlive sampling_free(). */
struct monitor {
	struct sampling *sampling;
	const struct dataplane *dataplane;
	LIST_HEAD(, backlog) backlogs; /* one for each selection of packets that somebody polls */
};

extern const struct api_route monitor_routes[];
