/* SPDX-License-Identifier: MIT */
/* Opens an incident at the first second of attack, adds each second to it, and ends it. */
#pragma once

#include "observe/floods/live.h"
#include "observe/incidents/wording.h"

struct recorder;

/* Everything here must outlive recorder_free(). */
struct recorder_options {
	struct event_base *events;
	const struct dataplane *dataplane;
	const struct rules_in_force *rules;
	struct sampling *sampling;
	const struct live_advice *calm; /* It keeps the record of calm traffic. */
	const char *host;

	/* Hears of the open incident every second, from when its vectors are known until it ends.
	 */
	void (*on_second)(void *context, struct incident *incident, bool has_changed);
	void *context;
};

/* Takes over @resumed, the incident that the last daemon left open, unless that is NULL. */
struct recorder *recorder_start(const struct recorder_options *options, struct incident *resumed);

/* Stops the recording, and adds the last samples to the open incident. */
void recorder_stop(struct recorder *recorder);
void recorder_free(struct recorder *recorder);

/* Returns the open incident, or NULL. */
struct incident *recorder_incident(struct recorder *recorder);
