/* SPDX-License-Identifier: MIT */
/* Writes metrics in Prometheus's text format. */
#pragma once

#include <event2/buffer.h>

struct metric {
	struct evbuffer *out;
	const char *name; /* without "headgate_" */
};

/*
 * Writes the HELP and TYPE lines. A name that ends in "_total" is a counter, and any other a gauge.
 */
struct metric metric_begin(struct evbuffer *out, const char *name, const char *help);

/* Writes one sample. Its labels follow as pairs of name and value; the values are escaped here. */
#define metric_add(metric, value, ...)               \
	metric_add_labelled(metric, (double)(value), \
			    (const char *const[]){ NULL, ##__VA_ARGS__, NULL } + 1)
void metric_add_labelled(struct metric metric, double value, const char *const *labels);
