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

#define EPOCH_NS (1ULL << HG_EPOCH_SHIFT)
#define TALLY_PERIOD_SHIFT 24
#define PERIODS_PER_EPOCH (1U << (HG_EPOCH_SHIFT - TALLY_PERIOD_SHIFT))

/* Fewer refusals in an epoch are no evidence either way. */
#define LEAST_EVIDENCE 8

/* Some clients first retry after 5 s. If most have not by then, a flood has joined the crowd. */
#define RETRY_DUE_EPOCHS 24

/* In an epoch a second budget changes by this part. So it can double in 1.4 s, and halve in 3 min.
 */
#define GROWING_PARTS 8
#define SHRINKING_PARTS 1024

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

HG_INLINE __u64 floor_per_epoch(void)
{
	return EPOCH_NS / policy_at(policies.active)->floor_cost_ns;
}

/* Gives the second budget room for half as many again as were refused, and for half a floor. */
HG_INLINE void back_off(struct hg_watch *watch, __u32 epoch)
{
	const __u64 before = hg_backs_off(watch, epoch) ? EPOCH_NS / watch->extra_cost_ns : 0;
	const __u64 spare = floor_per_epoch() / 2;
	const __u64 tokens =
		hg_max(hg_max(before, spare) + watch->counts[HG_TALLY_REFUSED] * 3ULL / 2,
		       spare + watch->counts[HG_TALLY_RETRIED] * 3ULL / 2);

	watch->extra_cost_ns = EPOCH_NS / tokens ?: 1;
	watch->extra_needed_epoch = epoch;
}

HG_INLINE bool is_for_tcp(__u32 budget_id)
{
	return budget_id < HG_BUDGET_UDP || budget_id == HG_BUDGET_IDLE_TCP ||
	       budget_id == HG_BUDGET_RANGES_TCP;
}

/*
 * Keeps the second budget half as large again as its crowd. It follows no jump beyond that room,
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
		watch->extra_cost_ns -= cost_ns / GROWING_PARTS;
}

/* One CPU calls this for each epoch that has @ended. */
HG_INLINE void review_epoch(struct hg_watch *watch, __u32 ended, __u32 epoch)
{
	const __u64 refused = watch->counts[HG_TALLY_REFUSED];
	const __u64 retried = watch->counts[HG_TALLY_RETRIED];
	const bool is_a_crowd = 2 * retried >= refused;
	/* A crowd on many ports may be refused at one budget, and come back at another. */
	const bool has_evidence =
		refused >= LEAST_EVIDENCE || retried >= floor_per_epoch() + LEAST_EVIDENCE;

	follow_crowd(watch, epoch);
	if (has_evidence && is_a_crowd && !watch->is_new)
		back_off(watch, epoch);
	watch->unanswered_epochs = has_evidence && !is_a_crowd ? watch->unanswered_epochs + 1 : 0;
	if (watch->unanswered_epochs > RETRY_DUE_EPOCHS)
		watch->extra_cost_ns = 0;
	watch->is_new = false;
#pragma unroll
	for (int i = 0; i < HG_TALLIES; i++) {
		watch->last_counts[i] = epoch == ended + 1 ? watch->counts[i] : 0;
		watch->counts[i] = 0;
	}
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
 * A service tries one watch at random, so no choice of ports can block it. A media server has more
 * ports than there are watches, so a packet that passes tries only in one period of each epoch.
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

		const __u32 place = bpf_get_prandom_u32() % HG_SERVICE_WATCHES;

		if (!gives_way_to(state, watch_at(state, HG_SHARED_BUDGETS + place),
				  rank_of(state, budget_id, refuses, now_ns), now_ns))
			return 0;
		state->watch_places[bounded(budget_id, HG_BUDGET_IDLE_TCP)] = place;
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

VERIFIED_ALONE int count_at(__u32 budget_id, __u32 kind, __u64 now_ns)
{
	const struct hg_protect *state = protect_state();

	if (state)
		add_to_tally(state, budget_id, kind, now_ns);
	return 0;
}
