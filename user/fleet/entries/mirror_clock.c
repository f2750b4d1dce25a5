// SPDX-License-Identifier: MIT
/* Follows Redis's clock while it agrees with this host's, and absorbs its steps. */
#include "fleet/entries/mirror_clock.h"

#include <stdlib.h>
#include <sys/param.h>

#include "control/bans/fleet_entry.h"

/*
 * Returns whether this host was suspended. That stops only CLOCK_MONOTONIC, so the wall clock and
 * Redis's clock jump ahead together.
 */
static bool was_suspended(const struct mirror_clock *clock, const struct clock_sample *sample,
			  int64_t by_redis_ms)
{
	return llabs(sample->wall_ms + clock->ahead_of_wall_ms - by_redis_ms) < ENTRY_SAME_TIME_MS;
}

bool mirror_clock_update(struct mirror_clock *clock, const struct clock_sample *sample)
{
	const int64_t earliest_ms = mirror_clock_now_ms(clock, sample->sent_ms);
	const int64_t latest_ms = mirror_clock_now_ms(clock, sample->received_ms);
	int64_t now_ms = sample->redis_ms + clock->saved.ahead_of_redis_ms;
	bool stepped = false;

	if (!clock->is_set) {
		/* Version 0.1.0 saved no clock, and stored its times on the wall clock. */
		now_ms = clock->saved.latest_ms ? MAX(now_ms, clock->saved.latest_ms) :
						  sample->wall_ms;
	} else if (now_ms < earliest_ms - ENTRY_SAME_TIME_MS ||
		   (now_ms > latest_ms + ENTRY_SAME_TIME_MS &&
		    !was_suspended(clock, sample, now_ms))) {
		now_ms = latest_ms;
		stepped = true;
	}
	*clock = (struct mirror_clock){ .saved = { now_ms - sample->redis_ms, now_ms },
					.is_set = true,
					.ahead_of_monotonic_ms = now_ms - sample->received_ms,
					.ahead_of_wall_ms = now_ms - sample->wall_ms };
	return stepped;
}
