/* SPDX-License-Identifier: MIT */
/*
 * Shares the XDP program's one ring of samples. Unless the file says `sampling: off`, a trickle
 * always flows, for the history and the record of calm traffic. While somebody watches with `top`
 * or `monitor`, it is twenty times as much.
 */
#pragma once

#include <event2/event.h>

#include "config/excerpt.h"
#include "dataplane/compile/sieve.h"
#include "dataplane/maps/sampler.h"
#include "dataplane/rules_in_force.h"

struct sampling;

/* A watcher's own struct begins with this. */
struct watcher {
	void (*on_sample)(struct watcher *watcher, const struct hg_sample *sample);
	/* It is called once, at @until_ns or in sampling_free(), and must free the watcher. */
	void (*on_end)(struct watcher *watcher);
	uint64_t until_ns;		   /* The watcher may move it later at any time. */
	struct config *filter;		   /* from sampling_watch() */
	struct sieve *sieve;		   /* of @filter's match */
	uint64_t all_samples, all_packets; /* since it began, whether or not they fit @filter */
};

struct sampling *sampling_new(struct event_base *events, struct dataplane *dataplane,
			      const struct rules_in_force *rules);

/* Starts the trickle. The program must be attached. */
void sampling_start(struct sampling *sampling);

/* Ends every watcher. Some hold API calls, so this comes before api_stop(). Takes NULL. */
void sampling_free(struct sampling *sampling);

/* Gives @handler every sample from now on, except while the file says `sampling: off`. */
void sampling_listen(struct sampling *sampling, sample_handler *handler, void *argument);

void sampling_unlisten(struct sampling *sampling, const void *argument);

/* Gives @watcher the samples that are taken from now on, and that fit @match, unless it is NULL. */
int sampling_watch(struct sampling *sampling, struct watcher *watcher, const char *match,
		   struct error *err);

/* Delivers the samples in the ring now, and not at the next timer. */
void sampling_drain(struct sampling *sampling);
