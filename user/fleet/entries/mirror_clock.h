/* SPDX-License-Identifier: MIT */
/*
 * The clock on which the mirror's times are kept. It is close to Unix time, but never steps,
 * because a step back would revive expired entries. Between Redis's answers it advances with
 * CLOCK_MONOTONIC, and across a restart it advances with Redis's clock.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The part of the clock that is saved across a restart. */
struct saved_clock {
	int64_t ahead_of_redis_ms;
	int64_t latest_ms; /* 0 if nothing was ever saved */
};

struct mirror_clock {
	struct saved_clock saved;
	bool is_set;
	int64_t ahead_of_monotonic_ms, ahead_of_wall_ms;
};

/*
 * The clocks at one exchange. Redis read its own between the monotonic @sent_ms and @received_ms.
 */
struct clock_sample {
	int64_t sent_ms, received_ms;
	int64_t redis_ms, wall_ms;
};

/*
 * Sets @clock from @sample. Returns whether Redis's clock has stepped, which shifts the expiry of
 * every entry in Redis.
 */
bool mirror_clock_update(struct mirror_clock *clock, const struct clock_sample *sample);

static inline int64_t mirror_clock_now_ms(const struct mirror_clock *clock, int64_t monotonic_ms)
{
	return monotonic_ms + clock->ahead_of_monotonic_ms;
}
