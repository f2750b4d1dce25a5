/* SPDX-License-Identifier: MIT */
/* Says in sentences what an incident is. The caller frees each allocated result. */
#pragma once

#include "observe/incidents/incident.h"

enum incident_event {
	EVENT_STARTED,
	EVENT_GREW,
	EVENT_ENDED,
	EVENT_KINDS,
};

extern const char *const event_names[EVENT_KINDS];

/* Returns one sentence. */
char *say_event(enum incident_event event, const struct incident *incident);

/* Returns two sentences: what came, and what became of it. */
char *say_summary(const struct incident *incident);

/* Says how the traffic outside the vectors fared. */
char *say_other_traffic(const struct incident *incident);

/* Names the heaviest vector, and counts the others. */
char *say_vectors(const struct incident *incident);

/* These return texts such as "52k packets/s (17 Mbit/s)" and "97% refused". */
struct text say_peak(const struct incident *incident);
struct text say_refused(const struct incident *incident);

/* Returns a text such as "98% of the attack". Under `observe`, it is what would be refused. */
struct text refused_share_text(const struct incident *incident);

/* These return texts such as "1.25 Gbit/s", "99.7%" and "5m3s". */
struct text bit_rate_text(uint64_t bits_per_s);
struct text percent_text(uint64_t part, uint64_t whole);
struct text length_text(const struct incident *incident);

/* Returns whether `protect` only observed. If it had refused, it might have backed off. */
bool is_upper_bound(const struct incident *incident);
