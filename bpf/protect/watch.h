/* SPDX-License-Identifier: MIT */
/*
 * Counts what happens at each budget of `protect`, for back_off.h and for `status`.
 *
 * A service takes a watch when it needs one, and keeps it until it has been quiet for two seconds.
 * Each CPU counts by itself, and adds its counts to the shared watch 60 times a second.
 */
#pragma once

#include "lib/scratch.h"
#include "protect/back_off.h"

#define TALLY_PERIOD_SHIFT 24
#define PERIODS_PER_EPOCH (1U << (HG_EPOCH_SHIFT - TALLY_PERIOD_SHIFT))

HG_INLINE struct hg_watch *watch_at(struct hg_protect *state, __u64 index)
{
	return &state->watches[bounded(index, HG_WATCHES)];
}

HG_INLINE struct hg_watch *watch_of(struct hg_protect *state, __u32 budget_id)
{
	return watch_at(state, hg_watch_index(state, budget_id));
}

HG_INLINE __u32 period_of(__u64 now_ns)
{
	return now_ns >> TALLY_PERIOD_SHIFT;
}

HG_INLINE __u32 epoch_of(__u64 now_ns)
{
	return now_ns >> HG_EPOCH_SHIFT;
}

/* Adds a CPU's counts to their watch. */
HG_INLINE void report_tally(struct hg_watch *watch, const struct tally *tally, __u32 epoch)
{
	const __u32 earlier = READ_ONCE(watch->epoch);

	if (!hg_is_within_epochs(earlier, epoch, 0) &&
	    __sync_val_compare_and_swap(&watch->epoch, earlier, epoch) == earlier)
		review_epoch(watch, earlier, epoch);
#pragma unroll
	for (int i = 0; i < HG_TALLIES; i++)
		__sync_fetch_and_add(&watch->counts[i], tally->counts[i]);
	if (tally->counts[HG_TALLY_REFUSED])
		watch->refused_epoch = epoch;
}

/*
 * When watches are short, a service that refuses comes first. Next comes one with a floor to
 * itself, so that a flood or a range over many ports cannot hold them all.
 */
HG_INLINE __u32 rank_of(struct hg_protect *state, __u32 service, bool refuses, __u64 now_ns)
{
	return 2 * refuses + (shared_budget_of(state, service, now_ns) == HG_NO_SHARED_BUDGET);
}

HG_INLINE bool gives_way_to(struct hg_protect *state, const struct hg_watch *watch, __u32 rank,
			    __u64 now_ns)
{
	const __u32 epoch = epoch_of(now_ns);
	const bool refuses =
		hg_is_within_epochs(watch->refused_epoch, epoch, HG_WATCH_LASTS_EPOCHS);

	return !hg_is_within_epochs(watch->epoch, epoch, HG_WATCH_LASTS_EPOCHS) ||
	       (!hg_backs_off(watch, epoch) &&
		rank > rank_of(state, watch->budget_id, refuses, now_ns));
}

/*
 * A service tries one of its watches at random, so a flood on a few ports cannot block it. A media
 * server has more ports than there are watches, so a packet that passes tries only in one period of
 * each epoch.
 */
VERIFIED_ALONE int take_watch(__u32 budget_id, __u32 kind, __u64 now_ns)
{
	struct hg_protect *state = protect_state();
	const __u32 epoch = epoch_of(now_ns);
	const bool refuses = kind == HG_TALLY_REFUSED;

	if (!state)
		return 0;
	if (budget_id < HG_BUDGET_IDLE_TCP) {
		if (!refuses && (period_of(now_ns) + budget_id) % PERIODS_PER_EPOCH)
			return 0;

		const __u8 choice = bpf_get_prandom_u32();

		if (!gives_way_to(state, watch_at(state, hg_watch_of_choice(budget_id, choice)),
				  rank_of(state, budget_id, refuses, now_ns), now_ns))
			return 0;
		state->watch_choices[bounded(budget_id, HG_BUDGET_IDLE_TCP)] = choice;
	}
	*watch_of(state, budget_id) = (struct hg_watch){
		.budget_id = budget_id,
		.epoch = epoch,
		.is_new = true,
		.refused_epoch = refuses ? epoch : 0,
	};
	return 0;
}

HG_INLINE struct tally *tally_of(const struct hg_protect *state, __u32 budget_id)
{
	return bpf_map_lookup_elem(&tallies, &(__u32){ hg_watch_index(state, budget_id) });
}

/* Counts a budget's first packet on this CPU in a period. Returns false if it has no watch. */
VERIFIED_ALONE int start_tally(__u32 budget_id, __u32 kind, __u64 now_ns)
{
	struct hg_protect *state = protect_state();
	struct tally *tally = state ? tally_of(state, budget_id) : NULL;

	if (!tally || watch_of(state, budget_id)->budget_id != budget_id)
		return false;
	/* Counts from before a pause would pass for new ones. */
	if (tally->budget_id == budget_id && period_of(now_ns) - tally->period < PERIODS_PER_EPOCH)
		report_tally(watch_of(state, budget_id), tally, epoch_of(now_ns));
	*tally = (struct tally){ .budget_id = budget_id, .period = period_of(now_ns) };
	tally->counts[bounded(kind, HG_TALLIES)] = 1;
	return true;
}

/* Counts one packet. */
HG_INLINE void add_to_tally(const struct hg_protect *state, __u32 budget_id, __u32 kind,
			    __u64 now_ns)
{
	struct tally *tally = tally_of(state, budget_id);

	if (likely(tally && tally->budget_id == budget_id && tally->period == period_of(now_ns)))
		tally->counts[bounded(kind, HG_TALLIES)]++;
	else if (!start_tally(budget_id, kind, now_ns))
		take_watch(budget_id, kind, now_ns);
}
