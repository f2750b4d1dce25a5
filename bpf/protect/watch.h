/* SPDX-License-Identifier: MIT */
/*
 * `protect` watches its own harm. Whoever retries after a refusal is real, so if half of the
 * refused do, the excess is a crowd and no flood. The service then gets a second budget that fits
 * the crowd. `status` reads the same counts.
 *
 * A service takes a watch when it needs one, and keeps it until it has been quiet for two seconds.
 * Each CPU counts by itself, and adds its counts to the shared watch 60 times a second.
 */
#pragma once

#include "lib/scratch.h"
#include "connection/services.h"

#define TALLY_PERIOD_SHIFT 24
#define PERIODS_PER_EPOCH (1U << (HG_EPOCH_SHIFT - TALLY_PERIOD_SHIFT))

/* Fewer refusals in an epoch are no evidence either way. */
#define LEAST_EVIDENCE 8

HG_INLINE struct hg_watch *watch_of(struct hg_protect *state, __u32 budget_id)
{
	return &state->watches[bounded(hg_watch_index(state, budget_id), HG_WATCHES)];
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

/* One CPU calls this for each epoch that has @ended. */
HG_INLINE void review_epoch(struct hg_watch *watch, __u32 ended, __u32 epoch)
{
	const __u64 refused = watch->counts[HG_TALLY_REFUSED];
	const bool is_a_crowd = 2ULL * watch->counts[HG_TALLY_RETRIED] >= refused;

#pragma unroll
	for (int i = 0; i < HG_TALLIES; i++) {
		watch->last_counts[i] = epoch == ended + 1 ? watch->counts[i] : 0;
		watch->counts[i] = 0;
	}
	watch->unanswered_epochs =
		refused >= LEAST_EVIDENCE && !is_a_crowd ? watch->unanswered_epochs + 1 : 0;
	if (refused >= LEAST_EVIDENCE && is_a_crowd && ended != watch->first_epoch)
		back_off(watch, refused, epoch);
	if (watch->unanswered_epochs > HG_WATCH_LASTS_EPOCHS)
		watch->extra_cost_ns = 0;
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

/* A service tries one watch at random, so no choice of ports can block it. */
VERIFIED_ALONE int take_watch(__u32 budget_id, __u32 kind, __u64 now_ns)
{
	struct hg_protect *state = protect_state();
	const __u32 epoch = epoch_of(now_ns);
	const bool refuses = kind == HG_TALLY_REFUSED;

	if (!state)
		return false;
	if (budget_id < HG_BUDGET_IDLE_TCP) {
		const __u32 place = bpf_get_prandom_u32() % HG_SERVICE_WATCHES;

		if (!gives_way_to(state,
				  &state->watches[bounded(HG_SHARED_BUDGETS + place, HG_WATCHES)],
				  rank_of(state, budget_id, refuses, now_ns), now_ns))
			return false;
		state->watch_places[bounded(budget_id, HG_BUDGET_IDLE_TCP)] = place;
	}
	*watch_of(state, budget_id) = (struct hg_watch){
		.budget_id = budget_id,
		.epoch = epoch,
		.first_epoch = epoch,
		.refused_epoch = refuses ? epoch : 0,
	};
	return true;
}

HG_INLINE struct tally *tally_of(const struct hg_protect *state, __u32 budget_id)
{
	return bpf_map_lookup_elem(&tallies, &(__u32){ hg_watch_index(state, budget_id) });
}

/* Counts a budget's first packet on this CPU in a period. */
VERIFIED_ALONE int start_tally(__u32 budget_id, __u32 kind, __u64 now_ns)
{
	struct hg_protect *state = protect_state();
	const __u32 period = now_ns >> TALLY_PERIOD_SHIFT;
	/* A media server has more ports than there are watches, so what passes seldom asks. */
	const bool asks = kind == HG_TALLY_REFUSED || (period + budget_id) % PERIODS_PER_EPOCH == 0;

	if (!state || (watch_of(state, budget_id)->budget_id != budget_id &&
		       !(asks && take_watch(budget_id, kind, now_ns))))
		return 0;

	struct tally *tally = tally_of(state, budget_id);

	if (!tally)
		return 0;
	/* Counts from before a pause would pass for new ones. */
	if (tally->budget_id == budget_id && period - tally->period < PERIODS_PER_EPOCH)
		report_tally(watch_of(state, budget_id), tally, epoch_of(now_ns));
	*tally = (struct tally){ .budget_id = budget_id, .period = period };
	tally->counts[bounded(kind, HG_TALLIES)] = 1;
	return 0;
}

/* Counts one packet. */
HG_INLINE void add_to_tally(const struct hg_protect *state, __u32 budget_id, __u32 kind,
			    __u64 now_ns)
{
	struct tally *tally = tally_of(state, budget_id);

	if (likely(tally && tally->budget_id == budget_id &&
		   tally->period == (__u32)(now_ns >> TALLY_PERIOD_SHIFT)))
		tally->counts[bounded(kind, HG_TALLIES)]++;
	else
		start_tally(budget_id, kind, now_ns);
}

VERIFIED_ALONE int count_at(__u32 budget_id, __u32 kind, __u64 now_ns)
{
	const struct hg_protect *state = protect_state();

	if (state)
		add_to_tally(state, budget_id, kind, now_ns);
	return 0;
}
