// SPDX-License-Identifier: MIT
#include "observe/limits/census.h"

#include <string.h>
#include <sys/param.h>

#include "limit/buckets.h"

#define WAYS 8

static void add_to_histogram(struct census *census, const struct source_stats *stats)
{
	int bin = MIN(31 - __builtin_clz(stats->peak), PEAK_BINS - 1);

	census->services[stats->service].histogram[bin]++;
}

static void forget(struct census *census, const struct source_stats *stats)
{
	struct service *service = &census->services[stats->service];

	service->forgotten++;
	service->forgotten_peak = MAX(service->forgotten_peak, stats->peak);
	add_to_histogram(census, stats);
}

/* Among equals the one idle for longer goes first, so that a new source can show its rate. */
static bool is_evicted_before(const struct source_stats *a, const struct source_stats *b)
{
	return a->packets != b->packets ? a->packets < b->packets : a->second < b->second;
}

/* Returns the source's entry. If it has none, it takes one over from its set. */
static struct source_stats *find_source(struct census *census,
					const struct service_request *request, uint32_t service,
					uint32_t second)
{
	static const struct hg_seed seed = HG_FIXED_SEED;
	uint64_t hash = hg_source_hash(&seed, service, request->address_kind != HG_ADDRESS_IPV4,
				       &request->source);
	struct source_stats *set =
		&census->sources[hg_cache_index(hash, CENSUS_SOURCES / WAYS) * (size_t)WAYS];
	struct source_stats *victim = set;

	for (struct source_stats *stats = set; stats < set + WAYS; stats++) {
		if (stats->packets && stats->service == service &&
		    stats->address_kind == request->address_kind &&
		    !memcmp(stats->source.words, request->source.words, sizeof(stats->source)))
			return stats;
		if (is_evicted_before(stats, victim))
			victim = stats;
	}
	if (victim->packets)
		forget(census, victim);
	census->services[service].sources++;
	*victim = (struct source_stats){
		.source = request->source,
		.service = service,
		.address_kind = request->address_kind,
		.first_second = second,
	};
	return victim;
}

static void count(struct census *census, const struct service_request *request,
		  enum service_kind kind, uint32_t second)
{
	uint32_t index = service_index(kind, request->port);
	struct source_stats *stats = find_source(census, request, index, second);

	census->services[index].packets++;
	census->services[index].replies += kind == SERVICE_UDP &&
					   request->source_port < FIRST_UNPRIVILEGED_PORT &&
					   request->port >= FIRST_UNPRIVILEGED_PORT;
	stats->packets += stats->packets < UINT32_MAX;
	stats->in_second = stats->second == second ? stats->in_second + 1 : 1;
	stats->second = second;
	stats->peak = MAX(stats->peak, stats->in_second);
}

void census_count(struct census *census, const struct service_request *request, uint32_t second)
{
	count(census, request, request->kind, second);
	if (request->kind == SERVICE_QUIC)
		count(census, request, SERVICE_UDP, second);
}

static int compare_sources(const void *left, const void *right)
{
	const struct source_stats *a = left, *b = right;

	return COMPARE(a->service, b->service)	 ?:
		       COMPARE(a->peak, b->peak) ?:
		       memcmp(b->source.words, a->source.words, sizeof(a->source));
}

void census_finish(struct census *census)
{
	for (size_t i = 0; i < CENSUS_SOURCES; i++) {
		if (census->sources[i].packets) {
			add_to_histogram(census, &census->sources[i]);
			census->sources[census->source_count++] = census->sources[i];
		}
	}
	qsort(census->sources, census->source_count, sizeof(struct source_stats), compare_sources);
}
