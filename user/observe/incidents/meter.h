/* SPDX-License-Identifier: MIT */
/* Measures each second of traffic: its size by the exact counters, and its nature by the samples.
 */
#pragma once

#include "dataplane/dataplane.h"
#include "observe/floods/traffic.h"
#include "observe/incidents/frames.h"

struct second {
	double seconds;	       /* about 1, unless the event loop was held up */
	struct moment amounts; /* in all of @seconds */
	uint64_t shed_packets; /* by `protect`, or that it would have shed */
	struct traffic admitted, exceeded;
	struct frame_pool admitted_frames, exceeded_frames;
	struct refusal_count {
		char reason[HG_NAME_SIZE];
		uint64_t refused, would_refuse;
	} refusals[HG_REASON_RULE + HG_MAX_RULES];
	size_t refusal_count;
};

struct meter;

struct meter *meter_new(const struct dataplane *dataplane);
void meter_free(struct meter *meter);

/* This is a sample_handler. */
void meter_add_sample(const struct hg_sample *sample, void *argument);

/* Ends the second that is being measured. The result lasts until the next call. */
const struct second *meter_read(struct meter *meter);

/* Returns the packets that were refused, or would have been but for `observe`. */
static inline uint64_t second_exceeded(const struct second *second)
{
	return second->amounts.refused.packets + second->amounts.would_refuse.packets;
}

static inline uint64_t second_admitted(const struct second *second)
{
	return second->amounts.passed.packets - second->amounts.would_refuse.packets;
}
