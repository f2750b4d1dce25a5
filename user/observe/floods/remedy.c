// SPDX-License-Identifier: MIT
#include "observe/floods/remedy.h"

#include <math.h>

#include "observe/floods/flows.h"
#include "observe/floods/refine.h"
#include "observe/floods/sources.h"

#define FLOOD_GROWTH 2 /* A flood makes its service at least this many times the usual. */
/* Real clients of an unknown UDP service may ask only once, so it takes more to call them forged.
 */
#define LEAST_UNKNOWN_FLOOD_PER_S 1000
#define ROOM 4		 /* A rate is this many times what calm traffic needs. */
#define MOST_SHARE 0.5	 /* of the excess, to count as its nature or as a cure */
#define HEAVY_SHARE 0.75 /* of the excess, that must be over a rate for each source */
#define LARGE_FLOW_SHARE 0.05
#define SOURCE_SAMPLES 4 /* Fewer say nothing about a source's rate. */
#define LEAST_PACKETS_AFTER_SYN 3
#define SOURCE_BURST_S 5
/* No rate is below these, whatever calm traffic has. */
#define LEAST_SOURCE_PER_S 20
#define LEAST_NETWORK_PER_S 100
#define LEAST_CAP_PER_S 100
#define LEAST_CAP_OF_STRANGE_PER_S 20 /* for packets that a well-known service never had */

/* The packets that pass and fit the flood's signature, and their like in calm traffic. */
struct suspects {
	struct signature signature;
	struct selection now, calm;
	double excess_per_s;
	bool is_strange; /* Calm traffic has enough of the service to say that it lacks these. */
};

static void cleanup_suspects(struct suspects *suspects)
{
	cleanup_selection(&suspects->now);
	cleanup_selection(&suspects->calm);
}

static struct suspects suspects_of(const struct evidence *evidence, const struct selection *now,
				   struct signature signature)
{
	struct suspects suspects = { .signature = signature,
				     .now = select_fitting(now, &signature),
				     .calm = select_fitting(&evidence->calm, &signature) };

	suspects.excess_per_s = suspects.now.per_s - suspects.calm.per_s;
	suspects.is_strange = !suspects.calm.count && evidence->calm.count >= ENOUGH_CALM_SAMPLES;
	return suspects;
}

static bool is_surge(double per_s, double calm_per_s)
{
	return per_s >= FLOOD_GROWTH * calm_per_s && per_s - calm_per_s >= LEAST_FLOOD_PER_S;
}

/* Rounds up to two digits, which are all that an estimate deserves. */
static uint64_t rounded_up(double value)
{
	const double unit = pow(10, fmax(floor(log10(fmax(value, 1))) - 1, 0));

	return (uint64_t)(ceil(fmax(value, 1) / unit) * unit);
}

static double essential_per_s(const struct selection *now)
{
	double by_kind[HG_ESSENTIAL_KINDS] = { 0 }, sum = 0;

	for (size_t i = 0; i < now->count; i++)
		by_kind[now->samples[i]->packet.headers.essential % HG_ESSENTIAL_KINDS] +=
			sample_per_s(now, now->samples[i]);
	for (size_t kind = HG_ESSENTIAL_NONE + 1; kind < HG_ESSENTIAL_KINDS; kind++)
		sum += fmin(by_kind[kind], HG_ESSENTIAL_PER_S);
	return sum;
}

/* Returns whether the excess is of connections that really open, which no forger achieves. */
static bool opens_connections(const struct evidence *evidence, const struct selection *passing)
{
	const struct selection *neighbours = &evidence->neighbours;
	const int least = role_of(&evidence->service) == ROLE_OPENS ? LEAST_PACKETS_AFTER_SYN : 1;

	if (!signature_find(&evidence->service, FIELD_NEW) || !neighbours->count)
		return false;

	const double new_share = 1 - evidence->calm_neighbours_per_s / neighbours->per_s;

	return new_share * accompanied_per_s(passing, neighbours, least) >=
	       MOST_SHARE * (passing->per_s - evidence->calm.per_s);
}

/* One real transfer or tunnel can outweigh all calm traffic, and has a pattern of its own too. */
static bool may_be_transfers(const struct suspects *suspects)
{
	const enum packet_role role = role_of(&suspects->signature);

	return role != ROLE_OPENS && role != ROLE_ANSWERS && !is_of_queries(&suspects->signature) &&
	       in_large_flows_per_s(&suspects->now, LARGE_FLOW_SHARE) >=
		       MOST_SHARE * suspects->excess_per_s;
}

/*
 * Returns false unless most of the excess is over the rate. A source that calm traffic has may be a
 * client's proxy. Unless the sources @are_proven it may also be forged, and then even one is too
 * many, since that client would share its budget with the flood.
 */
