/* SPDX-License-Identifier: MIT */
/* GET /v1/top: the heaviest groups of packets, on this host or in the whole fleet. */
#pragma once

#include "fleet/fleet.h"
#include "observe/traffic/top_measurement.h"

/* The module of top_routes. It must outlive sampling_free(). */
struct top {
	struct top_sources sources;
	const struct rules_in_force *rules;
	struct fleet *fleet; /* or NULL */
	size_t answers_under_way;
};

extern const struct api_route top_routes[];

/* Answers @question if it is one of `top --fleet`. */
void top_answer(struct top *top, const char *id, const char *question);
