/* SPDX-License-Identifier: MIT */
/* Adds up the hosts' incidents. Those that overlap in time, or nearly do, are one. */
#pragma once

#include "fleet/fleet.h"
#include "observe/incidents/incident.h"

#define FLEET_SUM_INCIDENTS 100 /* of each host */
#define FLEET_SUM_TIMELINES 20	/* The newest incidents are added second by second. */

/* @sum is the reply of GET /v1/incidents, or NULL on failure. The caller keeps it. */
typedef void fleet_sum_handler(void *context, json_t *sum, int rc, const struct error *err);

/* On success, @done is called later, exactly once. */
int fleet_sum_ask(struct fleet *fleet, uint64_t since_s, fleet_sum_handler *done, void *context,
		  struct error *err);

/* Returns whether @question is one of fleet_sum_ask(), and gives its argument. */
bool fleet_sum_is_asked(const char *question, uint64_t *since_s);

/* Returns a host's answer, which the caller frees. @incidents are brief or full, the newest first.
 */
char *fleet_sum_answer(const json_t *incidents);

/* Returns the reply of GET /v1/incidents. */
json_t *fleet_sum_of(const struct answer *answers, size_t count);
