/* SPDX-License-Identifier: MIT */
/*
 * Chooses the rule against one service's excess. Every rule has a way past it that real clients
 * take by themselves, so it is safe even if the excess turns out to be real.
 */
#pragma once

#include "observe/floods/service.h"

#define LEAST_FLOOD_PER_S 200  /* A smaller excess troubles no host. */
#define ENOUGH_CALM_SAMPLES 30 /* of a service, to know its clients by */
#define MAX_HARMS 24	       /* the calm services that a rule is tried on */
#define MANY_SOURCES 10
#define MAX_EXEMPT 16

enum remedy {
	/* These have a rule. */
	REMEDY_LIMIT_SOURCES, /* Real clients stay under the rate. */
	REMEDY_CAP_UNASKED,   /* Real packets are `established`. */
	REMEDY_CAP_NEWCOMERS, /* Real clients try again, and are then `seen`. */

	/* These say why there is none. */
	NO_RULE_CONTAINED,
	NO_RULE_LIKE_CLIENTS,
	NO_RULE_MODEST_FORGERY, /* A cap with room for calm traffic would refuse too little. */
	NO_RULE_ODD_REPEATS,	/* They are unlike clients, but take the same way past a cap. */
	NO_RULE_FEW_FLOWS,
	NO_RULE_KNOWN_SOURCE,
	NO_RULE_LONG_EXEMPTION,
	NO_RULE_TOO_LITTLE_CALM,
};

/* What a rule does to the clients of one service, while the flood lasts. */
struct harm {
	struct signature service;
	double delayed; /* the share of its requests that need a second try, at most */
	size_t calm_samples;
};

/* One service's excess, and what to do about it. */
struct finding {
	struct signature service, signature;
	enum remedy remedy;
	uint64_t rate_per_s, burst;
	bool per_network;

	double arriving_per_s, passing_per_s, calm_per_s; /* of the service */
	double caught_per_s;				  /* of the excess */
	double refused_share;	/* of the packets that compete for a shared rate */
	double essential_per_s; /* of the excess, which pass before any rule */
	size_t sources, calm_samples;
	struct prefix heaviest_source;

	/* harm.h fills these. */
	struct harm harms[MAX_HARMS];
	size_t harm_count;
	double harm_per_s;

	/* in_force.h fills these. @refuser is the rule that refuses most of the service. */
	uint8_t refuser_reason;
	char refuser[HG_NAME_SIZE];
	bool refuser_needs_seen;
	struct range exempt[MAX_EXEMPT];
	size_t exempt_count;
};

/* The packets of one service. */
struct evidence {
	struct signature service;
	struct selection arriving, calm;
	struct selection neighbours; /* of a service of connections: the port's other packets now */
	double calm_neighbours_per_s;
};

static inline bool finding_has_rule(const struct finding *finding)
{
	return finding->remedy < NO_RULE_CONTAINED;
}

/* Returns false if the excess is not worth a word. */
bool choose_remedy(const struct evidence *evidence, struct finding *out);
