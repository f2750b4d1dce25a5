// SPDX-License-Identifier: MIT
#include "observe/traffic/top_sum.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "dataplane/counters.h"

#define MAX_PER_SECOND 1e13

void cleanup_top_sum(struct top_sum *sum)
{
	cleanup_top_result(&sum->result);
	free(sum->groups);
}

/* Another host's numbers are not trusted. This also turns NaN into 0. */
static double plausible(double rate)
{
	return fmin(fmax(rate, 0), MAX_PER_SECOND);
}

static void add_group(struct top_sum *sum, const struct top_group *from)
{
	struct top_group *group = array_append(sum->groups, sum->group_count);

	*group = *from;
	group->key[sizeof(group->key) - 1] = group->reason[sizeof(group->reason) - 1] = '\0';
	group->verdict = group->verdict < HG_VERDICT_COUNT ? group->verdict : HG_DROP;
	for (size_t i = 0; i < TOP_MEASURES; i++)
		group->per_second[i] = (float)plausible(group->per_second[i]);
}

bool top_sum_add(struct top_sum *sum, const struct top_part *part, size_t size)
{
	struct top_result *result = &sum->result;

	if (size < sizeof(*part) || size != top_part_size(part->group_count))
		return false;

	const double seconds = fmin(plausible(part->seconds), 60);

	result->seconds = fmax(result->seconds, seconds);
	result->paused |= part->paused;
	result->observing |= part->observing;
	result->packets_per_second += plausible(part->packets_per_second);
	result->bytes_per_second += plausible(part->bytes_per_second);
	result->refused_per_second += plausible(part->refused_per_second);
	result->scattered_per_second += plausible(part->scattered_per_second);
	result->tunnelled_per_second += round(plausible(part->tunnelled_per_second));
	sum->matched_per_second += plausible(part->matched_per_second);
	sum->matched_packets += round(plausible(part->matched_per_second) * seconds);
	sum->samples += part->samples;
	result->one_in = MAX(result->one_in, part->one_in);
	for (size_t i = 0; i < TIMELINE_STEPS; i++)
		sum->timeline[i] += (float)plausible(part->timeline[i]);
	for (size_t i = 0; i < part->group_count; i++)
		add_group(sum, &part->groups[i]);
	return true;
}

/* Of the groups with one key, the first gives the row its verdict and reason. */
static int by_key(const void *left, const void *right)
{
	const struct top_group *a = *(struct top_group *const *)left,
			       *b = *(struct top_group *const *)right;

	return strcmp(a->key, b->key)			 ?:
		       COMPARE(b->exceeded, a->exceeded) ?:
		       COMPARE(b->per_second[TOP_PACKETS], a->per_second[TOP_PACKETS]);
}

/* Equal groups keep the order in which they came. */
static int heaviest_first(const void *left, const void *right, void *sort)
{
	const struct top_group *a = *(struct top_group *const *)left,
			       *b = *(struct top_group *const *)right;
	const enum top_measure measure = *(const enum top_measure *)sort;

	return COMPARE(b->per_second[measure], a->per_second[measure])		       ?:
		       COMPARE(b->per_second[TOP_PACKETS], a->per_second[TOP_PACKETS]) ?:
		       COMPARE(a, b);
}

/* Adds each group to the first with its key. Returns how many are worth a row, which come first. */
static size_t merge(struct top_group **groups, size_t count, double *scattered_per_second)
{
	size_t kept = 0;

	qsort(groups, count, sizeof(void *), by_key);
	for (size_t i = 0; i < count;) {
		struct top_group *first = groups[i];

		for (i++; i < count && !strcmp(groups[i]->key, first->key); i++) {
			for (size_t measure = 0; measure < TOP_MEASURES; measure++)
				first->per_second[measure] += groups[i]->per_second[measure];
			first->samples += groups[i]->samples;
			first->is_lone = false;
		}
		if (first->is_lone)
			*scattered_per_second += first->per_second[TOP_PACKETS];
		else
			groups[kept++] = first;
	}
	return kept;
}

static struct top_row row_of(const struct top_group *group, double seconds)
{
	struct top_row row = {
		.key = xstrdup(group->key),
		.verdict = xstrdup(verdict_names[group->verdict]),
		.reason = xstrdup(group->reason),
		.packets = (uint64_t)round(group->per_second[TOP_PACKETS] * seconds),
		.samples = group->samples,
	};

	for (size_t i = 0; i < TOP_MEASURES; i++)
		row.per_second[i] = per_second(group->per_second[i], 1);
	return row;
}

void top_sum_finish(struct top_sum *sum, const struct top_request *request, bool is_narrowed)
{
	CLEANUP(free) struct top_group **groups = xcalloc(sum->group_count + 1, sizeof(void *));
	struct top_result *result = &sum->result;
	double *const rates[] = { &result->packets_per_second, &result->bytes_per_second,
				  &result->refused_per_second, &result->scattered_per_second,
				  &sum->matched_per_second };

	for (size_t i = 0; i < sum->group_count; i++)
		groups[i] = &sum->groups[i];

	const size_t count = merge(groups, sum->group_count, &result->scattered_per_second);

	qsort_r(groups, count, sizeof(void *), heaviest_first, (void *)&request->sort);
	for (size_t i = 0; i < MIN(count, request->limit); i++)
		*array_append(result->rows, result->row_count) = row_of(groups[i], result->seconds);
	for (size_t i = 0; i < ARRAY_SIZE(rates); i++)
		*rates[i] = per_second(*rates[i], 1);
	for (size_t i = 0; request->wants_timeline && i < TIMELINE_STEPS; i++)
		array_append(result->timeline, result->step_count)->packets_per_second =
			per_second(sum->timeline[i], 1);
	result->by = request->names_by ? xstrdup(top_by_names[request->by]) : NULL;
	result->sort = request->sort;
	result->matched_per_second = (struct optional_real){ is_narrowed, sum->matched_per_second };
	/* The samples that match do not show what was missed, least of all when there are none. */
	result->one_in = (uint64_t)fmax(ceil(sum->matched_packets / fmax((double)sum->samples, 1)),
					is_narrowed ? fmax((double)result->one_in, 1) : 1);
}
