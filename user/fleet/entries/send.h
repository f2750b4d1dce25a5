/* SPDX-License-Identifier: MIT */
/*
 * Chooses what each exchange sends to Redis: derived entries first, then commands' changes, then
 * the refill. It also answers the commands that wait for their changes.
 */
#pragma once

#include "fleet/entries/state.h"

/*
 * Fills control->outgoing. Either control_outgoing_taken() or control_outgoing_failed() must
 * follow.
 */
void control_choose_outgoing(struct control *control);
/* @local_problem says why this host could not store or apply what it sent, or is NULL. */
void control_outgoing_taken(struct control *control, const struct control_answer *answer,
			    const char *local_problem);
void control_outgoing_failed(struct control *control);

/*
 * Fails the waiting commands with @problem, except those of which Redis has taken a batch within
 * the last @patience_ns.
 */
void control_fail_publications(struct control *control, const char *problem, uint64_t patience_ns);
void control_stop_publications(struct control *control);
bool control_has_changes_to_send(const struct control *control);
