/* SPDX-License-Identifier: MIT */
/* The daemon's side of `suggest --live`: it keeps the last seconds, and the record of calm ones. */
#pragma once

#include "control/api/api.h"
#include "observe/floods/traffic.h"
#include "observe/traffic/sampling.h"

struct live_advice;

/* Everything here must outlive live_advice_close(). */
struct live_advice_options {
	struct event_base *events;
	const struct dataplane *dataplane;
	const struct rules_in_force *rules;
	struct sampling *sampling;
	const char *state_dir;
};

/* Adds the routes, and touches no file. */
struct live_advice *live_advice_open(const struct live_advice_options *options, struct api *api);
void live_advice_start(struct live_advice *live);

/* Saves the record. Takes NULL. */
void live_advice_close(struct live_advice *live);

/* Returns a copy of the record of calm traffic, which the caller frees. */
struct traffic live_advice_calm_traffic(const struct live_advice *live);

/* Returns the highest rate of passing traffic that is known to be real, or 0. */
double live_advice_real_per_s(const struct live_advice *live);

void live_advice_metrics(const struct live_advice *live, struct evbuffer *out);
