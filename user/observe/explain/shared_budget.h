/* SPDX-License-Identifier: MIT */
/*
 * The fleet's side of a budget, for rules with `scope: fleet`. Both functions take a NULL @fleet.
 */
#pragma once

#include "observe/explain/budget.h"
#include "observe/explain/explanation.h"

struct fleet;

/*
 * Adds the fleet's side to @facts, which must already describe this host's bucket. The balance
 * comes from Redis, because this host may never have seen the source.
 *
 * Returns true if Redis was asked. Then @facts must last until @done is called, which happens once,
 * in a later turn of the event loop, whether or not Redis answers.
 */
bool shared_budget_explain(struct fleet *fleet, const struct budget *budget,
			   struct explained_limit *facts, void (*done)(void *context),
			   void *context);

/* Returns the time until the source's quota admits a packet, going by the last sync. */
uint64_t shared_budget_wait_ns(struct fleet *fleet, const struct budget *budget);
