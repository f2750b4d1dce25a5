/* SPDX-License-Identifier: MIT */
/* GET /v1/config. A file may hold many addresses, so the rules are printed off the event loop. */
#pragma once

#include <sys/queue.h>

#include "config/config.h"
#include "control/api/api.h"

LIST_HEAD(printouts, printout);

/* Answers @call with @config as it is now. Returns API_LATER, or a negative errno. */
int printout_start(struct printouts *printouts, struct event_base *events, struct api_call *call,
		   const struct config *config, struct error *err);

/* Waits for the printouts that are under way, and answers their calls. */
void printouts_finish(struct printouts *printouts);
