/* SPDX-License-Identifier: MIT */
/*
 * Finds the limit that one rule puts on one address, and reads what is left of it on this host.
 * `explain` and Retry-After both ask here, and the choice is XDP's own (limit/tier_choice.h).
 */
#pragma once

#include "dataplane/maps/inspect.h"

/* It points into the rules in force, and so lasts only for this turn of the event loop. */
struct budget {
	const struct dataplane *dataplane;
	struct flow flow;
	const struct hg_rule *rule;
	unsigned int tier;
	const struct override *override; /* NULL for the rule's own limit */
	const struct limit *limit;
};

/* What a source has left of a limit. Tokens are packets or bytes, as in the limit's rate. */
struct balance {
	double tokens; /* below zero while the source owes more than the burst */
	double next_s; /* until one more packet fits than now, or 0 if the bucket is full */
	double full_s; /* until the bucket is full */
	/* The source is being limited, even if it has a few tokens at this instant. */
	bool exhausted;
};

/* The rule at @position must have a rate, and not `always`. */
struct budget budget_find(const struct dataplane *dataplane, const struct ruleset *ruleset,
			  size_t position, const struct flow *flow);

/* Reads the kernel's state, and spends no token. */
struct balance budget_balance(const struct budget *budget);

/* Returns the time until this host's bucket admits a full-sized packet, or 0 if it does now. */
uint64_t budget_wait_ns(const struct budget *budget);
