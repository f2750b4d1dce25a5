// SPDX-License-Identifier: MIT
#include "observe/floods/calm_record.h"

#include <math.h>
#include <string.h>

#define HOUR_S 3600
#define BUSY_PER_S 5
#define USABLE_BUSY_S 3.5
#define USABLE_IDLE_S 60 /* On an idle host, silence is the record. */

void cleanup_calm_record(struct calm_record *record)
{
	for (size_t i = 0; i < CALM_HOURS; i++)
		cleanup_traffic(&record->hours[i].traffic);
}

struct calm_record calm_record_copy(const struct calm_record *record)
{
	struct calm_record copy = *record;

	for (size_t i = 0; i < CALM_HOURS; i++) {
		struct traffic *traffic = &copy.hours[i].traffic;

		if (traffic->samples)
			traffic->samples = memcpy(
				xreallocarray(NULL, traffic->capacity, sizeof(*traffic->samples)),
				traffic->samples, traffic->count * sizeof(*traffic->samples));
	}
	return copy;
}

bool calm_record_is_usable(const struct calm_record *record)
{
	return record->hours[0].busy_seconds >= USABLE_BUSY_S ||
	       record->watched_seconds >= USABLE_IDLE_S;
}

double calm_record_level_per_s(const struct calm_record *record)
{
	double level = 0;

	for (const struct calm_hour *hour = record->hours; hour < record->hours + CALM_HOURS;
	     hour++)
		level = fmax(level, hour->busy_packets / fmax(hour->busy_seconds, 1));
	return level;
}

static void begin_hour(struct calm_record *record)
{
	traffic_shrink(&record->hours[0].traffic, OLDER_HOUR_SAMPLES);
	cleanup_traffic(&record->hours[CALM_HOURS - 1].traffic);
	memmove(&record->hours[1], &record->hours[0], (CALM_HOURS - 1) * sizeof(*record->hours));
	record->hours[0] = (struct calm_hour){ 0 };
}

void calm_record_add(struct calm_record *record, const struct traffic *second)
{
	struct calm_hour *hour = record->hours;

	record->watched_seconds += second->seconds;
	/* A host that is drained of its traffic must still know that traffic when it returns. */
	if (!second->count)
		return;
	if (hour->traffic.seconds >= HOUR_S)
		begin_hour(record);
	hour->traffic.capacity = NEWEST_HOUR_SAMPLES;
	traffic_append(&hour->traffic, second);
	if (second->packets >= BUSY_PER_S * second->seconds) {
		hour->busy_seconds += second->seconds;
		hour->busy_packets += second->packets;
	}
}

struct traffic calm_record_traffic(const struct calm_record *record)
{
	struct traffic all = { .capacity = NEWEST_HOUR_SAMPLES + CALM_HOURS * OLDER_HOUR_SAMPLES,
			       .has_pseudonyms = true };

	for (size_t i = 0; i < CALM_HOURS; i++)
		traffic_append(&all, &record->hours[i].traffic);
	if (!all.count)
		all.seconds = record->watched_seconds;
	return all;
}
