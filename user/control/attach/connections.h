/* SPDX-License-Identifier: MIT */
/*
 * Supports the rules that follow connections. It keeps the egress program on every interface by
 * which replies can leave while one of them needs it, and tells XDP of the connections that are
 * open already.
 */
#pragma once

#include <event2/event.h>

#include "control/status/status.h"
#include "dataplane/rules_in_force.h"

struct connections;

struct connections *connections_new(struct event_base *events, struct dataplane *dataplane,
				    const struct rules_in_force *rules);
void connections_free(struct connections *connections);

/*
 * Call this before a switch to @config. Fails if that is the first to need the egress program, and
 * an interface does not take it: the rule would spare every packet.
 */
int connections_prepare(struct connections *connections, const struct config *config,
			struct error *err);

/* Follows the rules in force. Call it at the start, and after a switch, made or discarded. */
void connections_refresh(struct connections *connections);

void connections_report(const struct connections *connections, struct status *status);
