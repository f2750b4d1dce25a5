// SPDX-License-Identifier: MIT
#include "observe/floods/refine.h"

#include <math.h>

#include "observe/floods/candidates.h"
#include "observe/floods/service.h"

#define WHOLE_SHARE 0.98 /* A condition that this much of the excess meets describes all of it. */
#define MOST_CALM_SHARE 0.8 /* A condition that keeps more of calm traffic is of no help. */
#define NEEDLESS_GAIN 1.1   /* A condition is needless if calm traffic grows no more without it. */
#define COMMON_SHARE 0.25   /* What more of calm traffic has says nothing about a flood. */
#define TELLING_BYTES 3	    /* A shorter pattern occurs by chance. */
/* Real traffic drifts too. If that explains the rest, a telling condition needs a smaller share. */
#define DRIFT_FACTOR 1.5
#define MAIN_SHARE 0.8
/* Before a condition, all calm traffic weighs this many times the excess. */
#define CALM_WEIGHT 100
/* These discount a condition's score, as the table in preference() does. */
#define SHORT_PATTERN_PREFERENCE 0.96
#define RANGE_PREFERENCE 0.95

static bool is_range(const struct condition *condition)
{
	return condition->field < FIELD_TCP_FLAGS && condition->first != condition->last;
}

/* Breaks ties, in favour of what real traffic is least likely to share by chance. */
static double preference(const struct condition *condition)
{
	static const double by_field[FIELD_COUNT] = {
		[FIELD_PAYLOAD] = 1,	  [FIELD_LENGTH] = 0.99,    [FIELD_SOURCE_PORT] = 0.985,
		[FIELD_TCP_FLAGS] = 0.98, [FIELD_ICMP_TYPE] = 0.98, [FIELD_TTL] = 0.975,
		[FIELD_FRAGMENT] = 0.97,  [FIELD_PORT] = 0.97,	    [FIELD_DESTINATION] = 0.9,
	};

	if (condition->field == FIELD_PAYLOAD && condition->length < TELLING_BYTES)
		return SHORT_PATTERN_PREFERENCE;
	return by_field[condition->field] * (is_range(condition) ? RANGE_PREFERENCE : 1);
}

static bool tells_much(const struct condition *condition)
{
	return condition && !is_range(condition) &&
	       (condition->field == FIELD_LENGTH ||
		(condition->field == FIELD_PAYLOAD && condition->length >= TELLING_BYTES));
}

/* Returns the bits of precision that a condition gains, as in Quinlan's FOIL; or 0 if it is bad. */
static double score(const struct candidate *candidate, const struct selection *now,
		    const struct selection *calm)
{
	const double of_excess = fmin(
		(candidate->now_per_s - candidate->calm_per_s) / (now->per_s - calm->per_s), 1);
	const double of_calm = candidate->calm_per_s / calm->per_s;
	const bool leaves_only_drift = tells_much(&candidate->condition) &&
				       of_calm <= COMMON_SHARE &&
				       now->per_s - candidate->now_per_s <=
					       DRIFT_FACTOR * (calm->per_s - candidate->calm_per_s);

	if (of_excess < (leaves_only_drift ? MAIN_SHARE : WHOLE_SHARE) || of_calm > MOST_CALM_SHARE)
		return 0;
	return of_excess *
	       log2((1 + CALM_WEIGHT) * of_excess / (of_excess + CALM_WEIGHT * of_calm)) *
	       preference(&candidate->condition);
}

/* Returns false if no condition helps. */
static bool add_condition(struct signature *signature, const struct selection *all_now,
			  const struct selection *all_calm)
{
	CLEANUP(selection) struct selection now = select_fitting(all_now, signature);
	CLEANUP(selection) struct selection calm = select_fitting(all_calm, signature);

	if (!calm.count)
		return false;

	CLEANUP(candidates) struct candidates candidates = find_candidates(signature, &now, &calm);
	const struct condition *best = NULL;
	double best_score = 0;

	for (size_t i = 0; i < candidates.count; i++) {
		const double points = score(&candidates.items[i], &now, &calm);

		if (points > best_score) {
			best = &candidates.items[i].condition;
			best_score = points;
		}
	}
	if (best)
		signature_add(signature, *best);
	return best;
}

static double fitting_per_s(const struct selection *selection, const struct signature *signature)
{
	CLEANUP(selection) struct selection fitting = select_fitting(selection, signature);

	return fitting.per_s;
}

/*
 * Adds what all of the flood has in common, though calm traffic does not call for it. That keeps
 * the rule away from real packets that are too rare for the calm sample.
 */
static void narrow(struct signature *signature, const struct selection *now,
		   const struct selection *calm)
{
	CLEANUP(selection) struct selection fitting = select_fitting(now, signature);
	const struct selection *flood = &fitting;
	CLEANUP(candidates) struct candidates candidates = find_candidates(signature, flood, calm);
	const bool is_narrow = tells_much(signature_find(signature, FIELD_PAYLOAD)) ||
			       tells_much(signature_find(signature, FIELD_LENGTH));
	const struct condition *telling = NULL;

	for (size_t i = 0; i < candidates.count; i++) {
		const struct condition *condition = &candidates.items[i].condition;
		const enum field field = condition->field;

		if (candidates.items[i].now_per_s < WHOLE_SHARE * flood->per_s ||
		    is_range(condition) || signature_find(signature, field))
			continue;
		if ((field == FIELD_TCP_FLAGS && signature_value(signature, FIELD_NEW) != 1) ||
		    field == FIELD_ICMP_TYPE ||
		    (field == FIELD_SOURCE_PORT && hg_is_amplifier(condition->first)))
			signature_add(signature, *condition);
		else if (tells_much(condition) &&
			 candidates.items[i].calm_per_s <= COMMON_SHARE * calm->per_s &&
			 (!telling || preference(condition) > preference(telling)))
			telling = condition;
	}
	if (telling && !is_narrow)
		signature_add(signature, *telling);
}

struct signature refine_signature(const struct signature *service, const struct selection *now,
				  const struct selection *calm)
{
	struct signature signature = *service;

	while (add_condition(&signature, now, calm))
		continue;

	const double calm_per_s = fitting_per_s(calm, &signature);

	/* A later condition may have made an earlier one needless. */
	for (size_t i = service->count; i + 1 < signature.count;) {
		const struct signature shorter =
			signature_without(&signature, signature.conditions[i].field);

		if (fitting_per_s(calm, &shorter) <= NEEDLESS_GAIN * calm_per_s)
			signature = shorter;
		else
			i++;
	}
	narrow(&signature, now, calm);
	return signature;
}
