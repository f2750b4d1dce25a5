/* SPDX-License-Identifier: MIT */
/*
 * Posts messages to the URL of `notify`, in order, on a thread. It tries a message again for an
 * hour. Nothing that it logs or reports has any part of the URL.
 */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>

#include "control/status/status.h"
#include "dataplane/rules_in_force.h"

struct notifier;

struct notifier *notifier_new(struct event_base *events, const struct rules_in_force *rules);

/* Gives a post that is under way a second to finish, and drops the others. */
void notifier_free(struct notifier *notifier);

bool notifier_is_on(const struct notifier *notifier);

/* Does nothing if the file has no `notify`. */
void notifier_send(struct notifier *notifier, const json_t *message);

/* Returns whether a message waits that the receiver has failed to take. */
bool notifier_is_behind(const struct notifier *notifier);

void notifier_report(const struct notifier *notifier, struct status *status);
void notifier_metrics(const struct notifier *notifier, struct evbuffer *out);
