// SPDX-License-Identifier: MIT
#include "observe/floods/service.h"

#include <math.h>

#include "observe/floods/candidates.h"
#include "observe/traffic/top_keys.h"

#define SERVICE_SHARE 0.15 /* of its protocol's excess, for a port to be a service of its own */
#define FIRST_CLIENT_PORT 1024

static double excess_of(const struct candidate *candidate)
{
	return candidate->now_per_s - candidate->calm_per_s;
}

static bool has_connections(const struct signature *service, const struct selection *calm)
{
	const int port = signature_value(service, FIELD_PORT);

	if (signature_value(service, FIELD_PROTO) == IPPROTO_TCP || port == HTTPS_PORT)
		return true;
	for (size_t i = 0; port >= 0 && i < calm->count; i++)
		if (field_value(FIELD_NEW, &calm->samples[i]->packet))
			return true;
	return false;
}

static void split_connections(struct signature *service, const struct selection *all_now,
			      const struct selection *all_calm)
{
	CLEANUP(selection) struct selection now = select_fitting(all_now, service);
	CLEANUP(selection) struct selection calm = select_fitting(all_calm, service);
	const struct condition is_new = commonest_in_excess(FIELD_NEW, &now, &calm).condition;
	const int protocol = signature_value(service, FIELD_PROTO);

	if ((protocol == IPPROTO_TCP || protocol == IPPROTO_UDP) &&
	    (is_new.first == 1 || has_connections(service, &calm)))
		signature_add(service, is_new);
}

bool find_service(const struct selection *now, const struct selection *calm, double least_per_s,
		  struct signature *out)
{
	static const enum field fields[] = { FIELD_PORT, FIELD_SOURCE_PORT, FIELD_ICMP_TYPE,
					     FIELD_FRAGMENT };
	const struct candidate protocol = commonest_in_excess(FIELD_PROTO, now, calm);

	if (excess_of(&protocol) < least_per_s)
		return false;
	*out = (struct signature){ { protocol.condition }, 1 };

	CLEANUP(selection) struct selection its_now = select_fitting(now, out);
	CLEANUP(selection) struct selection its_calm = select_fitting(calm, out);

	for (size_t i = 0; out->count == 1 && i < ARRAY_SIZE(fields); i++) {
		const struct candidate part = commonest_in_excess(fields[i], &its_now, &its_calm);

		if (excess_of(&part) >= fmax(SERVICE_SHARE * excess_of(&protocol), least_per_s))
			signature_add(out, part.condition);
	}
	split_connections(out, &its_now, &its_calm);
	/* Peers such as NTP servers ask from their own port, but replies come to a high one. */
	if (hg_is_amplifier(signature_value(out, FIELD_SOURCE_PORT))) {
		const struct condition high = { FIELD_PORT, .first = FIRST_CLIENT_PORT,
						.last = UINT16_MAX };
		struct signature replies = *out;

		signature_add(&replies, high);

		CLEANUP(selection) struct selection fitting = select_fitting(&its_now, &replies);

		if (fitting.per_s >= least_per_s)
			*out = replies;
	}
	return true;
}

#define NAMED_PORT(number, name) { number, name },

const char *reflector_name(int port)
{
	static const struct {
		int port;
		const char *name;
	} reflectors[] = { HG_AMPLIFIERS(NAMED_PORT) };

	for (size_t i = 0; i < ARRAY_SIZE(reflectors); i++)
		if (port == reflectors[i].port)
			return reflectors[i].name;
	return NULL;
}

enum packet_role role_of(const struct signature *signature)
{
	const struct condition *port = signature_find(signature, FIELD_PORT);
	const int source_port = signature_value(signature, FIELD_SOURCE_PORT);

	if (signature_value(signature, FIELD_NEW) == 1)
		return ROLE_OPENS;
	if (signature_value(signature, FIELD_PROTO) == IPPROTO_UDP && port &&
	    hg_is_amplifier(source_port) && signature_value(signature, FIELD_PORT) != source_port)
		return ROLE_ANSWERS;
	return signature_find(signature, FIELD_NEW) ? ROLE_CONTINUES : ROLE_ASKS;
}

bool is_of_queries(const struct signature *service)
{
	const int port = signature_value(service, FIELD_PORT);

	return role_of(service) == ROLE_ASKS &&
	       (port == DNS_PORT || port == NTP_PORT || signature_find(service, FIELD_ICMP_TYPE));
}

struct text service_name(const struct signature *service)
{
	const struct text protocol = protocol_text(signature_value(service, FIELD_PROTO));
	const int port = signature_value(service, FIELD_PORT);
	const int source_port = signature_value(service, FIELD_SOURCE_PORT);

	if (port >= 0)
		return text_format("%s/%d", protocol.s, port);
	if (source_port >= 0)
		return text_format("%s from port %d", protocol.s, source_port);
	if (signature_find(service, FIELD_FRAGMENT))
		return text_format("%s fragments", protocol.s);
	return protocol;
}

const char *service_unit(const struct signature *service)
{
	if (role_of(service) == ROLE_OPENS)
		return "new connections";
	return is_of_queries(service) && signature_find(service, FIELD_PORT) ? "queries" :
									       "packets";
}