static bool limit_sources(const struct evidence *evidence, const struct suspects *suspects,
			  enum address_grouping grouping, bool are_proven, struct finding *out)
{
	CLEANUP(address_groups)
	struct address_groups groups = group_addresses(&suspects->now, grouping);
	const bool per_network = grouping == BY_SOURCE_NETWORK;
	const uint64_t rate =
		rounded_up(fmax(ROOM * busiest_group_per_s(&suspects->calm, grouping),
				per_network ? LEAST_NETWORK_PER_S : LEAST_SOURCE_PER_S));
	double caught_per_s = 0, of_clients_per_s = 0;

	for_each_item(group, &groups) {
		if (group->per_s <= (double)rate)
			break;
		if (group->samples < SOURCE_SAMPLES)
			continue;
		caught_per_s += group->per_s - (double)rate;
		if (has_source_of(&suspects->calm, group, grouping))
			of_clients_per_s += group->per_s - (double)rate;
	}

	const bool hits_client = of_clients_per_s > (are_proven ? MOST_SHARE * caught_per_s : 0);

	if (caught_per_s < HEAVY_SHARE * suspects->excess_per_s)
		return false;
	if (evidence->calm.count < ENOUGH_CALM_SAMPLES)
		out->remedy = NO_RULE_TOO_LITTLE_CALM;
	else
		out->remedy = hits_client ? NO_RULE_KNOWN_SOURCE : REMEDY_LIMIT_SOURCES;
	out->signature = suspects->signature;
	out->per_network = per_network;
	out->rate_per_s = rate;
	out->burst = SOURCE_BURST_S * rate;
	out->caught_per_s = caught_per_s;
	/* A connection that does not open sends nothing more. */
	if (are_proven)
		out->caught_per_s *=
			1 + (evidence->neighbours.per_s - evidence->calm_neighbours_per_s) /
				    suspects->excess_per_s;
	return true;
}

/* A rate for each source suits only requests, since any connection may rightly be fast. */
static void limit_heavy_sources(const struct evidence *evidence, const struct suspects *suspects,
				bool are_proven, struct finding *out)
{
	const enum packet_role role = role_of(&suspects->signature);
	const bool is_of_requests =
		role == ROLE_OPENS || is_of_queries(&suspects->signature) ||
		(role == ROLE_ASKS && signature_value(&evidence->service, FIELD_PORT) >= 0);

	if (is_of_requests && !may_be_transfers(suspects) &&
	    !limit_sources(evidence, suspects, BY_SOURCE_ADDRESS, are_proven, out) && are_proven)
		limit_sources(evidence, suspects, BY_SOURCE_NETWORK, true, out);
}

/* @competing_per_s of the flood has no way past the cap. Nothing changes if that is too little. */
static void cap(const struct suspects *suspects, enum remedy remedy, double competing_per_s,
		struct finding *out)
{
	const enum packet_role role = role_of(&suspects->signature);
	const bool are_clients_spared = role == ROLE_CONTINUES || role == ROLE_ANSWERS;
	const double needed_per_s =
		are_clients_spared ? 0 :
				     fmax(ROOM * suspects->calm.per_s,
					  busiest_group_per_s(&suspects->calm, BY_NO_ADDRESS));
	const bool is_strange = suspects->is_strange || role == ROLE_ANSWERS;
	const uint64_t rate = rounded_up(
		fmax(needed_per_s, is_strange ? LEAST_CAP_OF_STRANGE_PER_S : LEAST_CAP_PER_S));

	if (competing_per_s - (double)rate < MOST_SHARE * suspects->excess_per_s)
		return;
	out->remedy = remedy;
	out->signature = suspects->signature;
	out->per_network = false;
	out->rate_per_s = rate;
	out->burst = are_clients_spared ? rate : hg_max(rate, LEAST_CAP_PER_S);
	out->refused_share = 1 - (double)rate / competing_per_s;
	out->essential_per_s = essential_per_s(&suspects->now);
	out->caught_per_s = fmax(competing_per_s - (double)rate - out->essential_per_s, 0);
}

static void cap_all_sources(const struct evidence *evidence, const struct suspects *suspects,
			    struct finding *out)
{
	const enum packet_role role = role_of(&suspects->signature);
	const double excess_per_s = suspects->excess_per_s;
	const double once_per_s =
		excess_per_s - excess_coming_back_per_s(&suspects->now, suspects->calm.per_s);
	const bool comes_back = once_per_s < HEAVY_SHARE * excess_per_s;
	const bool is_unknown_port = role == ROLE_ASKS &&
				     evidence->calm.count < ENOUGH_CALM_SAMPLES &&
				     signature_value(&evidence->service, FIELD_PORT) >= 0;

