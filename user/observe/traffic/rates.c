// SPDX-License-Identifier: MIT
#include "observe/traffic/rates.h"

#include <math.h>
#include <sys/param.h>

#include "base/clock.h"
#include "control/status/stats.h"
#include "dataplane/counters.h"

#define REMEMBERED_S (TIMELINE_STEPS * TIMELINE_STEP_S)

struct reading {
	uint64_t time_ns;
	struct hg_counters counters;
	struct totals totals; /* They depend on the rules of that moment. */
};

struct rates {
	const struct dataplane *dataplane;
	struct event *timer;
	struct reading earlier, latest;
	uint64_t seconds;			/* that have been measured */
	float packets_per_second[REMEMBERED_S]; /* by second, modulo the size */
};

static struct totals totals_of(const struct hg_counters *counters, const struct hg_policy *policy)
{
	struct totals totals = { 0 };

	for (enum hg_verdict verdict = 0; verdict < HG_VERDICT_COUNT; verdict++) {
		struct hg_count count = counters_of_verdict(counters, policy, verdict);

		totals.packets += count.packets;
		totals.bytes += count.bytes;
		totals.refused += verdict == HG_PASS ? 0 : count.packets;
	}
	return totals;
}

struct totals totals_read(const struct dataplane *dataplane)
{
	struct hg_counters counters;

	counters_read(dataplane, &counters);
	return totals_of(&counters, dataplane_policy(dataplane));
}

double per_second(double amount, double seconds)
{
	return round(amount / seconds * 10) / 10;
}

static void take_reading(const struct dataplane *dataplane, struct reading *out)
{
	out->time_ns = monotonic_ns();
	counters_read(dataplane, &out->counters);
	out->totals = totals_of(&out->counters, dataplane_policy(dataplane));
}

/* A counter starts again when its rule's id is reused. */
static double gain(uint64_t from, uint64_t to, double seconds)
{
	return per_second((double)(to - MIN(from, to)), seconds);
}

static double seconds_between(const struct reading *from, const struct reading *to)
{
	return (double)(to->time_ns - from->time_ns + 1) / NS_PER_S;
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
	struct rates *rates = argument;

	rates->earlier = rates->latest;
	take_reading(rates->dataplane, &rates->latest);
	rates->packets_per_second[rates->seconds++ % REMEMBERED_S] =
		(float)gain(rates->earlier.totals.packets, rates->latest.totals.packets,
			    seconds_between(&rates->earlier, &rates->latest));
}

struct rates *rates_start(struct event_base *events, const struct dataplane *dataplane)
{
	struct rates *rates = xcalloc(1, sizeof(*rates));

	rates->dataplane = dataplane;
	take_reading(dataplane, &rates->latest);
	rates->earlier = rates->latest;
	rates->timer = event_new(events, -1, EV_PERSIST, on_timer, rates);
	event_add(rates->timer, &(struct timeval){ .tv_sec = 1 });
	return rates;
}

void rates_stop(struct rates *rates)
{
	if (rates)
		event_free(rates->timer);
	free(rates);
}

static json_t *reason_rates(const struct hg_policy *policy, const struct reading *from,
			    const struct reading *to)
{
	const double seconds = seconds_between(from, to);
	json_t *rows = json_array();

	for (uint32_t reason = 0; reason < HG_REASON_RULE + policy->rule_count; reason++) {
		const struct hg_count *before = counters_of_reason(&from->counters, policy, reason);
		const struct hg_count *now = counters_of_reason(&to->counters, policy, reason);

		for (size_t verdict = 0; verdict < HG_VERDICT_COUNT; verdict++)
			if (now[verdict].packets > before[verdict].packets)
				json_array_append_new(
					rows,
					json_pack("{s:s, s:s, s:f}", "verdict",
						  verdict_names[verdict], "reason",
						  reason_name(policy, reason), "packets_per_second",
						  gain(before[verdict].packets,
						       now[verdict].packets, seconds)));
	}
	return rows;
}

json_t *rates_stats(const struct rates *rates)
{
	const struct hg_policy *policy = dataplane_policy(rates->dataplane);
	json_t *stats = stats_json(rates->dataplane);
	struct reading now;

	take_reading(rates->dataplane, &now);

	const struct totals from = rates->earlier.totals, to = now.totals;
	const double seconds = seconds_between(&rates->earlier, &now);

	json_object_update_new(
		stats,
		json_pack("{s:f, s:f, s:f, s:f, s:o}", "packets_per_second",
			  gain(from.packets, to.packets, seconds), "passed_per_second",
			  gain(from.packets - from.refused, to.packets - to.refused, seconds),
			  "refused_per_second", gain(from.refused, to.refused, seconds),
			  "bytes_per_second", gain(from.bytes, to.bytes, seconds), "reason_rates",
			  reason_rates(policy, &rates->earlier, &now)));
	return stats;
}

void rates_timeline(const struct rates *rates, float out[TIMELINE_STEPS])
{
	for (size_t step = 0; step < TIMELINE_STEPS; step++)
		out[step] = 0;
	/* A step shows its busiest second, so that a flood appears at once. */
	for (uint64_t age = 0; age < MIN(rates->seconds, REMEMBERED_S); age++) {
		float *step = &out[TIMELINE_STEPS - 1 - age / TIMELINE_STEP_S];

		*step = fmaxf(*step,
			      rates->packets_per_second[(rates->seconds - 1 - age) % REMEMBERED_S]);
	}
}
