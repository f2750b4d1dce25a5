// SPDX-License-Identifier: MIT
#include "observe/floods/traffic.h"

#include <math.h>

#include "base/thinning.h"

#define THRESHOLD_STEP 1.5

void cleanup_traffic(struct traffic *traffic)
{
	free(traffic->samples);
}

static void thin_to(struct traffic *traffic, size_t most)
{
	while (traffic->count > most) {
		const size_t count = TAKE(traffic->count, 0);

		traffic->threshold = fmax(traffic->threshold, 1) * THRESHOLD_STEP;
		for (size_t i = 0; i < count; i++) {
			struct packet_sample sample = traffic->samples[i];

			sample.weight = (float)thinned_weight(sample.weight, traffic->threshold,
							      traffic->random);
			if (sample.weight > 0)
				traffic->samples[traffic->count++] = sample;
		}
	}
}

void traffic_add(struct traffic *traffic, const struct packet_sample *sample)
{
	thin_to(traffic, traffic->capacity - 1);
	traffic->packets += sample->weight;

	const double weight = thinned_weight(sample->weight, traffic->threshold, traffic->random);

	if (weight <= 0)
		return;
	/* The pages of a large allocation cost nothing until they are used. */
	if (!traffic->samples)
		traffic->samples = xreallocarray(NULL, traffic->capacity, sizeof(*sample));
	traffic->samples[traffic->count] = *sample;
	traffic->samples[traffic->count++].weight = (float)weight;
}

void traffic_append(struct traffic *traffic, const struct traffic *more)
{
	for (size_t i = 0; i < more->count; i++)
		traffic_add(traffic, &more->samples[i]);
	traffic->seconds += more->seconds;
	traffic->busiest_source_per_s =
		fmax(traffic->busiest_source_per_s, more->busiest_source_per_s);
}

void traffic_shrink(struct traffic *traffic, size_t capacity)
{
	thin_to(traffic, capacity);
	traffic->capacity = capacity;
	traffic->samples = xreallocarray(traffic->samples, capacity, sizeof(*traffic->samples));
}

void cleanup_selection(struct selection *selection)
{
	free(selection->samples);
}

void selection_add(struct selection *selection, const struct packet_sample *sample)
{
	selection->samples = array_grow(selection->samples, selection->count, sizeof(void *));
	selection->samples[selection->count++] = sample;
	selection->per_s += sample_per_s(selection, sample);
}

struct selection selection_of_all(const struct traffic *traffic)
{
	struct selection all = { .traffic = traffic };

	for (size_t i = 0; i < traffic->count; i++)
		selection_add(&all, &traffic->samples[i]);
	return all;
}

struct selection select_treated(const struct selection *from, enum treatment harshest)
{
	struct selection chosen = { .traffic = from->traffic };

	for (size_t i = 0; i < from->count; i++)
		if (from->samples[i]->treatment <= harshest)
			selection_add(&chosen, from->samples[i]);
	return chosen;
}
