/* SPDX-License-Identifier: MIT */
/* One question that `top` asks the daemon, and its answer. */
#pragma once

#include "base/paths.h"
#include "observe/traffic/top_measurement.h"

struct top_query {
	struct paths paths;
	struct top_request request;
	const char *match; /* or NULL */

	json_t *reply; /* NULL if the query failed, and then @err says why */
	struct top_result result;
	struct error err;
};

int top_query_ask(struct top_query *query, struct error *err);

/* Frees the answer. */
void cleanup_top_query(struct top_query *query);
