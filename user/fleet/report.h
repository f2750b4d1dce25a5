/* SPDX-License-Identifier: MIT */
/* What operators see of the fleet. A NULL fleet means that this host is in none. */
#pragma once

#include <event2/buffer.h>

#include "control/status/status.h"
#include "fleet/fleet.h"

/* Adds what only the daemon knows, after status_from_kernel() has filled in the rest. */
void fleet_report(const struct fleet *fleet, struct status *status);

void fleet_metrics(const struct fleet *fleet, const struct hg_counters *counters,
		   struct evbuffer *out);

/* GET /v1/fleet. Register it with the fleet as its module. */
extern const struct api_route fleet_routes[];