	/* Reflectors are real hosts, and will come back even if they have not yet. */
	if (role == ROLE_ANSWERS || (comes_back && role == ROLE_CONTINUES && suspects->is_strange))
		cap(suspects, REMEDY_CAP_UNASKED, excess_per_s, out);
	else if (!is_unknown_port || once_per_s >= LEAST_UNKNOWN_FLOOD_PER_S)
		cap(suspects, REMEDY_CAP_NEWCOMERS, once_per_s, out);
	if (out->remedy != NO_RULE_LIKE_CLIENTS)
		return;
	out->signature = suspects->signature;
	if (once_per_s >= MOST_SHARE * excess_per_s)
		out->remedy = NO_RULE_MODEST_FORGERY;
	else if (role == ROLE_OPENS || suspects->is_strange)
		out->remedy = NO_RULE_ODD_REPEATS;
}

/* Leaves the remedy alone if nothing tells the excess from real clients. */
static void find_rule(const struct evidence *evidence, const struct selection *passing,
		      struct finding *out)
{
	CLEANUP(suspects) struct suspects all = suspects_of(evidence, passing, evidence->service);
	CLEANUP(selection) struct selection unchecked = select_treated(passing, TREATED_AS_SEEN);
	const bool are_proven = opens_connections(evidence, passing);

	if (may_be_transfers(&all))
		out->remedy = NO_RULE_FEW_FLOWS;
	limit_heavy_sources(evidence, &all, are_proven, out);
	if (finding_has_rule(out))
		return;
	if (!is_surge(unchecked.per_s, evidence->calm.per_s))
		out->remedy = NO_RULE_CONTAINED;
	if (are_proven || out->remedy == NO_RULE_CONTAINED || out->remedy == NO_RULE_FEW_FLOWS)
		return;

	const struct signature signature =
		refine_signature(&evidence->service, &unchecked, &evidence->calm);
	CLEANUP(suspects) struct suspects narrowed = suspects_of(evidence, &unchecked, signature);

	/* The pattern of a few sources may be their own data, which belongs in no rule. */
	if (count_sources(&narrowed.now) < MANY_SOURCES)
		return cap_all_sources(evidence, &all, out);
	limit_heavy_sources(evidence, &narrowed, false, out);
	if (!finding_has_rule(out))
		cap_all_sources(evidence, &narrowed, out);
}

static uint8_t commonest_refusal(const struct selection *arriving)
{
	double by_reason[UINT8_MAX + 1] = { 0 };
	uint8_t commonest = 0;

	for (size_t i = 0; i < arriving->count; i++) {
		const struct packet_sample *sample = arriving->samples[i];

		if (sample->treatment == TREATED_REFUSED)
			by_reason[sample->reason] += sample->weight;
		if (by_reason[sample->reason] > by_reason[commonest])
			commonest = sample->reason;
	}
	return commonest;
}

bool choose_remedy(const struct evidence *evidence, struct finding *out)
{
	const struct selection *arriving = &evidence->arriving, *calm = &evidence->calm;
	CLEANUP(selection) struct selection passing = select_treated(arriving, TREATED_BUDGETED);
	CLEANUP(address_groups)
	struct address_groups sources = group_addresses(arriving, BY_SOURCE_ADDRESS);
	const bool is_unknown = calm->count < ENOUGH_CALM_SAMPLES;

	if (!sources.count)
		return false;

	const struct condition *heaviest = &sources.items->prefix;

	*out = (struct finding){
		.service = evidence->service,
		.signature = evidence->service,
		.remedy = is_unknown ? NO_RULE_TOO_LITTLE_CALM : NO_RULE_LIKE_CLIENTS,
		.arriving_per_s = arriving->per_s,
		.passing_per_s = passing.per_s,
		.calm_per_s = calm->per_s,
		.sources = sources.count,
		.calm_samples = calm->count,
		.heaviest_source =
			prefix_from_bytes(heaviest->family, heaviest->bytes, heaviest->bits),
		.refuser_reason = commonest_refusal(arriving),
	};
	if (!is_surge(arriving->per_s, calm->per_s))
		return is_unknown && role_of(&evidence->service) != ROLE_CONTINUES;

	const bool has_passing_surge = is_surge(passing.per_s, calm->per_s);
	const bool is_mostly_refused =
		arriving->per_s - passing.per_s >= MOST_SHARE * (arriving->per_s - calm->per_s);

	if (has_passing_surge)
		find_rule(evidence, &passing, out);
	if (!has_passing_surge || (is_mostly_refused && !finding_has_rule(out)))
		out->remedy = NO_RULE_CONTAINED;
	return true;
}
