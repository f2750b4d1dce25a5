/* SPDX-License-Identifier: MIT */
/*
 * Watches the traffic for a moment, and adds it up by key. The outcome is a struct top_part, which
 * is this host's part of the fleet's `top`, or else the whole of its own.
 */
#pragma once

#include <event2/keyvalq_struct.h>

#include "observe/traffic/rates.h"
#include "observe/traffic/sampling.h"
#include "observe/traffic/top_result.h"

#define TOP_MAX_NARROWINGS TOP_BY_COUNT

/* The query of GET /v1/top. */
struct top_request {
	enum top_by by;
	bool names_by, wants_timeline, asks_fleet;
	enum top_measure sort;
	uint64_t limit, window_ms;
	/* Only the packets of these rows of other groupings count. */
	struct top_narrowing {
		enum top_by by;
		struct text key;
	} within[TOP_MAX_NARROWINGS];
	size_t narrowing_count;
};

int top_request_read(const struct evkeyvalq *query, struct top_request *out, struct error *err);

/* These two go to other hosts as they are. A new layout needs a new name for the question. */
struct top_group {
	char key[HG_NAME_SIZE], reason[HG_NAME_SIZE];
	float per_second[TOP_MEASURES];
	uint32_t samples;
	uint8_t verdict;
	uint8_t exceeded; /* The verdict and the reason are those of a refusal. */
	uint8_t is_lone;  /* It stands on a single random draw, which says nothing about a rate. */
	uint8_t unused;
};

struct top_part {
	double seconds;
	double packets_per_second, bytes_per_second, refused_per_second; /* from the counters */
	double matched_per_second;
	double scattered_per_second; /* of the lone groups that were left out */
	float timeline[TIMELINE_STEPS];
	float tunnelled_per_second; /* see struct top_result */
	uint32_t samples, group_count;
	uint8_t paused, observing;
	uint16_t one_in; /* of all packets, since one that matches can hide among the unsampled */
	struct top_group groups[];
};

static inline size_t top_part_size(size_t group_count)
{
	return sizeof(struct top_part) + group_count * sizeof(struct top_group);
}

/* What a measurement reads. */
struct top_sources {
	const struct dataplane *dataplane;
	struct sampling *sampling;
	const struct rates *rates;
};

/* @part is freed when this returns. */
typedef void top_part_handler(void *context, struct top_part *part);

/*
 * On success, calls @done once, later. @match may be NULL. With a @quota of 0, the part has the
 * heaviest groups. Otherwise it has about that many, drawn so that their sums over many hosts are
 * unbiased: a key that is light on each host can be heavy in the fleet.
 */
int top_measure(const struct top_sources *sources, const struct top_request *request,
		const char *match, size_t quota, top_part_handler *done, void *context,
		struct error *err);
