// SPDX-License-Identifier: MIT
#include "actions/respond/retry_after.h"

#include <string.h>

#include "base/clock.h"
#include "dataplane/maps/respond.h"
#include "observe/explain/explain.h"

_Static_assert(sizeof(((struct response *)0)->rule) == HG_NAME_SIZE, "a name fits");

/*
 * The RateLimit-Policy header takes a whole quota for a whole number of seconds. So this uses the
 * least common multiple of the period and one second: 5/100ms becomes 50 in 1 s.
 */
static void set_quota(struct response *response, const struct rate *rate)
{
	unsigned __int128 period_ns = (unsigned __int128)rate->divisor * rate->period_ns;
	uint64_t common = NS_PER_S;

	/* Euclid's algorithm leaves the greatest common divisor in @common. */
	for (uint64_t rest = period_ns % NS_PER_S, next; rest; common = rest, rest = next)
		next = common % rest;
	response->quota = rate->count * (NS_PER_S / common);
	response->window_s = period_ns / common;
}

static struct prefix address_of(const struct hg_client *end)
{
	return prefix_from_bytes(end->family, end->address, end->family == HG_IPV4 ? 32 : 128);
}

/* The wait is computed here and not in XDP, so that it costs packets nothing. */
bool response_for(const struct explainer *explainer, const struct sockaddr *peer,
		  const struct sockaddr *local, struct response *out)
{
	const struct hg_policy *policy = dataplane_policy(explainer->dataplane);
	const struct config *config = explainer->rules->ruleset->config;
	struct hg_client client = respond_map_client(peer);
	const struct hg_client server = respond_map_client(local);
	const struct flow flow = { .address = address_of(&client),
				   .destination = address_of(&server),
				   .port = ntohs(server.port),
				   .source_port = ntohs(client.port) };
	struct hg_respond_entry entry;
	const struct limit *limit;

	if (!respond_map_find(explainer->dataplane, &client, &entry))
		return false;
	for (size_t i = 0; i < policy->rule_count; i++) {
		if (policy->rules[i].id != entry.rule_id || config->rules[i].always)
			continue;

		uint64_t wait_ns = explain_wait_ns(explainer, i, &flow, &limit);

		out->retry_ns = monotonic_ns() + wait_ns;
		out->tls = spans_hold(&config->responder_tls.ports, entry.port);
		set_quota(out, &limit->rate);
		memcpy(out->rule, config->rules[i].name, sizeof(out->rule));
		return true;
	}
	return false;
}
