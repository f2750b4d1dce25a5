// SPDX-License-Identifier: MIT
#include "fleet/sync/repayment.h"

#include <math.h>

/* The part of its rate that a source keeps. It is a half, and a margin for rounding. */
#define KEPT_PART 0.55
/* It takes this many intervals to hear of all hosts' usage. A debt that small needs no schedule. */
#define SETTLING_INTERVALS 5
/* A source that sends this seldom is not reported between its packets. */
#define DORMANT_PACKETS_PER_S 0.5
#define IDLE_NS NS_PER_S

static double settling_s(const struct hg_sync_validity *validity)
{
	return SETTLING_INTERVALS * validity->interval_us / 1e6;
}

/* Returns the largest debt that a source simply waits out. */
static double small_debt(const struct shared_limit *limit, const struct hg_sync_validity *validity)
{
	return fmax(limit->window_s ? limit->burst / 2 : 2 * limit->packet,
		    limit->rate * settling_s(validity));
}

double repayment_longest_wait_s(const struct shared_limit *limit,
				const struct hg_sync_validity *validity)
{
	return limit->window_s ? 2 * limit->window_s :
				 (small_debt(limit, validity) + limit->packet) / limit->rate;
}

static bool needs_schedule(const struct repayment *repayment, const struct shared_limit *limit,
			   const struct hg_sync_validity *validity, double level)
{
	/* No overshoot is this deep, so the source has made hosts draw new schedules. */
	if (-level > validity->hosts * (limit->burst + limit->rate * settling_s(validity)))
		return false;
	if (!repayment->began_ns)
		return -level > small_debt(limit, validity);
	/* A fixed window's level must last to its end. */
	return level < (limit->window_s && !limit->sliding ? KEPT_PART * limit->burst : 0);
}

/* Returns the level as if it rose evenly, which that of a window does not. */
static double even_level(const struct shared_limit *limit, struct shared_balance balance)
{
	if (!limit->window_s)
		return balance.level;
	return balance.level + limit->rate * (limit->window_s - balance.left_s) +
	       limit->sliding * floor(balance.previous * balance.left_s / limit->window_s);
}

/* Advances the schedule to @at_ns. Returns by how much @level is above it, which is up to @most. */
static double follow_schedule(struct repayment *repayment, const struct shared_limit *limit,
			      const struct hg_sync_validity *validity, double level, double most,
			      uint64_t at_ns)
{
	if (!repayment->began_ns) {
		repayment->began_ns = repayment->level_ns = at_ns;
		repayment->level = level;
	}
	repayment->level +=
		(1 - KEPT_PART) * limit->rate * (double)(at_ns - repayment->level_ns) / NS_PER_S;
	repayment->level_ns = at_ns;
	/* Other hosts report their part of the overshoot late. */
	if ((double)(at_ns - repayment->began_ns) / NS_PER_S < settling_s(validity))
		repayment->level = fmin(repayment->level, level);
	/* What the source does not use goes to the debt. */
	repayment->level = fmax(repayment->level, level - most);
	return level - repayment->level;
}

struct hg_quota repayment_quota(struct repayment *repayment, const struct shared_limit *limit,
				struct shared_balance balance,
				const struct hg_sync_validity *validity, uint64_t used,
				uint64_t at_ns, uint64_t least_ns, double dither)
{
	const struct hg_quota strict = quota_make(limit, balance, used, at_ns, least_ns, dither);
	struct shared_limit kept = { .rate = KEPT_PART * limit->rate, .packet = limit->packet };
	struct shared_balance above = { .throttled = balance.throttled };

	if (!needs_schedule(repayment, limit, validity, balance.level)) {
		repayment->began_ns = 0;
		return strict;
	}
	/* Every host may spend all of this, so it is one host's part, and room for jitter. */
	kept.burst = fmax(limit->burst / validity->hosts, 2 * limit->packet) +
		     kept.rate * settling_s(validity);
	above.level = follow_schedule(repayment, limit, validity, even_level(limit, balance),
				      kept.burst, at_ns);
	/* An idle source's quota stays in place, and must not save up a burst on every host. */
	if (at_ns > repayment->active_ns + IDLE_NS)
		kept.rate = fmin(kept.rate, fmax(kept.rate / validity->hosts,
						 DORMANT_PACKETS_PER_S * limit->packet));

	struct hg_quota quota = quota_make(&kept, above, used, at_ns, least_ns, dither);

	quota.until_ns = strict.until_ns;
	return quota;
}
