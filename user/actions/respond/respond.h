/* SPDX-License-Identifier: MIT */
/*
 * Runs the responder process while a rule has the action `respond`. The daemon accepts the
 * connections that XDP sends its way, and hands each to the process, unread and together with the
 * response to give. So the process needs no BPF map and no listening socket.
 */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>

#include "control/status/status.h"
#include "dataplane/rules_in_force.h"

struct explainer;
struct respond;

struct respond *respond_new(struct event_base *events, struct dataplane *dataplane,
			    const struct rules_in_force *rules, const struct explainer *explainer);
void respond_free(struct respond *respond);

/*
 * Reads the certificate if @config comes from a new file, and starts a process if one will be
 * needed. XDP sees none of this until respond_commit(). Only a @requested change fails for want of
 * a certificate.
 */
int respond_prepare(struct respond *respond, const struct config *config, bool requested,
		    struct error *err);
void respond_discard(struct respond *respond);

/*
 * Call it once the prepared rules are in force and the maps are pinned. Returns whether the
 * certificate changed.
 */
bool respond_commit(struct respond *respond);

void respond_report(const struct respond *respond, struct status *status);
void respond_metrics(const struct respond *respond, struct evbuffer *out);
