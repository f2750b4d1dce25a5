// SPDX-License-Identifier: MIT
#include "observe/floods/flows.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "abi/sources/returning.h"
#include "abi/sources/seen.h"
#include "base/clock.h"

#define COMEBACK_MS (HG_SEEN_AFTER_NS / NS_PER_MS)
#define FLOW_PACKETS 8 /* that a sender who comes back is taken to send, at least */

struct flow_key {
	union hg_address source;
	uint16_t port, source_port;
	uint32_t protocol;
};

struct flow {
	struct flow_key key;
	uint32_t first_ms, last_ms;
	size_t samples, others;
	double per_s;
	bool is_seen; /* The rules in force have spared it as such. */
};

struct flows {
	struct flow *items;
	size_t count;
};

static void cleanup_flows(struct flows *flows)
{
	free(flows->items);
}

static struct flow_key key_of(const struct hg_headers *headers, bool by_source_port)
{
	struct flow_key key;

	memset(&key, 0, sizeof(key));
	key.source = hg_returning_key(headers->address_kind, &headers->source);
	key.protocol = headers->protocol;
	key.port = headers->port;
	if (by_source_port || headers->protocol == IPPROTO_TCP || (headers->traits & HG_TRAIT_NEW))
		key.source_port = headers->source_port;
	return key;
}

static int by_key(const void *left, const void *right)
{
	return memcmp(left, right, sizeof(struct flow_key));
}

static void merge(struct flow *into, const struct flow *more)
{
	into->first_ms = MIN(into->first_ms, more->first_ms);
	into->last_ms = MAX(into->last_ms, more->last_ms);
	into->samples += more->samples;
	into->others += more->others;
	into->per_s += more->per_s;
	into->is_seen |= more->is_seen;
}

/* @others may be NULL. */
static struct flows find_flows(const struct selection *selection, const struct selection *others,
			       bool by_source_port)
{
	const size_t count = selection->count + (others ? others->count : 0);
	struct flows flows = { .items = xcalloc(count + 1, sizeof(struct flow)) };

	for (size_t i = 0; i < count; i++) {
		const bool is_other = i >= selection->count;
		const struct packet_sample *sample =
			is_other ? others->samples[i - selection->count] : selection->samples[i];

		flows.items[i] = (struct flow){
			.key = key_of(&sample->packet.headers, by_source_port),
			.first_ms = sample->time_ms,
			.last_ms = sample->time_ms,
			.samples = !is_other,
			.others = is_other,
			.per_s = is_other ? 0 : sample_per_s(selection, sample),
			.is_seen = sample->treatment == TREATED_AS_SEEN,
		};
	}
	qsort(flows.items, count, sizeof(struct flow), by_key);
	for (size_t i = 0; i < count; i++)
		if (flows.count && !by_key(&flows.items[flows.count - 1], &flows.items[i]))
			merge(&flows.items[flows.count - 1], &flows.items[i]);
		else
			flows.items[flows.count++] = flows.items[i];
	return flows;
}

/*
 * A thin sample has a witness for only a few of the flows that have @packets among @witnesses.
 * Returns how many flows it missed, for each that it has just one witness of.
 */
static double missed_for_each(const struct selection *witnesses, int packets)
{
	if (!witnesses->count)
		return 0;

	const double all = witnesses->per_s * witnesses->traffic->seconds;

	return 1 / (1 - pow(1 - fmin((double)witnesses->count / all, 1), packets)) - 1;
}

double excess_coming_back_per_s(const struct selection *now, double calm_per_s)
{
	CLEANUP(flows) struct flows flows = find_flows(now, NULL, false);
	double found_per_s = 0, barely_per_s = 0;

	for_each_item(flow, &flows) {
		if (!flow->is_seen && flow->last_ms - flow->first_ms < COMEBACK_MS)
			continue;
		found_per_s += flow->per_s;
		barely_per_s += flow->samples == 2 ? flow->per_s : 0;
	}
	/* The usual clients come back too, and say nothing about the excess. */
	if (found_per_s <= calm_per_s)
		return 0;
	return fmin((found_per_s - calm_per_s) *
			    (1 + barely_per_s / found_per_s * missed_for_each(now, FLOW_PACKETS)),
		    now->per_s - calm_per_s);
}

double accompanied_per_s(const struct selection *now, const struct selection *others,
			 int least_others)
{
	CLEANUP(flows) struct flows flows = find_flows(now, others, true);
	const double missed = missed_for_each(others, least_others);
	double per_s = 0;

	for_each_item(flow, &flows)
		if (flow->others)
			per_s += flow->per_s * (flow->others == 1 ? 1 + missed : 1);
	return per_s;
}

double in_large_flows_per_s(const struct selection *selection, double share)
{
	CLEANUP(flows) struct flows flows = find_flows(selection, NULL, true);
	double per_s = 0;

	for (size_t i = 0; i < flows.count; i++)
		if (flows.items[i].per_s >= share * selection->per_s)
			per_s += flows.items[i].per_s;
	return per_s;
}

double first_contacts_per_s(const struct selection *selection)
{
	CLEANUP(flows) struct flows flows = find_flows(selection, NULL, false);
	double per_s = 0;

	for_each_item(flow, &flows)
		per_s += flow->per_s /
			 (flow->last_ms - flow->first_ms < COMEBACK_MS ? 1 : (double)flow->samples);
	return per_s;
}
