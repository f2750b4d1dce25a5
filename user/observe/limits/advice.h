/* SPDX-License-Identifier: MIT */
/*
 * Decides which ports of a census are services, and what rate leaves their ordinary sources alone.
 */
#pragma once

#include "observe/limits/census.h"

#define ADVICE_MAX_SERVICES 20

struct advice {
	enum service_kind kind;
	uint16_t port;
	const struct service *service;
	uint32_t ordinary_peak;
	uint64_t rate; /* packets a second; also the burst */
	/* The sources that the rate is sure to limit, by rising peak. It limits no other. */
	const struct source_stats *outliers;
	size_t outlier_count;
};

/* Fills @out, starting with the service that has the most sources. Returns how many. */
size_t advise(const struct census *census, struct advice out[ADVICE_MAX_SERVICES]);
