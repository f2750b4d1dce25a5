/* SPDX-License-Identifier: MIT */
/*
 * Keeps XDP's view of the interfaces current, and reports one whose frames are nearly all
 * malformed. It only reports: a flood of bad frames must never turn filtering off.
 */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>
#include <jansson.h>

#include "control/status/status.h"
#include "dataplane/dataplane.h"

struct ingress_watch;

int ingress_watch_open(struct event_base *events, struct dataplane *dataplane,
		       struct ingress_watch **out, struct error *err);

/* Call it as soon as the program is attached and its rules are in force. */
void ingress_watch_start(struct ingress_watch *watch);
void ingress_watch_close(struct ingress_watch *watch);

void ingress_watch_report(const struct ingress_watch *watch, struct status *status);
void ingress_watch_metrics(const struct ingress_watch *watch, struct evbuffer *out);
