/* SPDX-License-Identifier: MIT */
/* What each algorithm requires of a rate and a burst. */
#pragma once

#include "base/keywords.h"
#include "config/config.h"

extern const struct keyword algorithm_keywords[];

/*
 * Does limit_complete(), with @algorithm's own checks. Afterwards the burst is the most that can
 * pass at once, for every algorithm.
 */
int algorithm_complete(enum algorithm algorithm, struct limit *limit, struct error *err);

/* Returns a text such as "burst 100", or the name of an algorithm that has no burst. */
struct text algorithm_text(enum algorithm algorithm, const struct limit *limit);

/* Returns the length of the window, or 0 for the token bucket and the leaky bucket. */
uint64_t algorithm_window_ns(enum algorithm algorithm, const struct limit *limit);
