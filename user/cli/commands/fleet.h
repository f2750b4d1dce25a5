/* SPDX-License-Identifier: MIT */
/* The lines about the fleet that `status` and `explain` print. */
#pragma once

#include "control/status/status.h"

/*
 * Prints a line such as "fleet  local in 3 of 64 shards, 2 hosts, last sync 4s ago". @shards
 * follows the state, and @remark ends the line. Either may be "".
 */
void render_sync_health(const char *label, const struct sync_health *health, const char *shards,
			const char *remark);
