/* SPDX-License-Identifier: MIT */
/* Proposes conditions that much of an excess meets, and measures each in both traffics. */
#pragma once

#include "observe/floods/signature.h"

struct candidate {
	struct condition condition;
	double now_per_s, calm_per_s; /* of the packets that meet it */
};

struct candidates {
	struct candidate *items;
	size_t count;
};

void cleanup_candidates(struct candidates *candidates);

/* Returns the value of a @field with a number that has the most packets a second in excess. */
struct candidate commonest_in_excess(enum field field, const struct selection *now,
				     const struct selection *calm);

/* Leaves out the fields that @signature has, and the source, which says nothing if it is forged. */
struct candidates find_candidates(const struct signature *signature, const struct selection *now,
				  const struct selection *calm);
