/* SPDX-License-Identifier: MIT */
/*
 * Compares traffic now with calm traffic, service by service. docs/dev/suggest.md has the method.
 *
 *   traffic.h    the two samples
 *   service.h    finds the service with the largest excess
 *   remedy.h     chooses its rule, by how its sources behave (flows.h, sources.h)
 *   refine.h     narrows the rule to a signature (signature.h), with conditions from candidates.h
 *   harm.h       tries the rule on calm traffic
 *   in_force.h   takes the rules in force into account
 *   report.h     prints it all
 *   live.h       feeds this in the daemon, which keeps a calm_record.h
 */
#pragma once

#include "observe/floods/remedy.h"

#define MAX_FINDINGS 12

struct diagnosis {
	struct finding findings[MAX_FINDINGS]; /* the largest excess first */
	size_t count;
	double arriving_per_s, passing_per_s, calm_per_s;
	double calm_seconds;
	size_t calm_samples;
};

/* Each traffic that has samples must cover some time. Any thread may run this. */
struct diagnosis diagnose(const struct traffic *now, const struct traffic *calm);

bool diagnosis_has_rule(const struct diagnosis *diagnosis);

/* Returns whether there is a rule, or a flood that is contained already. */
bool diagnosis_has_flood(const struct diagnosis *diagnosis);
