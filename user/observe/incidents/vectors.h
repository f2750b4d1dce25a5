/* SPDX-License-Identifier: MIT */
/* Says what a few seconds of attack consist of, with the tools in floods/. Any thread may run it.
 */
#pragma once

#include "observe/floods/traffic.h"
#include "observe/incidents/incident.h"

/* The samples of some seconds of attack. One that only `observe` let pass is TREATED_BUDGETED. */
struct stretch {
	struct traffic admitted, exceeded;
	uint64_t started_s, latest_s;
	bool has_surge; /* Without one, what passes freely is no part of the attack. */
	bool names_sources;
	double usual_per_s; /* of the traffic that passed before the attack */
};

void cleanup_stretch(struct stretch *stretch);

/* Fills the vectors, sources and other traffic of a zeroed @out. @calm may have no samples. */
void find_vectors(const struct stretch *stretch, const struct traffic *calm, struct incident *out);

/* Adds what find_vectors() has found. */
void add_findings(struct incident *incident, const struct incident *findings);

/* Takes back the finding that newcomers at @service were forged. Returns whether there was one. */
bool doubt_forgery(struct incident *incident, const char *service);
