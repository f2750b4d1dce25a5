/* SPDX-License-Identifier: MIT */
/* Fits an incident's timeline into a number of bars, for the terminal and the page alike. */
#pragma once

#include "observe/incidents/incident.h"

enum measure {
	MEASURE_PACKETS,
	MEASURE_BITS,
};

/* A bar shows its busiest second, so that no pulse is lost. Each height includes those before it.
 */
struct bar {
	bool is_known; /* The daemon was running. */
	uint64_t admitted, passed, total;
};

struct chart {
	uint64_t first_s, bar_s;
	uint64_t highest;
	struct bar *bars;
	size_t count;
};

struct chart chart_of(const struct incident *incident, size_t most_bars, enum measure measure);
void cleanup_chart(struct chart *chart);
