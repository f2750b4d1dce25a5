// SPDX-License-Identifier: MIT
#include "observe/floods/harm.h"

#include <float.h>

#include "observe/floods/flows.h"

/* Only a cap on newcomers makes a real client wait, and only one who is not yet `seen`. */
static double delayed_per_s(const struct finding *finding, const struct selection *requests)
{
	if (finding->remedy != REMEDY_CAP_NEWCOMERS)
		return 0;

	CLEANUP(selection) struct selection fitting = select_fitting(requests, &finding->signature);

	return finding->refused_share * first_contacts_per_s(&fitting);
}

static bool includes(const struct signature *flooded, const struct signature *service)
{
	const int port = signature_value(flooded, FIELD_PORT);

	return signature_value(flooded, FIELD_PROTO) == signature_value(service, FIELD_PROTO) &&
	       (port < 0 || port == signature_value(service, FIELD_PORT));
}

static int worst_first(const void *left, const void *right)
{
	return COMPARE(((const struct harm *)right)->delayed, ((const struct harm *)left)->delayed);
}

void estimate_harm(struct finding *finding, const struct traffic *calm)
{
	CLEANUP(selection) struct selection rest = selection_of_all(calm);
	const struct selection none = { .traffic = calm };
	struct signature service;

	for (size_t i = 0; i < MAX_HARMS && find_service(&rest, &none, DBL_MIN, &service); i++) {
		CLEANUP(selection) struct selection requests = take_fitting(&rest, &service);
		const enum packet_role role = role_of(&service);

		if (!requests.count || role == ROLE_CONTINUES || role == ROLE_ANSWERS)
			continue;

		const double per_s = delayed_per_s(finding, &requests);

		finding->harm_per_s += per_s;
		if (per_s > 0 || includes(&finding->service, &service))
			finding->harms[finding->harm_count++] =
				(struct harm){ service, per_s / requests.per_s, requests.count };
	}
	qsort(finding->harms, finding->harm_count, sizeof(struct harm), worst_first);
}
