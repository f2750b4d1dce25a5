/* SPDX-License-Identifier: MIT */
/* Long work on bans and trust is cut into steps, so that the event loop runs in between. */
#pragma once

#include "base/clock.h"

#define STEP_NS (15 * NS_PER_MS) /* about how long one step may take */

/* What a step asks of its caller. */
enum step {
	STEP_DONE,   /* nothing is left to do */
	STEP_MORE,   /* take another step */
	STEP_COMMIT, /* a transaction is open: commit it, report the outcome, and then go on */
	STEP_WAIT,   /* no progress is possible just now: try again later */
};
