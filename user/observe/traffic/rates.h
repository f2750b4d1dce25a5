/* SPDX-License-Identifier: MIT */
/* Reads the counters every second, for the rates in `stats` and the timeline in `top`. */
#pragma once

#include <event2/event.h>

#include "base/json.h"
#include "dataplane/dataplane.h"

#define TIMELINE_STEPS 60
#define TIMELINE_STEP_S 5

struct rates;

/* All traffic that the counters have seen. */
struct totals {
	uint64_t packets, bytes, refused;
};

struct totals totals_read(const struct dataplane *dataplane);

/* Rounds to one decimal. */
double per_second(double amount, double seconds);

/* The program must be attached, and its counters settled. */
struct rates *rates_start(struct event_base *events, const struct dataplane *dataplane);

/* Takes NULL. */
void rates_stop(struct rates *rates);

/* Returns stats_json(), with the rates of the last one to two seconds. */
json_t *rates_stats(const struct rates *rates);

/* Gives the packets a second in each step, the latest last. Steps before the start are 0. */
void rates_timeline(const struct rates *rates, float out[TIMELINE_STEPS]);
