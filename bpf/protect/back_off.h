/* SPDX-License-Identifier: MIT */
/*
 * `protect` watches its own harm. Whoever retries after a refusal is real, so if half of the
 * refused do, the excess is a crowd and no flood. The service then gets an extra budget that fits
 * the crowd.
 */
#pragma once

#include "connection/services.h"

#define EPOCH_NS (1ULL << HG_EPOCH_SHIFT)

/* Fewer refusals in an epoch are no evidence either way. */
#define LEAST_EVIDENCE 8

/*
 * An extra budget ends if the refused do not retry. Some first do so after 5 s, so it waits for
 * that while it still admits a third of those who ask.
 */
#define RETRY_DUE_EPOCHS 24

/* In an epoch an extra budget changes by this part. So it can halve in 3 minutes. */
#define GROWING_PARTS 8
#define SHRINKING_PARTS 1024

/* Without new retries it can at most double, since a flood may grow as slowly as a crowd. */
#define MOST_GROWTH 2

HG_INLINE __u64 floor_per_epoch(void)
{
	return EPOCH_NS / policy_at(policies.active)->floor_cost_ns;
}

/*
 * A range's refusals miss much of its crowd: earned tokens hide some, and others were counted
 * before the ports became a range. So there its retries count as refusals that were not seen.
 */
HG_INLINE __u64 unseen_refusals(const struct hg_watch *watch)
{
	return watch->budget_id == HG_BUDGET_RANGES_UDP ? watch->counts[HG_TALLY_RETRIED] : 0;
}

/* Gives the extra budget room for half as many again as were refused, and for half a floor. */
HG_INLINE void back_off(struct hg_watch *watch, __u32 epoch)
{
	const __u64 before = hg_backs_off(watch, epoch) ? EPOCH_NS / watch->extra_cost_ns : 0;
	const __u64 spare = floor_per_epoch() / 2;
	const __u64 tokens =
		hg_max(hg_max(before, spare) + watch->counts[HG_TALLY_REFUSED] * 3ULL / 2,
		       spare + unseen_refusals(watch) * 3 / 2);

	watch->proven_cost_ns = watch->extra_cost_ns = EPOCH_NS / tokens ?: 1;
	watch->extra_needed_epoch = epoch;
}

HG_INLINE bool is_for_tcp(__u32 budget_id)
{
	return budget_id < HG_BUDGET_UDP || budget_id == HG_BUDGET_IDLE_TCP ||
	       budget_id == HG_BUDGET_RANGES_TCP;
}

/*
 * Keeps the extra budget half as large again as its crowd. It follows no jump beyond that room,
 * which may be a flood. A TCP crowd soon pays with handshakes, so what still needs it is no crowd.
 */
HG_INLINE void follow_crowd(struct hg_watch *watch, __u32 epoch)
{
	const __u64 cost_ns = watch->extra_cost_ns;
	const __u64 used_ns = watch->counts[HG_TALLY_EXTRA] * cost_ns;

	if (!used_ns || !hg_backs_off(watch, epoch) || is_for_tcp(watch->budget_id))
		return;
	watch->extra_needed_epoch = epoch;
	if (used_ns * 3 / 2 < EPOCH_NS)
		watch->extra_cost_ns += cost_ns / SHRINKING_PARTS;
	else if (used_ns * 4 / 3 > EPOCH_NS && used_ns <= EPOCH_NS &&
		 !watch->counts[HG_TALLY_REFUSED])
		watch->extra_cost_ns = hg_max(cost_ns - cost_ns / GROWING_PARTS,
					      watch->proven_cost_ns / MOST_GROWTH);
}

/* One CPU calls this for each epoch that has @ended. */
HG_INLINE void review_epoch(struct hg_watch *watch, __u32 ended, __u32 epoch)
{
	const __u64 refused = watch->counts[HG_TALLY_REFUSED];
	const __u64 retried = watch->counts[HG_TALLY_RETRIED];
	const bool is_a_crowd = 2 * retried >= refused;
	const bool admits_a_third = 2ULL * watch->counts[HG_TALLY_EXTRA] >= refused;
	const bool has_evidence = refused >= LEAST_EVIDENCE ||
				  unseen_refusals(watch) >= floor_per_epoch() + LEAST_EVIDENCE;

	follow_crowd(watch, epoch);
	/* After a pause, the counts are of a crowd that has left. */
	if (has_evidence && is_a_crowd && !watch->is_new &&
	    hg_is_within_epochs(ended, epoch, HG_WATCH_LASTS_EPOCHS))
		back_off(watch, epoch);
	watch->unanswered_epochs = has_evidence && !is_a_crowd ? watch->unanswered_epochs + 1 : 0;
	if (watch->unanswered_epochs > (admits_a_third ? RETRY_DUE_EPOCHS : HG_WATCH_LASTS_EPOCHS))
		watch->extra_cost_ns = 0;
	watch->is_new = false;
#pragma unroll
	for (int i = 0; i < HG_RATE_TALLIES; i++)
		watch->last_counts[i] = epoch == ended + 1 ? watch->counts[i] : 0;
	__builtin_memset(watch->counts, 0, sizeof(watch->counts));
}
