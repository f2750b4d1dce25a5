/* SPDX-License-Identifier: MIT */
/* Turns a vector into FlowSpec rules (RFC 8955 and 8956), and tries each on calm traffic. */
#pragma once

#include "observe/floods/sources.h"
#include "observe/incidents/incident.h"

struct upstream_case {
	const struct signature *service;
	const struct selection *flood; /* of one family, and not empty */
	const struct selection *calm;  /* all of calm traffic */
	const char *kind;
	struct prefix target;
	const struct address_groups *sources; /* NULL if they are forged, or must not be named */
};

/* Gives @vector its rules. It gets none if FlowSpec cannot describe it. */
void flowspec_propose(const struct upstream_case *upstream, struct vector *vector);

/* Prints the rules of all vectors as a part of bird.conf that exports nothing. */
void flowspec_print(FILE *out, const struct incident *incident);
