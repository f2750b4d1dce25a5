/* SPDX-License-Identifier: MIT */
/* Adds up the parts of one or more hosts, into the result of `top`. */
#pragma once

#include "observe/traffic/top_measurement.h"

/* It starts zeroed. */
struct top_sum {
	struct top_result result;
	struct top_group *groups;
	size_t group_count;
	double matched_per_second, matched_packets;
	uint64_t samples;
	float timeline[TIMELINE_STEPS];
};

void cleanup_top_sum(struct top_sum *sum);

/* Returns false if @part, which may be any @size bytes, is not a part. It must be aligned. */
bool top_sum_add(struct top_sum *sum, const struct top_part *part, size_t size);

/* Fills in the rest of sum->result. */
void top_sum_finish(struct top_sum *sum, const struct top_request *request, bool is_narrowed);
