/* SPDX-License-Identifier: MIT */
/* Holds what `top`, `monitor` and `stats` need, and answers the fleet's questions with it. */
#pragma once

#include "observe/traffic/monitor.h"
#include "observe/traffic/stats_routes.h"
#include "observe/traffic/top.h"

struct observers {
	struct sampling *sampling;
	struct rates *rates;
	struct top top;
	struct monitor monitor;
	struct stats_api stats;

	/* A later module may set these, to hear the fleet's questions too. */
	question_handler *other_listener;
	void *other_context;
};

/* Adds the routes. @fleet may be NULL, and must close after observers_close(). */
struct observers *observers_open(struct event_base *events, struct dataplane *dataplane,
				 const struct rules_in_force *rules, struct fleet *fleet,
				 struct api *api);

/* The fleet must have started. */
void observers_start(struct observers *observers, struct event_base *events);

/* Takes NULL. */
void observers_close(struct observers *observers);
