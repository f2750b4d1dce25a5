/* SPDX-License-Identifier: MIT */
/*
 * Keeps one record for each attack, and tells the operator of it.
 *
 *   incidents.c   connects the rest, stores the open incident, and serves the routes
 *   meter.h       measures each second, and frames.h keeps some of its headers
 *   detector.h    decides whether it is one of attack
 *   recorder.h    adds it to an incident.h
 *   vectors.h     says what the attack consists of, and flowspec.h what an upstream could drop
 *   shelf.h       stores incidents
 *   pager.h       announces them, in the words of wording.h, through notifier.h
 *   fleet_sum.h   adds up the hosts
 *   page.h        prints one as HTML, with its chart.h
 */
#pragma once

#include "fleet/fleet.h"
#include "observe/floods/live.h"
#include "observe/history/archive.h"

struct incidents;

/* Everything here must outlive incidents_stop(). */
struct incidents_options {
	struct event_base *events;
	const struct dataplane *dataplane;
	const struct rules_in_force *rules;
	struct sampling *sampling;
	const struct live_advice *calm;
	struct archive *archive;
	struct fleet *fleet; /* or NULL */
};

/* Adds the routes, and touches no file. */
struct incidents *incidents_open(const struct incidents_options *options, struct api *api);
void incidents_start(struct incidents *incidents);

/* Hands the open incident to the archive. Takes NULL. */
void incidents_stop(struct incidents *incidents);

/* The archive and the fleet must have closed, since their calls refer to @incidents. Takes NULL. */
void incidents_free(struct incidents *incidents);

/* This is a question_handler. */
void incidents_answer(void *incidents, const char *id, const char *question);

void incidents_report(const struct incidents *incidents, struct status *status);
void incidents_metrics(const struct incidents *incidents, struct evbuffer *out);
