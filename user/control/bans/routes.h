/* SPDX-License-Identifier: MIT */
/* The API routes that change or list bans and trust, and the warnings that they reply with. */
#pragma once

#include "control/api/api.h"
#include "control/bans/bans.h"

/* What the routes work with. What the pointers refer to must outlive the API. */
struct bans_api {
	struct bans *bans;
	const struct dataplane *dataplane;
	const struct rules_in_force *rules;

	/*
	 * Sends a checked `--fleet` change to the fleet, and answers @call as an api_handler would.
	 * It takes over @warnings, which may be NULL.
	 */
	int (*publish)(void *context, struct api_call *call, const struct ban_trust_change *change,
		       json_t *warnings, struct error *err);
	void *context;
};

/* Their module is a struct bans_api. */
extern const struct api_route bans_routes[];
