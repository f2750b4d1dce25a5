// SPDX-License-Identifier: MIT
#include "observe/traffic/top_measurement.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "control/api/api.h"
#include "control/attach/pause.h"

#define DEFAULT_WINDOW_MS 700
#define MIN_WINDOW_MS 100
#define MAX_WINDOW_MS 2000
#define DEFAULT_ROWS 20
#define MAX_SAMPLES (1 << 19) /* 16 MiB, and three times what XDP sends in the longest window */

static int read_narrowing(const char *text, struct top_request *request, struct error *err)
{
	const char *equals = strchr(text, '=');

	if (!equals || request->narrowing_count == TOP_MAX_NARROWINGS)
		return fail(err, EINVAL,
			    "within takes a grouping and a key, such as port=443, not %s",
			    quoted(text).s);

	struct top_narrowing *narrowing = &request->within[request->narrowing_count++];

	narrowing->key = text_format("%s", equals + 1);
	return top_by_parse(text_format("%.*s", (int)(equals - text), text).s, &narrowing->by, err);
}

int top_request_read(const struct evkeyvalq *query, struct top_request *out, struct error *err)
{
	const char *sort = evhttp_find_header(query, "sort"), *by = evhttp_find_header(query, "by");
	const struct evkeyval *pair;

	*out = (struct top_request){ .names_by = by,
				     .limit = DEFAULT_ROWS,
				     .window_ms = DEFAULT_WINDOW_MS };

	int rc = query_number(query, "limit", 1, TOP_MAX_ROWS, &out->limit, err);

	rc = rc	   ?:
		     query_number(query, "window_ms", MIN_WINDOW_MS, MAX_WINDOW_MS, &out->window_ms,
				  err);
	rc = rc ?: query_flag(query, "timeline", &out->wants_timeline, err);
	rc = rc ?: query_flag(query, "fleet", &out->asks_fleet, err);
	if (!rc && sort && !top_measure_parse(sort, &out->sort))
		rc = fail(err, EINVAL,
			  "cannot sort by \"%.40s\"; use packets, bytes, refused or observed",
			  sort);
	if (!rc && by)
		rc = top_by_parse(by, &out->by, err);
	TAILQ_FOREACH(pair, query, next)
		if (!rc && !strcmp(pair->key, "within"))
			rc = read_narrowing(pair->value, out, err);
	return rc;
}

struct keyed_sample {
	struct top_key key;
	uint32_t weight, bytes;
	uint16_t reason;
	uint8_t verdict, exceeded;
};

struct measurement {
	struct watcher watcher;
	struct top_sources sources;
	struct top_request request;
	size_t quota;
	top_part_handler *done;
	void *context;
	uint64_t start_ns;
	struct totals totals_at_start;
	struct keyed_sample *samples;
	size_t sample_count;
	uint64_t tunnelled_packets;
};

/* The sum of the samples that have one key. */
struct sum {
	const struct keyed_sample *shown; /* The group gets this one's verdict and reason. */
	uint64_t amounts[TOP_MEASURES];
	size_t sample_count;
	double priority; /* The highest are kept. */
};

static bool is_unopened_tunnel(const struct hg_sample *sample)
{
	const struct hg_headers *headers = &sample->headers;

	return sample->reason == HG_REASON_UNMATCHED && !(headers->traits & HG_TRAIT_TUNNELLED) &&
	       (headers->protocol == IPPROTO_IPIP || headers->protocol == IPPROTO_IPV6 ||
		headers->protocol == IPPROTO_GRE ||
		(headers->protocol == IPPROTO_UDP && is_usual_tunnel_port(headers->port)));
}

