// SPDX-License-Identifier: MIT
#include "observe/floods/diagnosis.h"

#include <math.h>
#include <netinet/tcp.h>

#include "observe/floods/harm.h"

#define MAX_SERVICES 32
/* An excess is noise if it is under this share of the whole excess, or under this rate. */
#define NEGLIGIBLE_SHARE 0.01
#define NEGLIGIBLE_PER_S 5
#define IN_STEP_FACTOR 1.5 /* Two services have grown in step if neither grew this much more. */

static void cleanup_evidence(struct evidence *evidence)
{
	cleanup_selection(&evidence->arriving);
	cleanup_selection(&evidence->calm);
	cleanup_selection(&evidence->neighbours);
}

/* Resets do not count, since they are what the owner of a forged address sends. */
static struct selection neighbours_of(const struct signature *service, const struct selection *now)
{
	struct signature other_half = signature_without(service, FIELD_NEW);

	signature_add(&other_half,
		      condition_of_value(FIELD_NEW, !signature_value(service, FIELD_NEW)));
	if (signature_value(service, FIELD_PROTO) == IPPROTO_TCP)
		signature_add(&other_half,
			      (struct condition){ FIELD_TCP_FLAGS, .flags_mask = TH_RST });
	return select_fitting(now, &other_half);
}

static double growth_of(const struct finding *finding)
{
	return finding->passing_per_s / finding->calm_per_s;
}

/* Real clients may ask only once. They give themselves away by growing with another service's. */
static bool is_part_of_crowd(const struct diagnosis *diagnosis, const struct finding *finding)
{
	if ((finding->remedy != REMEDY_CAP_NEWCOMERS &&
	     finding->remedy != NO_RULE_MODEST_FORGERY) ||
	    role_of(&finding->service) != ROLE_ASKS ||
	    finding->signature.count > finding->service.count || finding->calm_per_s <= 0)
		return false;
	for (size_t i = 0; i < diagnosis->count; i++)
		if (diagnosis->findings[i].remedy == NO_RULE_LIKE_CLIENTS &&
		    fabs(log(growth_of(&diagnosis->findings[i]) / growth_of(finding))) <
			    log(IN_STEP_FACTOR))
			return true;
	return false;
}

struct diagnosis diagnose(const struct traffic *now_traffic, const struct traffic *calm_traffic)
{
	CLEANUP(selection) struct selection all_now = selection_of_all(now_traffic);
	CLEANUP(selection) struct selection all_calm = selection_of_all(calm_traffic);
	CLEANUP(selection) struct selection passing = select_treated(&all_now, TREATED_BUDGETED);
	CLEANUP(selection) struct selection now = selection_of_all(now_traffic);
	CLEANUP(selection) struct selection calm = selection_of_all(calm_traffic);
	struct diagnosis diagnosis = { .arriving_per_s = now.per_s,
				       .passing_per_s = passing.per_s,
				       .calm_per_s = calm.per_s,
				       .calm_seconds = calm_traffic->seconds,
				       .calm_samples = calm.count };
	const double least_per_s =
		fmax(NEGLIGIBLE_SHARE * (passing.per_s - calm.per_s), NEGLIGIBLE_PER_S);
	struct signature service;

	for (size_t i = 0; i < MAX_SERVICES && diagnosis.count < MAX_FINDINGS &&
			   find_service(&now, &calm, least_per_s, &service);
	     i++) {
		CLEANUP(selection) struct selection examined = take_fitting(&calm, &service);
		CLEANUP(selection)
		struct selection calm_neighbours = neighbours_of(&service, &all_calm);
		/* A rule for a whole protocol also meets the calm traffic of the ports before it.
		 */
		CLEANUP(evidence)
		struct evidence evidence = { service, take_fitting(&now, &service),
					     select_fitting(&all_calm, &service),
					     neighbours_of(&service, &all_now),
					     calm_neighbours.per_s };
		struct finding *finding = &diagnosis.findings[diagnosis.count];

		diagnosis.count += choose_remedy(&evidence, finding);
	}
	for (size_t i = 0; i < diagnosis.count; i++) {
		struct finding *finding = &diagnosis.findings[i];

		if (is_part_of_crowd(&diagnosis, finding))
			finding->remedy = NO_RULE_LIKE_CLIENTS;
		if (finding_has_rule(finding))
			estimate_harm(finding, calm_traffic);
	}
	return diagnosis;
}

bool diagnosis_has_rule(const struct diagnosis *diagnosis)
{
	for (size_t i = 0; i < diagnosis->count; i++)
		if (finding_has_rule(&diagnosis->findings[i]))
			return true;
	return false;
}

bool diagnosis_has_flood(const struct diagnosis *diagnosis)
{
	for (size_t i = 0; i < diagnosis->count; i++)
		if (diagnosis->findings[i].remedy == NO_RULE_CONTAINED)
			return true;
	return diagnosis_has_rule(diagnosis);
}
