// SPDX-License-Identifier: MIT
#include "dataplane/maps/sampler.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <math.h>
#include <sys/param.h>

#include "base/clock.h"
#include "dataplane/counters.h"

#define HEAVY_WEIGHT 8
#define CHEAP_WEIGHT 256
#define LEAST_BURST 32
#define LEAST_SHARE 4 /* samples in a round, for a counter that has that many packets */

/* A stratum is one CPU's counter of one reason and verdict. Each is sampled by itself. */
struct stratum {
	struct hg_count *counter;
	double expected; /* packets in the next round */
};

/* The packets that one CPU had counted at the last sampler_set_odds(). A rule goes by its id. */
struct seen {
	uint32_t packets[HG_REASON_RULE + HG_RULE_IDS][HG_VERDICT_COUNT];
};

struct sampler {
	struct dataplane *dataplane;
	struct ring_buffer *ring;
	sample_handler *handler; /* NULL while the ring is being emptied */
	void *argument;
	struct seen *seen; /* for each CPU */
	uint64_t seen_ns;
};

static int on_record(void *argument, void *record, size_t size)
{
	const struct sampler *sampler = argument;

	if (sampler->handler && size == sizeof(struct hg_sample))
		sampler->handler(record, sampler->argument);
	return 0;
}

int sampler_open(struct dataplane *dataplane, sample_handler *handler, void *argument,
		 struct sampler **out, struct error *err)
{
	CLEANUP(free) struct sampler *sampler = xcalloc(1, sizeof(*sampler));

	sampler->ring = ring_buffer__new(dataplane->maps[MAP_SAMPLES], on_record, sampler, NULL);
	if (!sampler->ring)
		return fail(err, errno, "cannot map the ring of samples: %m");
	sampler_drain(sampler);
	sampler->dataplane = dataplane;
	sampler->handler = handler;
	sampler->argument = argument;
	sampler->seen = xcalloc(dataplane->cpu_count, sizeof(*sampler->seen));
	*out = take_pointer(sampler);
	return 0;
}

void sampler_close(struct sampler *sampler)
{
	if (!sampler)
		return;
	sampler->dataplane->globals->sample_burst = 0;
	ring_buffer__free(sampler->ring);
	free(sampler->seen);
	free(sampler);
}

/*
 * Draws the next sample afresh, unless the weight is about right already. Accepted race: XDP may
 * overwrite this with a draw at the old weight, which is as unbiased.
 */
static void set_weight(struct hg_count *counter, uint32_t weight)
{
	struct hg_sampler *state = &counter->sampler;
	union hg_next_sample next = { .both = __atomic_load_n(&state->next.both,
							      __ATOMIC_RELAXED) };
	const uint32_t packets = __atomic_load_n(&counter->packets, __ATOMIC_RELAXED);
	const uint32_t old = next.weight ?: 1;

	if (state->taken)
		state->taken = 0;
	if (old <= weight + weight / 4 && weight <= old + old / 4 && next.due - packets < 2 * old)
		return;
	next.due = packets + random() % weight;
	next.weight = weight;
	__atomic_store_n(&state->next.both, next.both, __ATOMIC_RELAXED);
}

/*
 * Appends the strata of @cpu that have had packets, which @scale turns into an expectation. The
 * others are set to give their next packet.
 */
static void find_busy_strata(struct sampler *sampler, size_t cpu, double scale,
			     struct stratum **strata, size_t *count)
{
	const struct hg_policy *policy = dataplane_policy(sampler->dataplane);
	struct hg_counters *counters = &sampler->dataplane->counters[cpu];

	for (uint32_t reason = 0; reason < HG_REASON_RULE + policy->rule_count; reason++) {
		struct hg_count *counts =
			(struct hg_count *)counters_of_reason(counters, policy, reason);
		const size_t row = reason < HG_REASON_RULE ?
					   reason :
					   (uint32_t)HG_REASON_RULE +
						   policy->rules[reason - HG_REASON_RULE].id;

		for (size_t verdict = 0; verdict < HG_VERDICT_COUNT; verdict++) {
			const uint64_t total = counts[verdict].packets;
			/* A counter starts again when its rule's id is reused. */
			const uint64_t packets = MIN(
				(uint32_t)(total -
					   TAKE(sampler->seen[cpu].packets[row][verdict], total)),
				total);

			if (packets)
				*array_append(*strata, *count) =
					(struct stratum){ &counts[verdict],
							  (double)packets * scale };
			else
				set_weight(&counts[verdict], 1);
		}
	}
}

static int lightest_first(const void *left, const void *right)
{
	return COMPARE(((const struct stratum *)left)->expected,
		       ((const struct stratum *)right)->expected);
}

/* A sample costs XDP about as much as a packet does, so heavy traffic leaves part of its share. */
static double thrifty_weight(double weight)
{
	return weight <= HEAVY_WEIGHT ? weight : fmax(weight, fmin(4 * weight, CHEAP_WEIGHT));
}

void sampler_set_odds(struct sampler *sampler, const struct sampler_pace *pace)
{
	const uint32_t budget = pace->budget;
	const uint64_t now_ns = monotonic_ns();
	const double scale =
		(double)pace->round_ns / (double)(now_ns - TAKE(sampler->seen_ns, now_ns) + 1);
	const uint32_t burst = MAX(budget / dataplane_online_cpus(sampler->dataplane), LEAST_BURST);
	CLEANUP(free) struct stratum *strata = NULL;
	double left = budget;
	size_t count = 0;

	__atomic_store_n(&sampler->dataplane->globals->sample_burst, budget ? burst : 0U,
			 __ATOMIC_SEQ_CST);
	for (size_t cpu = 0; budget && cpu < sampler->dataplane->cpu_count; cpu++)
		find_busy_strata(sampler, cpu, scale, &strata, &count);
	if (count)
		qsort(strata, count, sizeof(*strata), lightest_first);
	/* Each gets an equal share of what the lighter ones have left, up to the burst. */
	for (size_t i = 0; i < count; i++) {
		const double share =
			fmax(fmin(left / (double)(count - i), burst * 0.75), LEAST_SHARE);
		const double least = fmin(ceil(strata[i].expected / share), HG_MAX_SAMPLE_WEIGHT);
		const double weight = pace->is_thrifty ? thrifty_weight(least) : least;

		set_weight(strata[i].counter, (uint32_t)weight);
		left -= strata[i].expected / weight;
	}
}

void sampler_drain(struct sampler *sampler)
{
	ring_buffer__consume(sampler->ring);
}

const struct hg_rule *sample_rule(const struct hg_policy *policy, const struct hg_sample *sample)
{
	return sample->reason < HG_REASON_RULE ?
		       NULL :
		       rule_with_id(policy, sample->reason - HG_REASON_RULE);
}

const char *sample_reason_name(const struct hg_policy *policy, uint32_t reason)
{
	if (reason < HG_REASON_RULE)
		return reason_name(policy, reason);

	const struct hg_rule *rule = rule_with_id(policy, reason - HG_REASON_RULE);

	return rule ? rule->name : "(removed)";
}
