/* SPDX-License-Identifier: MIT */
/*
 * Chooses what each exchange sends to Redis: derived entries first, then commands' changes, then
 * the refill. It also answers the commands that wait for their changes.
 */
#pragma once

#include "fleet/entries/state.h"

/*
 * Fills exchanger->outgoing. Either exchanger_outgoing_taken() or exchanger_outgoing_failed() must
 * follow.
 */
void exchanger_choose_outgoing(struct exchanger *exchanger);
/* @local_problem says why this host could not store or apply what it sent, or is NULL. */
void exchanger_outgoing_taken(struct exchanger *exchanger, const struct wire_answer *answer,
			      const char *local_problem);
void exchanger_outgoing_failed(struct exchanger *exchanger);

/*
 * Fails the waiting commands with @problem, except those of which Redis has taken a batch within
 * the last @patience_ns.
 */
void exchanger_fail_publications(struct exchanger *exchanger, const char *problem,
				 uint64_t patience_ns);
void exchanger_stop_publications(struct exchanger *exchanger);
bool exchanger_has_changes_to_send(const struct exchanger *exchanger);
