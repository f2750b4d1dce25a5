/* SPDX-License-Identifier: MIT */
/*
 * Decides which seconds are calm. One at about the recorded level is. A surge is reviewed once it
 * has lasted, and becomes the new level unless `suggest` has a rule against it.
 */
#pragma once

#include "observe/floods/calm_record.h"

/* It starts zeroed. */
struct learning {
	uint32_t surge_s, lull_s; /* for how long traffic has been far above or below the record */
	uint32_t next_review_s;	  /* by @surge_s */
	bool has_begun_record;	  /* The record is not one from disk. */
	double approved_per_s;	  /* The last review found a surge up to this rate to be real. */
};

enum learning_step {
	LEARNING_GO_ON,
	LEARNING_REVIEW,      /* Diagnose the traffic, and call learning_take_review(). */
	LEARNING_START_AGAIN, /* The record began in a surge, which is over. Empty it. */
};

/* Call this once a second, with the rate that passed. */
enum learning_step learning_tick(struct learning *learning, const struct calm_record *record,
				 double per_s);
void learning_take_review(struct learning *learning, const struct calm_record *record, double per_s,
			  bool is_flood);
bool learning_is_calm(const struct learning *learning, const struct calm_record *record,
		      double per_s);
