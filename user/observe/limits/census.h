/* SPDX-License-Identifier: MIT */
/*
 * Finds each source's busiest second on each service, in one pass over a capture and in fixed
 * memory. A full table forgets the sources with the fewest packets, which still count in their
 * service's histogram.
 */
#pragma once

#include "base/memory.h"
#include "observe/limits/request.h"

#define CENSUS_SOURCES 524288
#define CENSUS_SERVICES (SERVICE_KINDS << 16)
#define FIRST_UNPRIVILEGED_PORT 1024

/* Bin N holds the peaks from 2^N to 2^(N+1) - 1, and the last one all above. */
#define PEAK_BINS 20

struct service {
	uint64_t packets;
	uint64_t replies; /* from a well-known UDP port to one that is not */
	uint32_t sources; /* one that was forgotten and came back counts twice */
	uint32_t forgotten, forgotten_peak;
	uint32_t histogram[PEAK_BINS];
};

/* What one source sent to one service. */
struct source_stats {
	union hg_address source;
	uint32_t service : 24, address_kind : 8;
	uint32_t packets; /* saturates; 0 marks an unused entry */
	uint32_t first_second, second;
	uint32_t in_second, peak;
};

struct census {
	struct service services[CENSUS_SERVICES]; /* by service_index() */
	struct source_stats sources[CENSUS_SOURCES];
	size_t source_count; /* after census_finish() */
};

static inline uint32_t service_index(enum service_kind kind, uint16_t port)
{
	return kind << 16 | port;
}

/* Counts one request. Calls must come in the order of @second. */
void census_count(struct census *census, const struct service_request *request, uint32_t second);

/* Completes the histograms, and sorts the sources by service and then by rising peak. */
void census_finish(struct census *census);
