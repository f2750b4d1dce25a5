/* SPDX-License-Identifier: MIT */
/*
 * Attaches the XDP program to the configured interfaces at the start, and later to each one that
 * appears, comes back, or is freed by another program.
 */
#pragma once

#include <event2/event.h>

#include "control/status/status.h"
#include "dataplane/rules_in_force.h"

struct reattach;

struct reattach_options {
	struct event_base *events;
	struct dataplane *dataplane;
	const struct rules_in_force *rules;
	/* Called after any interface of the host may have changed. */
	void (*on_change)(void *context);
	void *context;
};

/* Attaches nothing yet, but begins to watch, so that no change after reattach_all() is missed. */
int reattach_open(const struct reattach_options *options, struct reattach **out, struct error *err);
void reattach_close(struct reattach *reattach);

/* Attaches as links_attach() does, and keeps trying the interfaces that it had to leave out. */
int reattach_all(struct reattach *reattach, struct error *err);

/* Logs how each interface is filtered, or why it is not. */
void reattach_log_all(const struct reattach *reattach);

/* Adds to a status why an interface is not filtered, or why its driver refused native XDP. */
void reattach_report(const struct reattach *reattach, struct status *status);
