/* SPDX-License-Identifier: MIT */
/* GET /v1/stats: the counters and rates of this host, or of the whole fleet. */
#pragma once

#include "fleet/fleet.h"
#include "observe/traffic/rates.h"

/* The module of stats_routes. */
struct stats_api {
	const struct rates *rates;
	struct fleet *fleet; /* or NULL */
};

extern const struct api_route stats_routes[];

/* Answers @question if it is one of `stats --fleet`. */
void stats_answer(const struct stats_api *stats, const char *id, const char *question);
