/* SPDX-License-Identifier: MIT */
/* Charges an unproven packet to the budgets of `protect`. */
#pragma once

#include "connection/seen.h"
#include "lib/pace.h"
#include "protect/watch.h"

/*
 * Services that share a budget may take this many floors together, so that a flood on one leaves
 * room for the others. Once even that is too little, the flood is on all of them, and they get one
 * floor.
 */
#define SHARED_FLOORS 4
#define SHARED_BURST_NS (PACE_BURST_NS / 2)
#define SHEDDING_EPOCHS 2

/* A budget is never so far overdrawn that shedding would outlast the flood by a second. */
#define OVERDRAFT_NS (PACE_BURST_NS / 2)

#define CALM_DEBT_NS (PACE_BURST_NS / 10)

#define SECOND_CHANCES_PER_SOURCE_PER_S 5

enum charged {
	REFUSED,
	CHARGED,
	CHARGED_WHILE_CALM, /* Nine tenths of the budget are left, or the excess is a crowd. */
};

HG_INLINE __u64 debt_ns(const __u64 *full_ns, __u64 now_ns)
{
	return hg_max(READ_ONCE(*full_ns), now_ns) - now_ns;
}

/* Returns whether nine tenths are left of a service's budget, and of any that it shares. */
HG_INLINE bool is_calm_at(struct hg_protect *state, __u32 service, __u64 now_ns)
{
	const __u32 shared_id = shared_budget_of(state, service, now_ns);

	return debt_ns(&budget_at(state, service)->full_ns, now_ns) <= CALM_DEBT_NS &&
	       (shared_id == HG_NO_SHARED_BUDGET ||
		debt_ns(&budget_at(state, shared_id)->full_ns, now_ns) <=
			CALM_DEBT_NS / SHARED_FLOORS);
}

HG_INLINE bool take_extra_token(struct hg_protect *state, __u32 budget_id, __u64 now_ns)
{
	struct hg_watch *watch = watch_of(state, budget_id);
	const __u32 epoch = epoch_of(now_ns), cost_ns = watch->extra_cost_ns;

	if (watch->budget_id != budget_id || !hg_backs_off(watch, epoch) ||
	    debt_ns(&watch->extra_full_ns, now_ns) + cost_ns > PACE_BURST_NS)
		return false;
	pace_spend_ns(&watch->extra_full_ns, now_ns, cost_ns);
	return true;
}

/* Returns whether those who share a budget ask for far more than its floors. */
HG_INLINE bool is_overrun(const struct hg_watch *watch, __u64 cost_ns, __u64 now_ns)
{
	return hg_is_within_epochs(watch->refused_epoch, epoch_of(now_ns), SHEDDING_EPOCHS) &&
	       hg_max(watch->counts[HG_TALLY_REFUSED], watch->last_counts[HG_TALLY_REFUSED]) *
			       cost_ns >=
		       (SHARED_FLOORS - 1ULL) << HG_EPOCH_SHIFT;
}

HG_INLINE __u64 shared_cost_of(struct hg_protect *state, __u32 shared_id, __u64 cost_ns,
			       __u64 now_ns)
{
	return is_overrun(watch_of(state, shared_id), cost_ns, now_ns) ? cost_ns :
									 cost_ns / SHARED_FLOORS;
}

/* With these, a port of a range takes new clients while its neighbours are flooded. */
HG_INLINE bool take_earned_token(struct hg_budget *budget, __u64 now_ns)
{
	const __u32 tokens = READ_ONCE(budget->earned_tokens);

	if (likely(!tokens) || !hg_is_recent(budget->used_at, now_ns))
		return false;
	WRITE_ONCE(budget->earned_tokens, tokens - 1);
	return true;
}

/* @budget_id has no room for a packet. If it is shared, @earner is the service's own budget. */
HG_INLINE enum charged refuse_at(struct hg_protect *state, __u32 budget_id,
				 struct hg_budget *earner, __u64 now_ns)
{
	const bool is_extra = unlikely(take_extra_token(state, budget_id, now_ns));

	if (!is_extra && earner && take_earned_token(earner, now_ns))
		return CHARGED;
	add_to_tally(state, budget_id, is_extra ? HG_TALLY_EXTRA : HG_TALLY_REFUSED, now_ns);
	return is_extra ? CHARGED_WHILE_CALM : REFUSED;
}

