/* SPDX-License-Identifier: MIT */
/* The result of `headgate stats` and GET /v1/stats. It needs no daemon, so the CLI uses it too. */
#pragma once

#include "base/json.h"
#include "dataplane/dataplane.h"

/* What came of a packet that was to be rejected, redirected or responded to, by HG_ACTION_*. */
extern const char *const action_result_names[];

/* Reads the counters, and returns a new object. */
json_t *stats_json(const struct dataplane *dataplane);
