// SPDX-License-Identifier: MIT
#include "observe/incidents/meter.h"

#include <limits.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "dataplane/counters.h"
#include "dataplane/maps/sampler.h"

#define SECOND_SAMPLES 2048

struct meter {
	const struct dataplane *dataplane;
	struct second seconds[2];
	struct hg_counters counters[2]; /* at the start of each of @seconds */
	size_t current;
	uint64_t began_ns;
};

static void cleanup_second(struct second *second)
{
	cleanup_traffic(&second->admitted);
	cleanup_traffic(&second->exceeded);
}

static void begin_second(struct meter *meter)
{
	struct second *second = &meter->seconds[meter->current];

	cleanup_second(second);
	memset(second, 0, sizeof(*second));
	second->admitted.capacity = second->exceeded.capacity = SECOND_SAMPLES;
	counters_read(meter->dataplane, &meter->counters[meter->current]);
	meter->began_ns = monotonic_ns();
}

struct meter *meter_new(const struct dataplane *dataplane)
{
	struct meter *meter = xcalloc(1, sizeof(*meter));

	meter->dataplane = dataplane;
	begin_second(meter);
	return meter;
}

void meter_free(struct meter *meter)
{
	for (size_t i = 0; meter && i < ARRAY_SIZE(meter->seconds); i++)
		cleanup_second(&meter->seconds[i]);
	free(meter);
}

void meter_add_sample(const struct hg_sample *sample, void *argument)
{
	struct meter *meter = argument;
	struct second *second = &meter->seconds[meter->current];

	if (!sample_is_sound(sample))
		return;
	traffic_add(sample->exceeded ? &second->exceeded : &second->admitted,
		    &(struct packet_sample){
			    .packet = { .headers = sample->headers, .payload_is_lost = true },
			    .weight = (float)sample->weight,
			    .time_ms = sample->time_ns / NS_PER_MS,
			    .treatment = sample->verdict != HG_PASS ? TREATED_REFUSED :
					 sample->exceeded	    ? TREATED_BUDGETED :
								      TREATED_FREELY,
		    });
	frame_pool_offer(sample->exceeded ? &second->exceeded_frames : &second->admitted_frames,
			 sample);
}

/* Returns whether a packet that passes with this reason does so only because of `observe`. */
static bool would_refuse(const struct hg_policy *policy, uint32_t reason)
{
	if (reason < HG_REASON_RULE)
		return hg_verdict_for(reason) != HG_PASS;

	const struct hg_rule *rule = &policy->rules[reason - HG_REASON_RULE];

	return !(rule->flags & HG_RULE_ALWAYS) || rule->verdict != HG_PASS ||
	       (rule->flags & HG_RULE_DROP_OBSERVED);
}

/* A counter starts again when its rule's id is reused. */
static uint64_t add_gain(struct load *load, const struct hg_count *from, const struct hg_count *to)
{
	const uint64_t packets = to->packets - MIN(from->packets, to->packets);

	load->packets += packets;
	load->bits += (to->bytes - MIN(from->bytes, to->bytes)) * CHAR_BIT;
	return packets;
}

static void count_reason(struct second *second, const struct hg_policy *policy, uint32_t reason,
			 const struct hg_count *from, const struct hg_count *to)
{
	struct moment *amounts = &second->amounts;
	struct refusal_count count = { 0 };

	add_gain(&amounts->passed, &from[HG_PASS], &to[HG_PASS]);
	if (would_refuse(policy, reason))
		count.would_refuse = add_gain(&amounts->would_refuse, &from[HG_PASS], &to[HG_PASS]);
	for (size_t verdict = HG_DROP; verdict < HG_VERDICT_COUNT; verdict++)
		count.refused += add_gain(&amounts->refused, &from[verdict], &to[verdict]);
	if (!count.refused && !count.would_refuse)
		return;
	snprintf(count.reason, sizeof(count.reason), "%s", reason_name(policy, reason));
	if (reason == HG_REASON_PROTECT)
		second->shed_packets += count.refused + count.would_refuse;
	second->refusals[second->refusal_count++] = count;
}

const struct second *meter_read(struct meter *meter)
{
	const struct hg_policy *policy = dataplane_policy(meter->dataplane);
	const size_t ended = TAKE(meter->current, !meter->current);
	const uint64_t began_ns = meter->began_ns;
	struct second *second = &meter->seconds[ended];

	begin_second(meter);
	second->seconds = (double)(meter->began_ns - began_ns + 1) / NS_PER_S;
	second->admitted.seconds = second->exceeded.seconds = second->seconds;
	for (uint32_t reason = 0; reason < HG_REASON_RULE + policy->rule_count; reason++)
		count_reason(second, policy, reason,
			     counters_of_reason(&meter->counters[ended], policy, reason),
			     counters_of_reason(&meter->counters[meter->current], policy, reason));
	return second;
}
