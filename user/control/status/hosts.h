/* SPDX-License-Identifier: MIT */
/*
 * The result of `headgate fleet` and GET /v1/fleet, as plain data. It owns all that it points to.
 */
#pragma once

#include "control/status/codec.h"

struct fleet_host {
	char *name;
	bool self;
	bool live; /* it synced recently enough to count as one of the fleet */
	double last_sync_seconds;
	char *rules_digest; /* only the first few characters */
	bool rules_agree;   /* with those of the host that was asked */
};

struct fleet_hosts {
	char *namespace;
	bool rules_agree; /* on every live host */
	struct fleet_host *items;
	size_t count;
};

json_t *fleet_hosts_encode(const struct fleet_hosts *hosts);

/* Fills @hosts, which must be zeroed. The caller frees it whether or not this succeeds. */
int fleet_hosts_decode(const json_t *json, struct fleet_hosts *hosts, struct error *err);
void cleanup_fleet_hosts(struct fleet_hosts *hosts);
