/* SPDX-License-Identifier: MIT */
/* Keeps each `redirect` rule's target in the kernel for as long as it can take frames. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>

#include "control/status/status.h"
#include "dataplane/rules_in_force.h"

struct redirects *redirects_new(struct event_base *events, struct dataplane *dataplane,
				const struct rules_in_force *rules);
void redirects_free(struct redirects *redirects);

/*
 * Puts @config's targets in the idle policy's slots. With @strict, it fails if a target that is not
 * in use yet does not exist or is unsuitable.
 */
int redirects_prepare(struct redirects *redirects, const struct config *config, bool strict,
		      struct error *err);

/* Checks every target again. Call it after a switch of rules, and whenever an interface changes. */
void redirects_refresh(struct redirects *redirects);

void redirects_report(const struct redirects *redirects, struct status *status);
void redirects_metrics(const struct redirects *redirects, struct evbuffer *out);