static void on_sample(struct watcher *watcher, const struct hg_sample *sample)
{
	struct measurement *measurement = (struct measurement *)watcher;
	const struct hg_policy *policy = dataplane_policy(measurement->sources.dataplane);
	const struct top_request *request = &measurement->request;

	if (!sample->headers.has_addresses || measurement->sample_count == MAX_SAMPLES)
		return;
	measurement->tunnelled_packets += is_unopened_tunnel(sample) ? sample->weight : 0;
	for (size_t i = 0; i < request->narrowing_count; i++) {
		const struct top_narrowing *within = &request->within[i];
		const struct top_key key = top_key_of(within->by, sample);

		if (strcmp(top_key_text(within->by, &key, policy).s, within->key.s) != 0)
			return;
	}
	*array_append(measurement->samples, measurement->sample_count) = (struct keyed_sample){
		.key = top_key_of(request->by, sample),
		.weight = sample->weight,
		.bytes = sample->headers.bytes,
		.reason = sample->reason,
		.verdict = sample->verdict,
		.exceeded = sample->exceeded,
	};
}

static int compare_keys(const struct keyed_sample *a, const struct keyed_sample *b)
{
	return memcmp(&a->key, &b->key, sizeof(a->key));
}

static int by_key_and_reason(const void *left, const void *right)
{
	const struct keyed_sample *a = left, *b = right;

	return compare_keys(a, b) ?: COMPARE(a->reason, b->reason);
}

static int highest_first(const void *left, const void *right)
{
	const struct sum *a = left, *b = right;

	return COMPARE(b->priority, a->priority)				 ?:
		       COMPARE(b->amounts[TOP_PACKETS], a->amounts[TOP_PACKETS]) ?:
		       compare_keys(a->shown, b->shown);
}

/* Sums the run of samples that have @first's key. They are sorted by key and reason. */
static struct sum sum_run(const struct keyed_sample *first, const struct keyed_sample *end)
{
	struct sum sum = { .shown = first };
	uint64_t reason_packets = 0, shown_packets = 0;

	for (const struct keyed_sample *at = first; at < end && !compare_keys(at, first); at++) {
		sum.sample_count++;
		sum.amounts[TOP_PACKETS] += at->weight;
		sum.amounts[TOP_BYTES] += (uint64_t)at->weight * at->bytes;
		if (at->exceeded)
			sum.amounts[at->verdict == HG_PASS ? TOP_OBSERVED : TOP_REFUSED] +=
				at->weight;

		if (at > first && at->reason != at[-1].reason)
			reason_packets = 0;
		reason_packets += at->weight;
		/* Show the commonest reason for a refusal or, without any, the commonest of all. */
		if ((COMPARE(at->exceeded, sum.shown->exceeded) ?:
			     COMPARE(reason_packets, shown_packets)) > 0) {
			sum.shown = at;
			shown_packets = reason_packets;
		}
	}
	return sum;
}

/* @scale is what one amount counts for in a second. */
static struct top_group describe_group(const struct measurement *measurement, const struct sum *sum,
				       double scale)
{
	const struct hg_policy *policy = dataplane_policy(measurement->sources.dataplane);
	const struct keyed_sample *shown = sum->shown;
	struct top_group group = { .samples = sum->sample_count,
				   .verdict = shown->verdict,
				   .exceeded = shown->exceeded };

	snprintf(group.key, sizeof(group.key), "%.63s",
		 top_key_text(measurement->request.by, &shown->key, policy).s);
	snprintf(group.reason, sizeof(group.reason), "%s",
		 sample_reason_name(policy, shown->reason));
	for (size_t i = 0; i < TOP_MEASURES; i++)
		group.per_second[i] = (float)((double)sum->amounts[i] * scale);
	return group;
}

/*
 * A group that lacks the measure of the sort can still be drawn, or an idle fleet would show none.
 */
static double size_of(const struct sum *sum, enum top_measure sort)
{
	return (double)sum->amounts[sort] + (double)sum->amounts[TOP_PACKETS] / 1000;
}

/*
 * With a quota, this is priority sampling (Duffield, Lund and Thorup): the highest priority that is
 * left out is the threshold to which each lighter group is scaled up.
 */