/* A packet costs @cost_ns, which is one second over the floor. */
HG_INLINE enum charged charge_budget(struct hg_protect *state, __u32 budget_id, __u64 cost_ns,
				     __u64 now_ns)
{
	struct hg_budget *budget = budget_at(state, budget_id);
	__u64 owed_ns = debt_ns(&budget->full_ns, now_ns);

	if (owed_ns + cost_ns > PACE_BURST_NS)
		return refuse_at(state, budget_id, NULL, now_ns);
	pace_spend_ns(&budget->full_ns, now_ns, cost_ns);

	const __u32 shared_id = shared_budget_of(state, budget_id, now_ns);

	if (shared_id != HG_NO_SHARED_BUDGET) {
		__u64 *shared_full_ns = &budget_at(state, shared_id)->full_ns;
		const __u64 shared_cost_ns = shared_cost_of(state, shared_id, cost_ns, now_ns);
		const __u64 shared_owed_ns = debt_ns(shared_full_ns, now_ns);

		if (shared_owed_ns + shared_cost_ns > SHARED_BURST_NS)
			return refuse_at(state, shared_id, budget, now_ns);
		pace_spend_ns(shared_full_ns, now_ns, shared_cost_ns);
		owed_ns = hg_max(owed_ns, shared_owed_ns * SHARED_FLOORS);
	}
	return owed_ns <= CALM_DEBT_NS ? CHARGED_WHILE_CALM : CHARGED;
}

/* The rest of an admitted datagram passes in any case, and the next first contacts wait for it. */
VERIFIED_ALONE int charge_later_fragment(__u32 service, __u64 cost_ns)
{
	struct hg_protect *state = protect_state();

	if (!state)
		return 0;

	const __u64 now_ns = coarse_time_ns();
	const __u32 shared_id = shared_budget_of(state, service, now_ns);
	struct hg_budget *budget = budget_at(state, service);
	__u64 *shared_full_ns = &budget_at(state, shared_id)->full_ns;

	if (debt_ns(&budget->full_ns, now_ns) > PACE_BURST_NS + OVERDRAFT_NS)
		return 0;
	pace_spend_ns(&budget->full_ns, now_ns, cost_ns);
	if (shared_id != HG_NO_SHARED_BUDGET &&
	    debt_ns(shared_full_ns, now_ns) <= SHARED_BURST_NS + OVERDRAFT_NS)
		pace_spend_ns(shared_full_ns, now_ns,
			      shared_cost_of(state, shared_id, cost_ns, now_ns));
	return 0;
}

HG_INLINE __u32 second_chance_id_of(const struct hg_headers *headers)
{
	return headers->protocol == IPPROTO_TCP && (headers->traits & HG_TRAIT_NEW) ?
		       HG_BUDGET_SECOND_SYN :
		       HG_BUDGET_SECOND_CHANCE;
}

VERIFIED_ALONE int take_second_chance(const struct packet *packet, __u64 cost_ns, __u64 now_ns)
{
	struct hg_protect *state = protect_state();

	if (!state || !packet)
		return true;

	const __u32 budget_id = second_chance_id_of(&packet->headers);
	__u64 *source_full_ns = second_chances_of(state, budget_id, &packet->headers);

	if (!pace_has_room(source_full_ns, now_ns, SECOND_CHANCES_PER_SOURCE_PER_S))
		return false;
	pace_spend_ns(&budget_at(state, budget_id)->full_ns, now_ns, cost_ns);
	pace_spend(source_full_ns, now_ns, SECOND_CHANCES_PER_SOURCE_PER_S);
	write_note(NOTE_CHARGED, packet->flow, 0, budget_id);
	return true;
}

/*
 * Lets a few packets of each source through although they look like junk. If the server answers
 * one, its flow is no longer taken for junk. Half of the budget is kept for a flow's first repeat.
 */
HG_INLINE bool gets_second_chance(struct hg_protect *state, const struct packet *packet,
				  __u64 cost_ns)
{
	const __u64 now_ns = coarse_time_ns();
	const struct hg_budget *budget = budget_at(state, second_chance_id_of(&packet->headers));

	cost_ns *= SECOND_CHANCES_PER_FLOOR;
	return debt_ns(&budget->full_ns, now_ns) + cost_ns <= PACE_BURST_NS >>
		       (packet->cache.sighting != SIGHTING_REPEAT) &&
	       take_second_chance(packet, cost_ns, now_ns);
}
