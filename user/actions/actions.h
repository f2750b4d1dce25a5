/* SPDX-License-Identifier: MIT */
/*
 * Keeps what the actions need outside XDP, namely routes, redirect targets and the responder
 * process, in step with the rules in force.
 */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>

#include "control/status/status.h"
#include "dataplane/rules_in_force.h"

struct actions;
struct explainer;

/* Prepares for the first rules. It never fails, so that whatever works still protects. */
struct actions *actions_open(struct event_base *events, struct dataplane *dataplane,
			     const struct rules_in_force *rules, const struct explainer *explainer);
void actions_close(struct actions *actions);

/*
 * Does all that can fail before a switch to @config. A change that nobody @requested, such as a
 * revert, always succeeds: the packets of an action that cannot work are then dropped, and `status`
 * says so.
 */
int actions_prepare(struct actions *actions, const struct config *config, bool requested,
		    struct error *err);
void actions_discard(struct actions *actions);

/* Call it once the prepared rules are in force. Returns whether the certificate changed. */
bool actions_commit(struct actions *actions);

/* Checks the routes and the redirect targets again. */
void actions_interfaces_changed(struct actions *actions);

void actions_report(const struct actions *actions, struct status *status);
void actions_metrics(const struct actions *actions, const struct hg_counters *counters,
		     struct evbuffer *out);
