/* SPDX-License-Identifier: MIT */
/* Lifts the entries of a fleet that this host has left. It would never hear that they had ended. */
#pragma once

#include "fleet/receive.h"

struct leaving;

/*
 * Does that now, or else as soon as the store can be written. @mirror is NULL if this host is in no
 * fleet, and must otherwise outlive the result.
 */
struct leaving *leaving_start(struct event_base *events, const struct fleet_receiver *receiver,
			      struct mirror *mirror, const char *state_dir);

/* Takes NULL. */
void leaving_free(struct leaving *leaving);
