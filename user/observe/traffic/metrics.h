/* SPDX-License-Identifier: MIT */
/* Serves the Prometheus metrics on their own port. No label holds a source's address. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>

#include "config/config.h"
#include "control/status/status.h"
#include "dataplane/dataplane.h"

struct metrics;

struct metrics_options {
	struct event_base *events;
	const struct dataplane *dataplane;
	/* Appends the other modules' metrics to those that come from the kernel. */
	void (*write_modules)(void *context, const struct hg_counters *counters,
			      struct evbuffer *out);
	void *context;
};

/*
 * Returns NULL if @file has no `metrics` address. A busy port must not stop the limiting, so it is
 * only reported, and tried again.
 */
struct metrics *metrics_start(const struct metrics_options *options, const struct config *file);

/* Both accept a NULL @metrics. */
void metrics_stop(struct metrics *metrics);
void metrics_report(const struct metrics *metrics, struct status *status);
