/* SPDX-License-Identifier: MIT */
/*
 * The daemon's record of calm traffic: a sample of its last 24 calm hours. Only a calm second adds
 * to it or ages it, so an attack leaves it as it was. learning.h decides which seconds are calm.
 */
#pragma once

#include "observe/floods/traffic.h"

#define CALM_HOURS 24
#define NEWEST_HOUR_SAMPLES 8192
#define OLDER_HOUR_SAMPLES 512

struct calm_hour {
	struct traffic traffic;
	double busy_seconds, busy_packets; /* without the seconds that were nearly idle */
};

/* It starts zeroed. */
struct calm_record {
	struct calm_hour hours[CALM_HOURS]; /* the newest first */
	double watched_seconds;		    /* including the idle ones */
};

void cleanup_calm_record(struct calm_record *record);
struct calm_record calm_record_copy(const struct calm_record *record);

/* Returns whether @record has enough to compare with. */
bool calm_record_is_usable(const struct calm_record *record);

/* Returns the mean rate of the busiest hour. */
double calm_record_level_per_s(const struct calm_record *record);

/* Adds about a second of calm traffic, whose sources have been pseudonymized. */
void calm_record_add(struct calm_record *record, const struct traffic *second);

/* Returns all hours as one traffic, which the caller frees. */
struct traffic calm_record_traffic(const struct calm_record *record);
