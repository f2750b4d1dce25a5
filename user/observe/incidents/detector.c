// SPDX-License-Identifier: MIT
#include "observe/incidents/detector.h"

#include <math.h>

#include "observe/floods/flows.h"
#include "observe/floods/service.h"
#include "observe/floods/sources.h"

#define UNUSUAL_FACTOR 4
#define LEAST_EXCEEDED_PER_S 500
#define ONE_CLIENT_PER_S 3000 /* One client may be this far over its limit by mistake. */
#define LEAST_SURGE_PER_S 2000
#define TRANSFER_SHARE 0.05 /* A flow with this share of what passes may be a real transfer. */
#define MEMORY_S 600
#define ENDLESS_S (24 * 3600) /* What goes on for this long is this host's usual traffic. */

/* Without samples, it may all be one source's. */
static double heaviest_source_share(const struct traffic *traffic)
{
	CLEANUP(selection) struct selection all = selection_of_all(traffic);
	CLEANUP(address_groups)
	struct address_groups sources = group_addresses(&all, BY_SOURCE_ADDRESS);

	return sources.count ? sources.items->per_s / all.per_s : 1;
}

static bool refuses_much(const struct detector *detector, const struct second *second)
{
	const double per_s = (double)second_exceeded(second) / second->seconds;
	const double least_per_s =
		UNUSUAL_FACTOR * detector->usual_exceeded_per_s + LEAST_EXCEEDED_PER_S;

	if (per_s < least_per_s)
		return false;
	return per_s >= ONE_CLIENT_PER_S ||
	       (double)second->shed_packets / second->seconds >= LEAST_EXCEEDED_PER_S ||
	       per_s * (1 - heaviest_source_share(&second->exceeded)) >= least_per_s;
}

/* A backup or a tunnel can outweigh all other traffic. No real flow of requests does. */
static double transfers_share(const struct traffic *traffic)
{
	CLEANUP(selection) struct selection candidates = { .traffic = traffic };

	for (size_t i = 0; i < traffic->count; i++) {
		const struct hg_headers *headers = &traffic->samples[i].packet.headers;

		if (!(headers->traits & HG_TRAIT_NEW) && headers->port != DNS_PORT &&
		    headers->protocol != icmp_protocol(headers->family) &&
		    !hg_is_amplifier(headers->source_port))
			selection_add(&candidates, &traffic->samples[i]);
	}
	if (!candidates.count)
		return 0;
	return in_large_flows_per_s(&candidates, TRANSFER_SHARE) * traffic->seconds /
	       traffic->packets;
}

static bool surges(const struct detector *detector, const struct second *second, double known_per_s)
{
	const double per_s = (double)second_admitted(second) / second->seconds;
	const double least_per_s =
		UNUSUAL_FACTOR * fmax(known_per_s, detector->usual_admitted_per_s) +
		LEAST_SURGE_PER_S;

	/* A daemon that starts on a busy host has nothing to compare its first second with. */
	return (detector->calm_seconds || known_per_s > 0) && per_s >= least_per_s &&
	       per_s * (1 - transfers_share(&second->admitted)) >= least_per_s;
}

unsigned int detector_judge(struct detector *detector, const struct second *second,
			    double known_per_s)
{
	const double admitted_per_s = (double)second_admitted(second) / second->seconds;
	const double exceeded_per_s = (double)second_exceeded(second) / second->seconds;
	const unsigned int alarms = (refuses_much(detector, second) ? ALARM_REFUSALS : 0) |
				    (surges(detector, second, known_per_s) ? ALARM_SURGE : 0);

	detector->alarmed_seconds = alarms ? detector->alarmed_seconds + 1 : 0;
	if (detector->alarmed_seconds >= ENDLESS_S) {
		detector->usual_admitted_per_s = admitted_per_s;
		detector->usual_exceeded_per_s = exceeded_per_s;
	}
	if (alarms)
		return alarms;
	detector->usual_admitted_per_s += (admitted_per_s - detector->usual_admitted_per_s) /
					  fmin((double)++detector->calm_seconds, MEMORY_S);
	/* One client's excess must not raise the threshold, or it would hide a flood later. */
	if (exceeded_per_s < UNUSUAL_FACTOR * detector->usual_exceeded_per_s + LEAST_EXCEEDED_PER_S)
		detector->usual_exceeded_per_s +=
			(exceeded_per_s - detector->usual_exceeded_per_s) / MEMORY_S;
	return 0;
}
