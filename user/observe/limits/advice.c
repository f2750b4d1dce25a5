// SPDX-License-Identifier: MIT
#include "observe/limits/advice.h"

#include <sys/param.h>

#define FIRST_EPHEMERAL_PORT 32768
#define MIN_EPHEMERAL_SOURCES 5 /* fewer are the peers of one of this host's own sockets */
#define SCAN_PORTS 200		/* no host has this many services */

#define MIN_RATE 10
#define MAX_RATE 100000000

/*
 * A forged flood makes the median source a one-packet source. If this many sources send more than
 * one packet, they are taken for the real clients, up to a peak of MAX_CLIENT_PEAK.
 */
#define MIN_CLIENTS 20
#define MAX_CLIENT_PEAK 50

struct candidate {
	uint32_t index;
	const struct service *service;
};

/* A port is QUIC's if most sources sent an Initial. Only its Initials then get a limit. */
static bool is_quic_port(const struct census *census, uint16_t port)
{
	return 2ULL * census->services[service_index(SERVICE_QUIC, port)].sources >
	       census->services[service_index(SERVICE_UDP, port)].sources;
}

static bool may_be_service(const struct census *census, enum service_kind kind, uint16_t port)
{
	const struct service *service = &census->services[service_index(kind, port)];

	if (!service->packets || (!port && kind != SERVICE_PING))
		return false;
	if (kind == SERVICE_QUIC)
		return is_quic_port(census, port);
	if (kind != SERVICE_UDP)
		return true;
	return !is_quic_port(census, port) && service->replies <= service->packets / 2 &&
	       (port < FIRST_EPHEMERAL_PORT || service->sources >= MIN_EPHEMERAL_SOURCES);
}

static int compare_candidates(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;

	return COMPARE(b->service->sources, a->service->sources)	 ?:
		       COMPARE(b->service->packets, a->service->packets) ?:
		       COMPARE(a->index, b->index);
}

/*
 * Returns twice @peak, rounded up to 1, 2 or 5 times a power of ten. No span of T seconds holds
 * more than peak x (T + 2) of such a source's packets, so a bucket of that rate and burst admits
 * them all.
 */
static uint64_t rate_above(uint32_t peak)
{
	uint64_t decade = MIN_RATE, wanted = MIN(2ULL * peak, MAX_RATE);

	while (5 * decade < wanted)
		decade *= 10;
	return decade * (wanted <= decade ? 1 : wanted <= 2 * decade ? 2 : 5);
}

/* Whether the source's busiest second, or its total, is more than a bucket of @rate admits. */
static bool is_surely_limited(const struct source_stats *stats, uint64_t rate)
{
	return stats->peak > 2 * rate ||
	       stats->packets > rate * (stats->second - stats->first_second + 2ULL);
}

/* Returns a peak that is surely ordinary: the median source's, or the median client's. */
static uint32_t typical_peak(const struct source_stats *sources, size_t count,
			     const struct service *service)
{
	size_t median = (count + service->forgotten - 1) / 2, repeaters = 0, seen = 0;
	uint32_t peak = service->forgotten_peak;

	if (median >= service->forgotten)
		peak = MAX(peak, sources[median - service->forgotten].peak);
	for (size_t i = 0; i < count; i++)
		repeaters += sources[i].packets > 1;
	for (size_t i = 0; repeaters >= MIN_CLIENTS && i < count; i++)
		if (sources[i].packets > 1 && ++seen == repeaters / 2)
			peak = MAX(peak, MIN(sources[i].peak, MAX_CLIENT_PEAK));
	return peak;
}

/*
 * Raises the rate until each source is either surely limited or surely not. So the outliers are
 * only those beyond a clear gap, and a long smooth tail has none.
 */
static void choose_rate(const struct source_stats *sources, size_t count, struct advice *advice)
{
	size_t ordinary = 0, before;

	advice->rate = rate_above(typical_peak(sources, count, advice->service));
	do {
		before = ordinary;
		for (size_t i = ordinary; i < count; i++)
			if (!is_surely_limited(&sources[i], advice->rate))
				ordinary = i + 1;
		advice->ordinary_peak = MAX(ordinary ? sources[ordinary - 1].peak : 0,
					    advice->service->forgotten_peak);
		advice->rate = MAX(advice->rate, rate_above(advice->ordinary_peak));
	} while (ordinary != before);
	advice->outliers = sources + ordinary;
	advice->outlier_count = count - ordinary;
}

static struct advice advise_on(const struct census *census, const struct candidate *candidate)
{
	const struct service *service = candidate->service;
	struct advice advice = {
		.kind = candidate->index >> 16,
		.port = candidate->index,
		.service = service,
	};
	size_t first = 0;

	while (first < census->source_count && census->sources[first].service < candidate->index)
		first++;
	choose_rate(census->sources + first, service->sources - service->forgotten, &advice);
	return advice;
}

/*
 * Scans and floods of random ports reach every port alike. Returns a port that had only such
 * traffic, or NULL if too few ports were reached for that.
 */
static const struct service *noise_of(enum service_kind kind, const struct candidate *candidates,
				      size_t count)
{
	for (size_t i = 0, rank = 0; i < count; i++)
		if (candidates[i].index >> 16 == kind && ++rank > SCAN_PORTS)
			return candidates[i].service;
	return NULL;
}

static bool stands_out(const struct service *service, const struct service *noise)
{
	return !noise || service->sources / 3 > noise->sources ||
	       service->packets / 10 > noise->packets;
}

size_t advise(const struct census *census, struct advice out[ADVICE_MAX_SERVICES])
{
	CLEANUP(free) struct candidate *candidates = xcalloc(CENSUS_SERVICES, sizeof(*candidates));
	const struct service *noise[SERVICE_KINDS];
	size_t count = 0, chosen = 0;

	for (uint32_t index = 0; index < CENSUS_SERVICES; index++)
		if (may_be_service(census, index >> 16, index))
			candidates[count++] = (struct candidate){ index, &census->services[index] };
	qsort(candidates, count, sizeof(*candidates), compare_candidates);
	for (size_t kind = 0; kind < SERVICE_KINDS; kind++)
		noise[kind] = noise_of(kind, candidates, count);
	for (size_t i = 0; i < count && chosen < ADVICE_MAX_SERVICES; i++)
		if (stands_out(candidates[i].service, noise[candidates[i].index >> 16]))
			out[chosen++] = advise_on(census, &candidates[i]);
	return chosen;
}