static void add_groups(struct top_part *part, struct measurement *measurement, size_t room)
{
	const struct keyed_sample *end = measurement->samples + measurement->sample_count;
	CLEANUP(free) struct sum *sums = xcalloc(measurement->sample_count + 1, sizeof(*sums));
	const enum top_measure sort = measurement->request.sort;
	uint64_t packets = 0, scattered = 0;
	size_t count = 0;

	qsort(measurement->samples, measurement->sample_count, sizeof(*end), by_key_and_reason);
	for (const struct keyed_sample *at = measurement->samples; at < end; at++)
		packets += at->weight;

	const bool is_exact = packets == measurement->sample_count;

	for (const struct keyed_sample *at = measurement->samples; at < end;) {
		struct sum sum = sum_run(at, end);

		at += sum.sample_count;
		sum.priority = measurement->quota ?
				       size_of(&sum, sort) / (1 - arc4random() * 0x1p-32) :
				       (double)sum.amounts[sort];
		if (!measurement->quota && sum.sample_count == 1 && !is_exact)
			scattered += sum.amounts[TOP_PACKETS];
		else
			sums[count++] = sum;
	}
	qsort(sums, count, sizeof(*sums), highest_first);

	const double threshold = measurement->quota && count > room ? sums[room].priority : 0;

	for (; part->group_count < MIN(count, room); part->group_count++) {
		const struct sum *sum = &sums[part->group_count];
		const double factor = fmax(threshold / size_of(sum, sort), 1);
		struct top_group *group = &part->groups[part->group_count];

		*group = describe_group(measurement, sum, factor / part->seconds);
		group->is_lone = factor > 1 || (sum->sample_count == 1 && !is_exact);
	}
	part->samples = measurement->sample_count;
	part->matched_per_second = (double)packets / part->seconds;
	part->scattered_per_second = (double)scattered / part->seconds;
}

static void on_end(struct watcher *watcher)
{
	CLEANUP(free) struct measurement *measurement = (struct measurement *)watcher;
	const struct dataplane *dataplane = measurement->sources.dataplane;
	const struct totals start = measurement->totals_at_start, end = totals_read(dataplane);
	const double seconds = (double)(monotonic_ns() - measurement->start_ns) / NS_PER_S;
	const size_t room = measurement->quota ?: measurement->request.limit;
	CLEANUP(free) struct top_part *part = xcalloc(1, top_part_size(room));

	*part = (struct top_part){
		.seconds = seconds,
		.packets_per_second = (double)(end.packets - start.packets) / seconds,
		.bytes_per_second = (double)(end.bytes - start.bytes) / seconds,
		.refused_per_second = (double)(end.refused - start.refused) / seconds,
		.tunnelled_per_second = (float)((double)measurement->tunnelled_packets / seconds),
		.paused = pause_is_on(dataplane),
		.observing = dataplane_policy(dataplane)->observe,
		.one_in = MIN(howmany(watcher->all_packets, watcher->all_samples ?: 1), UINT16_MAX),
	};
	rates_timeline(measurement->sources.rates, part->timeline);
	if (measurement->sample_count)
		add_groups(part, measurement, room);
	measurement->done(measurement->context, part);
	free(measurement->samples);
}

int top_measure(const struct top_sources *sources, const struct top_request *request,
		const char *match, size_t quota, top_part_handler *done, void *context,
		struct error *err)
{
	CLEANUP(free) struct measurement *measurement = xcalloc(1, sizeof(*measurement));

	*measurement = (struct measurement){
		.watcher = { .on_sample = on_sample, .on_end = on_end },
		.sources = *sources,
		.request = *request,
		.quota = quota,
		.done = done,
		.context = context,
	};

	int rc = sampling_watch(sources->sampling, &measurement->watcher, match, err);

	if (rc)
		return rc;
	measurement->start_ns = monotonic_ns();
	measurement->totals_at_start = totals_read(sources->dataplane);
	measurement->watcher.until_ns = measurement->start_ns + request->window_ms * NS_PER_MS;
	take_pointer(measurement); /* on_end() frees it. */
	return 0;
}
