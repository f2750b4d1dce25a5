/* SPDX-License-Identifier: MIT */
/* Tells XDP the Unix time. Window rules align to it, but XDP can read only the monotonic clock. */
#pragma once

#include <event2/event.h>

#include "dataplane/dataplane.h"

/*
 * Writes the offset between the two clocks to the globals, now and whenever the wall clock is set.
 */
int wall_clock_start(struct event_base *events, struct dataplane *dataplane, struct event **out,
		     struct error *err);
void wall_clock_stop(struct event *stepped);
