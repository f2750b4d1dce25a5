/* SPDX-License-Identifier: MIT */
/*
 * A source that has spent its burst on several hosts at once owes the shared bucket a lot. To
 * refuse it until that is repaid would be an outage. So each host that sees the debt draws a
 * schedule, by which it gets only a part of the refill, and makes its quota from what is above that
 * schedule. All usage is charged as usual, so the total stays exact.
 */
#pragma once

#include "fleet/sync/report.h"

/* One source's repayment, as one host sees it. It starts zeroed. */
struct repayment {
	uint64_t began_ns; /* 0 unless one is under way */
	double level;	   /* what the schedule asks of the shared bucket at @level_ns */
	uint64_t level_ns;
	uint64_t active_ns; /* when the source last sent to this host; the caller sets it */
};

/* Returns the longest that a debt makes a source wait for its next packet. */
double repayment_longest_wait_s(const struct shared_limit *limit,
				const struct hg_sync_validity *validity);

/*
 * Returns the quota of a source that may be in debt, and updates its @repayment. The other
 * arguments are those of quota_make().
 */
struct hg_quota repayment_quota(struct repayment *repayment, const struct shared_limit *limit,
				struct shared_balance balance,
				const struct hg_sync_validity *validity, uint64_t used,
				uint64_t at_ns, uint64_t least_ns, double dither);
