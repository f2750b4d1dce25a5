/* SPDX-License-Identifier: MIT */
/* Keeps include/abi/replies.h in step with this host, while a rule sends frames from XDP. */
#pragma once

#include <event2/event.h>

#include "dataplane/rules_in_force.h"

struct replies *replies_new(struct event_base *events, struct dataplane *dataplane,
			    const struct rules_in_force *rules);
void replies_free(struct replies *replies);

/* Call it after a switch of rules, and whenever an interface is attached. */
void replies_refresh(struct replies *replies);
