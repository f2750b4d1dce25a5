// SPDX-License-Identifier: MIT
#include "observe/floods/learning.h"

#include <math.h>

#define SURGE_FACTOR 2
#define SURGE_MARGIN_PER_S 100
/* A surge is first reviewed when it is as old as the record, or this old. */
#define LONGEST_PATIENCE_S 600
#define REVIEW_GAP_S 10
#define FIRST_REVIEW_GAP_S 2 /* while there is no record */
#define APPROVED_ROOM 1.5    /* times the rate that was reviewed */
/* What looks like a flood for this long is taken for this host's usual traffic. */
#define ENDLESS_FLOOD_S (24 * 3600)
#define ENDLESS_FIRST_FLOOD_S 3600
#define LULL_FACTOR 3
#define LULL_S 10

static double ceiling_per_s(const struct calm_record *record)
{
	return SURGE_FACTOR * calm_record_level_per_s(record) + SURGE_MARGIN_PER_S;
}

/* A record of several hours has seen enough to know that traffic comes and goes. */
static bool is_lull(const struct calm_record *record, double per_s)
{
	return !record->hours[1].traffic.count &&
	       calm_record_level_per_s(record) > LULL_FACTOR * (per_s + SURGE_MARGIN_PER_S);
}

enum learning_step learning_tick(struct learning *learning, const struct calm_record *record,
				 double per_s)
{
	const bool is_usable = calm_record_is_usable(record);

	learning->has_begun_record |= !is_usable;
	learning->lull_s =
		learning->has_begun_record && is_lull(record, per_s) ? learning->lull_s + 1 : 0;
	if (learning->lull_s >= LULL_S)
		return LEARNING_START_AGAIN;
	if (per_s <= ceiling_per_s(record)) {
		learning->surge_s = learning->next_review_s = 0;
		learning->approved_per_s = 0;
		return LEARNING_GO_ON;
	}
	if (!learning->surge_s++ && is_usable)
		learning->next_review_s =
			(uint32_t)fmin(record->watched_seconds, LONGEST_PATIENCE_S);
	if (learning->surge_s < learning->next_review_s || isinf(per_s))
		return LEARNING_GO_ON;
	learning->next_review_s =
		learning->surge_s + (is_usable ? REVIEW_GAP_S : FIRST_REVIEW_GAP_S);
	return LEARNING_REVIEW;
}

void learning_take_review(struct learning *learning, const struct calm_record *record, double per_s,
			  bool is_flood)
{
	const uint32_t endless_s =
		calm_record_is_usable(record) ? ENDLESS_FLOOD_S : ENDLESS_FIRST_FLOOD_S;

	learning->approved_per_s =
		is_flood && learning->surge_s < endless_s ? 0 : APPROVED_ROOM * per_s;
}

bool learning_is_calm(const struct learning *learning, const struct calm_record *record,
		      double per_s)
{
	return per_s <= fmax(ceiling_per_s(record), learning->approved_per_s);
}
