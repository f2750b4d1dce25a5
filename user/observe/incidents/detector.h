/* SPDX-License-Identifier: MIT */
/* Decides which seconds are seconds of attack. docs/dev/observing.md has its thresholds. */
#pragma once

#include "observe/incidents/meter.h"

enum alarm {
	ALARM_REFUSALS = 1 << 0, /* Much is refused, or would be. */
	ALARM_SURGE = 1 << 1,	 /* Far more passes than is usual. */
};

/* It starts zeroed. The usual rates are those of recent seconds without an alarm. */
struct detector {
	double usual_admitted_per_s, usual_exceeded_per_s;
	uint64_t calm_seconds;
	uint64_t alarmed_seconds; /* in a row */
};

/* Returns enum alarm bits. @known_per_s is a rate of passing traffic that is known to be real. */
unsigned int detector_judge(struct detector *detector, const struct second *second,
			    double known_per_s);
