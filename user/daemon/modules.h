/* SPDX-License-Identifier: MIT */
/* Opens, starts and closes the daemon's modules, and gathers their `status` and metrics. */
#pragma once

#include <event2/event.h>

#include "daemon/options.h"
#include "dataplane/rules_in_force.h"

/* All that the daemon owns. Only this folder sees it: a module gets just what it needs. */
struct daemon {
	const struct daemon_options *options;
	struct event_base *events;
	int run_lock, pin_lock; /* descriptors that hold the folders' locks, or negative */
	struct rules_in_force rules;
	struct dataplane *dataplane;

	/* Each is NULL until its module has opened or started. */
	struct store *store;
	struct changes *changes;
	struct api *api;
	struct bans *bans;
	struct bans_api *bans_api;
	struct metrics *metrics;
	struct reattach *reattach;
	struct connections *connections;
	struct ingress_watch *ingress_watch;
	struct observers *observers;
	struct history *history;
	struct live_advice *live_advice;
	struct incidents *incidents;
	struct explainer *explainer;
	struct event *clock_stepped;
	struct actions *actions;
	struct pause *pause;
	struct leaving *leaving;
	struct fleet *fleet; /* NULL if this host is in no fleet */
};

/* Does all that can fail, and disturbs no program that is running. The new one must be loaded. */
int modules_open(struct daemon *daemon, struct error *err);

/* Sets the modules going, once the program is attached and its rules are in force. */
void modules_start(struct daemon *daemon);

/* Closes whichever of them are open. They may still answer calls, so the API must be open. */
void modules_close(struct daemon *daemon);
