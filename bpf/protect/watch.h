/* SPDX-License-Identifier: MIT */
/*
 * `protect` watches its own harm. Whoever retries after a refusal is real, so if half of the
 * refused do, the excess is a crowd and no flood. The service then gets a second budget that fits
 * the crowd. `status` reads the same counts.
 *
 * Each CPU counts by itself, and adds its counts to the shared watch 60 times a second.
 */
#pragma once

#include "lib/scratch.h"
#include "connection/services.h"

#define TALLY_PERIOD_SHIFT 24

/* Fewer refusals in an epoch are no evidence either way. */
#define LEAST_EVIDENCE 8

HG_INLINE struct hg_watch *watch_of(struct hg_protect *state, __u32 budget_id)
{
	return &state->watches[bounded(hg_watch_index(budget_id), HG_WATCHES)];
}

HG_INLINE __u32 epoch_of(__u64 now_ns)
{
	return now_ns >> HG_EPOCH_SHIFT;
}

/* Gives the second budget room for half as many again as were refused. */
HG_INLINE void back_off(struct hg_watch *watch, __u64 refused, __u32 epoch)
{
	const __u64 epoch_ns = 1ULL << HG_EPOCH_SHIFT;
	const __u64 before = hg_backs_off(watch, epoch) ? epoch_ns / watch->extra_cost_ns : 0;

	watch->extra_cost_ns = epoch_ns / (before + refused * 3 / 2) ?: 1;
	watch->extra_since_epoch = watch->extra_used_epoch = epoch;
}

/* One CPU calls this at the end of each epoch. */
HG_INLINE void review_epoch(struct hg_watch *watch, __u32 epoch, bool follows_directly)
{
	const __u64 refused = watch->counts[HG_TALLY_REFUSED];
	const bool is_a_crowd = 2ULL * watch->counts[HG_TALLY_RETRIED] >= refused;

#pragma unroll
	for (int i = 0; i < HG_TALLIES; i++) {
		watch->last_counts[i] = follows_directly ? watch->counts[i] : 0;
		watch->counts[i] = 0;
	}
	watch->unanswered_epochs =
		refused >= LEAST_EVIDENCE && !is_a_crowd ? watch->unanswered_epochs + 1 : 0;
	if (refused >= LEAST_EVIDENCE && is_a_crowd)
		back_off(watch, refused, epoch);
	if (watch->unanswered_epochs > HG_WATCH_LASTS_EPOCHS)
		watch->extra_cost_ns = 0;
}

/* Adds a CPU's counts to their watch. A budget that refuses may take a watch that is only busy. */
VERIFIED_ALONE int report_tally(const struct tally *tally, __u64 now_ns)
{
	struct hg_protect *state = protect_state();

	if (!state || !tally)
		return 0;

	struct hg_watch *watch = watch_of(state, tally->budget_id);
	const __u32 epoch = epoch_of(now_ns), earlier = READ_ONCE(watch->epoch);
	const bool refuses = tally->counts[HG_TALLY_REFUSED];

	if (watch->budget_id != tally->budget_id) {
		if (hg_is_within_epochs(refuses ? watch->refused_epoch : earlier, epoch,
					HG_WATCH_LASTS_EPOCHS) ||
		    hg_backs_off(watch, epoch))
			return 0;
		*watch = (struct hg_watch){ .budget_id = tally->budget_id, .epoch = epoch };
	} else if (!hg_is_within_epochs(earlier, epoch, 0) &&
		   __sync_val_compare_and_swap(&watch->epoch, earlier, epoch) == earlier) {
		review_epoch(watch, epoch, epoch == earlier + 1);
	}
#pragma unroll
	for (int i = 0; i < HG_TALLIES; i++)
		__sync_fetch_and_add(&watch->counts[i], tally->counts[i]);
	if (refuses)
		watch->refused_epoch = epoch;
	return 0;
}

/* Counts one packet. Of two services that share a watch, the first in each period has it. */
HG_INLINE void add_to_tally(__u32 budget_id, __u32 kind, __u64 now_ns)
{
	struct tally *tally = bpf_map_lookup_elem(&tallies, &(__u32){ hg_watch_index(budget_id) });
	const __u32 period = now_ns >> TALLY_PERIOD_SHIFT;

	if (!tally)
		return;
	if (unlikely(tally->period != period)) {
		/* Counts from before a pause would pass for new ones. */
		if (period - tally->period < 1U << (HG_EPOCH_SHIFT - TALLY_PERIOD_SHIFT))
			report_tally(tally, now_ns);
		*tally = (struct tally){ .budget_id = budget_id, .period = period };
	}
	if (likely(tally->budget_id == budget_id))
		tally->counts[bounded(kind, HG_TALLIES)]++;
}

VERIFIED_ALONE int count_at(__u32 budget_id, __u32 kind, __u64 now_ns)
{
	add_to_tally(budget_id, kind, now_ns);
	return 0;
}
