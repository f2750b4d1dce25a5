/* SPDX-License-Identifier: MIT */
/*
 * Runs the edits and the upkeep on the event loop. There are three lanes, which take turns of one
 * step: short edits, long edits, and the upkeep. So an urgent ban waits for two other steps at
 * most, and not for the end of a long list. Within a lane, changes are made in the order given.
 *
 * A queued change is first checked (guard.h) and then made (edit.h). Its commits run on another
 * thread, so that a slow disk does not hold up the loop, and no lane takes a step meanwhile.
 */
#pragma once

#include "control/bans/edit.h"
#include "control/bans/guard.h"

struct ban_queue;

/* @editor and @guard must outlive the queue. */
struct ban_queue *ban_queue_new(struct event_base *events, struct ban_editor *editor,
				struct ban_guard *guard);

/* Finishes the changes that are already durable. The others are taken back, with -ECANCELED. */
void ban_queue_free(struct ban_queue *queue);

/* See bans_submit(). */
void ban_queue_add(struct ban_queue *queue, struct ban_trust_change *change,
		   ban_trust_handler *done, void *argument);

/* Gives the upkeep turns again, until it has nothing left to do. */
void ban_queue_wake_upkeep(struct ban_queue *queue);
