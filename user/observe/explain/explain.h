/* SPDX-License-Identifier: MIT */
/*
 * Says what applies to one address and why, from the same maps that the XDP program reads.
 *
 *   explain.c        gathers the facts into a struct explanation (explanation.h)
 *   budget.h         finds each rule's limit for the address, and what is left of it on this host
 *   shared_budget.h  adds what is left of it in the fleet
 *   reach.h          finds the rules that no packet of the address gets to
 *   wording.h        draws the conclusion
 */
#pragma once

#include "control/api/api.h"
#include "dataplane/maps/inspect.h"
#include "dataplane/rules_in_force.h"
#include "observe/explain/explanation.h"

/* All that an explanation is read from. It is also the module of explain_routes. */
struct explainer {
	const struct dataplane *dataplane;
	const struct rules_in_force *rules;
	const struct bans *bans;
	struct fleet *fleet; /* or NULL */
	/*
	 * Gives the latest flow of @address that the rule has refused, or would have. With
	 * @is_ongoing, that must be one of many, and have come a moment ago. It may be NULL.
	 */
	bool (*recall_refusal)(void *context, const char *rule, const struct prefix *address,
			       bool is_ongoing, struct flow *out);
	void *context;
};

extern const struct api_route explain_routes[];

/* @explanation is freed when the handler returns. */
typedef void explanation_handler(void *context, const struct explanation *explanation);

/* Calls @done exactly once: before it returns, unless it has to ask Redis. */
void explain_address(const struct explainer *explainer, const struct flow *flow,
		     explanation_handler *done, void *context);

/*
 * Returns the time until the rule at @position admits a packet of @flow, and sets *@limit to
 * the limit that applies. The rule must have a rate. This never asks Redis.
 */
uint64_t explain_wait_ns(const struct explainer *explainer, size_t position,
			 const struct flow *flow, const struct limit **limit);
