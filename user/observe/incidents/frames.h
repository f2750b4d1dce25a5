/* SPDX-License-Identifier: MIT */
/* Keeps the headers of some sampled frames for an incident's capture. It never copies a payload. */
#pragma once

#include "abi/samples.h"
#include "observe/incidents/incident.h"

#define POOL_FRAMES 128
#define FRAME_HEADER_BYTES 160

/* An even choice among the samples of one second. It starts zeroed. */
struct frame_pool {
	struct pooled_frame {
		uint64_t time_ns;
		uint32_t bytes, kept_bytes;
		uint8_t headers[FRAME_HEADER_BYTES];
	} frames[POOL_FRAMES];
	uint64_t offered;
};

/* @sample must be sound. */
void frame_pool_offer(struct frame_pool *pool, const struct hg_sample *sample);

/* Offers @pool to @incident, in whose frames every second of attack has the same chance. */
void frame_pool_pour(const struct frame_pool *pool, struct incident *incident,
		     uint64_t unix_offset_ns);
