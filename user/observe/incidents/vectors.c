// SPDX-License-Identifier: MIT
#include "observe/incidents/vectors.h"

#include <math.h>
#include <string.h>
#include <netinet/tcp.h>

#include "observe/floods/candidates.h"
#include "observe/floods/service.h"
#include "observe/floods/sources.h"
#include "observe/incidents/flowspec.h"
#include "observe/traffic/top_keys.h"

#define MAX_SERVICES 12
#define NEGLIGIBLE_SHARE 0.02 /* of the excess */
#define LEAST_SAMPLES 5	      /* of a vector, or of a source that is named */
#define PART_SHARE 0.2	      /* of a service, for its flags or source port to be a vector */
#define TARGET_SHARE 0.9      /* of a vector, that its target has */
#define LEAST_EXCEEDED_SHARE 0.1
#define HEAVY_SOURCE_SHARE 0.01
#define ONE_TIME_SHARE 0.7 /* A forger's samples have about as many sources as packets. */
#define LEAST_FORGED_SOURCES 20
#define COUNTABLE_SOURCES 100
#define CROWD_SHARE 0.02

#define FORGED "forged "
#define REAL_OR_FORGED " from new sources, real or forged"

struct search {
	const struct stretch *stretch;
	struct selection all_now, all_calm;
	struct selection now, calm; /* what is not yet part of a service */
	double least_per_s;
	double other_passed_per_s, other_refused_per_s, other_observed_per_s, other_calm_per_s;
	struct incident *out;
};

static void cleanup_search(struct search *search)
{
	cleanup_selection(&search->all_now);
	cleanup_selection(&search->all_calm);
	cleanup_selection(&search->now);
	cleanup_selection(&search->calm);
}

void cleanup_stretch(struct stretch *stretch)
{
	cleanup_traffic(&stretch->admitted);
	cleanup_traffic(&stretch->exceeded);
}

static double treated_per_s(const struct selection *selection, enum treatment treatment)
{
	double per_s = 0;

	for (size_t i = 0; i < selection->count; i++)
		if (selection->samples[i]->treatment == treatment)
			per_s += sample_per_s(selection, selection->samples[i]);
	return per_s;
}

/* One service can get several vectors at once: ACKs and RSTs, or queries and reflected replies. */
static void split_service(struct signature *service, const struct selection *all_now,
			  const struct selection *all_calm)
{
	const bool is_tcp = signature_value(service, FIELD_PROTO) == IPPROTO_TCP;
	const enum field field = is_tcp ? FIELD_TCP_FLAGS : FIELD_SOURCE_PORT;

	if (signature_find(service, field) || role_of(service) == ROLE_OPENS)
		return;

	CLEANUP(selection) struct selection now = select_fitting(all_now, service);
	CLEANUP(selection) struct selection calm = select_fitting(all_calm, service);
	const struct candidate part = commonest_in_excess(field, &now, &calm);

	if (part.now_per_s - part.calm_per_s >= PART_SHARE * (now.per_s - calm.per_s) &&
	    part.now_per_s > 0 && (is_tcp || hg_is_amplifier((int)part.condition.first)))
		signature_add(service, part.condition);
}

static bool is_reflected(const struct signature *service)
{
	const int source_port = signature_value(service, FIELD_SOURCE_PORT);

	return signature_value(service, FIELD_PROTO) == IPPROTO_UDP &&
	       hg_is_amplifier(source_port) && source_port != signature_value(service, FIELD_PORT);
}

static const char *tcp_kind(const struct signature *service)
{
	const struct condition *flags = signature_find(service, FIELD_TCP_FLAGS);

	if (role_of(service) == ROLE_OPENS)
		return "SYNs";
	if (flags && (flags->flags & TH_RST))
		return "RSTs";
	if (flags && (flags->flags & TH_ACK))
		return flags->flags & TH_SYN ? "SYN-ACKs" : "ACKs";
	return "TCP segments";
}

static struct text kind_of(const struct signature *service)
{
	const int protocol = signature_value(service, FIELD_PROTO);
	const int port = signature_value(service, FIELD_PORT);

	if (signature_find(service, FIELD_FRAGMENT))
		return text_format("%s fragments",
				   protocol == IPPROTO_UDP ? "UDP" : protocol_text(protocol).s);
	if (protocol == IPPROTO_TCP)
		return text_format("%s", tcp_kind(service));
	if (protocol == IPPROTO_ICMP)
		return text_format("ICMP packets");
	if (protocol != IPPROTO_UDP)
		return text_format("packets of protocol %s", protocol_text(protocol).s);
	if (is_reflected(service))
		return text_format("reflected %s replies",
				   reflector_name(signature_value(service, FIELD_SOURCE_PORT)));
	if (role_of(service) == ROLE_OPENS)
		return text_format("QUIC Initials");
	if (port == DNS_PORT || port == NTP_PORT)
		return text_format("%s queries", reflector_name(port));
	return text_format("UDP packets");
}

static struct prefix prefix_of(const struct address_group *group)
{
	return prefix_from_bytes(group->prefix.family, group->prefix.bytes, group->prefix.bits);
}

/* Returns the narrowest prefix that gets nearly all of @flood, and counts its addresses. */
static struct prefix find_target(const struct selection *flood, size_t *addresses)
{
	CLEANUP(address_groups)
	struct address_groups groups = group_addresses(flood, BY_DESTINATION_ADDRESS);
	const struct prefix heaviest = prefix_of(groups.items);

	for (unsigned int length = heaviest.length;; length--) {
		const struct prefix target = prefix_shorten(&heaviest, length);
		double per_s = 0;

		*addresses = 0;
		for (size_t i = 0; i < groups.count; i++) {
			const struct prefix address = prefix_of(&groups.items[i]);

			if (!prefix_contains(&target, &address))
				continue;
			per_s += groups.items[i].per_s;
			++*addresses;
		}
		if (!length || per_s >= TARGET_SHARE * flood->per_s)
			return target;
	}
}

static struct text target_text(const struct prefix *target, size_t addresses, int port)
{
	const struct text address = address_text(target);

	if (addresses > 1 && port >= 0)
		return text_format("port %d of %zu addresses in %s", port, addresses,
				   prefix_text(target).s);
	if (addresses > 1)
		return text_format("%zu addresses in %s", addresses, prefix_text(target).s);
	if (port < 0)
		return address;
	return target->family == HG_IPV4 ? text_format("%s:%d", address.s, port) :
					   text_format("[%s]:%d", address.s, port);
}

/* A real crowd opens connections and then uses them, so both halves of its service grow. */
static bool is_crowd(const struct search *search, const struct signature *service,
		     const struct selection *flood)
{
	if (!signature_find(service, FIELD_NEW) ||
	    treated_per_s(flood, TREATED_REFUSED) > flood->per_s / 2)
		return false;

	const struct signature port = signature_without(service, FIELD_TCP_FLAGS);
	struct signature other_half = signature_without(&port, FIELD_NEW);

	signature_add(&other_half,
		      condition_of_value(FIELD_NEW, !signature_value(service, FIELD_NEW)));

	CLEANUP(selection) struct selection now = select_fitting(&search->all_now, &other_half);
	CLEANUP(selection) struct selection calm = select_fitting(&search->all_calm, &other_half);

	return now.per_s - 2 * calm.per_s >=
	       (role_of(service) == ROLE_OPENS ? 1 : CROWD_SHARE) * flood->per_s;
}

static struct text sources_text(const struct address_groups *sources)
{
	if (sources->count > COUNTABLE_SOURCES)
		return text_format(" from many sources");
	return sources->count == 1 ? text_format(" from one source") :
				     text_format(" from %zu sources", sources->count);
}

/* Returns whether any is heavy enough for a name. */
static bool name_heavy(const struct search *search, const struct address_groups *sources,
		       const struct selection *flood)
{
	bool has_named = false;

	for_each_item(source, sources) {
		if (source->per_s < HEAVY_SOURCE_SHARE * flood->per_s)
			break;
		const struct prefix prefix = prefix_of(source);

		if (source->samples < LEAST_SAMPLES)
			continue;
		tallies_add(&search->out->sources, prefix_text(&prefix).s,
			    (uint64_t)(source->per_s * flood->traffic->seconds));
		has_named = true;
	}
	return has_named;
}

static void name_sources(const struct search *search, const struct address_groups *sources,
			 const struct selection *flood, struct upstream_case *upstream)
{
	upstream->sources = sources;
	if (name_heavy(search, sources, flood))
		return;

	CLEANUP(address_groups)
	struct address_groups networks = group_addresses(flood, BY_SOURCE_NETWORK);

	name_heavy(search, &networks, flood);
}

/* Without a handshake, only a refusal tells a real sender from a forger: the real one retries. */
static bool is_untested(const struct signature *service, const struct selection *flood)
{
	return signature_value(service, FIELD_PROTO) != IPPROTO_TCP &&
	       role_of(service) != ROLE_OPENS &&
	       treated_per_s(flood, TREATED_BUDGETED) > treated_per_s(flood, TREATED_REFUSED);
}

/* Returns the name under which `protect` lists @service, or NULL. The caller frees it. */
static char *name_if_first_contact(const struct signature *service)
{
	const int protocol = signature_value(service, FIELD_PROTO);
	const int port = signature_value(service, FIELD_PORT);

	if (port < 0 || (protocol != IPPROTO_UDP && role_of(service) != ROLE_OPENS))
		return NULL;
	return xasprintf("%s/%d", protocol_text(protocol).s, port);
}

/* @flood is the packets of @service that have one family. */
static void add_vector(const struct search *search, const struct signature *service,
		       const struct selection *flood)
{
	CLEANUP(address_groups)
	struct address_groups sources = group_addresses(flood, BY_SOURCE_ADDRESS);
	const int port = signature_value(service, FIELD_PORT);
	const double seconds = flood->traffic->seconds;
	const struct text kind = kind_of(service);
	size_t addresses;
	struct upstream_case upstream = { .service = service,
					  .flood = flood,
					  .calm = &search->all_calm,
					  .kind = kind.s,
					  .target = find_target(flood, &addresses) };
	/* A reflector is a real host, and a fragment is most often a reflector's. */
	const bool may_be_forged = sources.count >= LEAST_FORGED_SOURCES &&
				   (double)sources.count >= ONE_TIME_SHARE * (double)flood->count &&
				   !is_reflected(service) &&
				   !signature_find(service, FIELD_FRAGMENT) &&
				   !is_crowd(search, service, flood);
	const bool is_forged = may_be_forged && !is_untested(service, flood);
	CLEANUP(vector)
	struct vector vector = {
		.text = xasprintf("%s%s to %s%s", is_forged ? FORGED : "", kind.s,
				  target_text(&upstream.target, addresses, port).s,
				  is_forged	? "" :
				  may_be_forged ? REAL_OR_FORGED :
						  sources_text(&sources).s),
		.kind = xstrdup(kind.s),
		.target = xstrdup(addresses > 1 ? prefix_text(&upstream.target).s :
						  address_text(&upstream.target).s),
		.port = port < 0 ? 0 : port,
		.service = name_if_first_contact(service),
		.is_forged = is_forged,
		.started_s = search->stretch->started_s,
		.latest_s = search->stretch->latest_s,
		.packets = llround(flood->per_s * seconds),
		.refused = llround(treated_per_s(flood, TREATED_REFUSED) * seconds),
		.would_refuse = llround(treated_per_s(flood, TREATED_BUDGETED) * seconds),
	};

	if (!is_forged && search->stretch->names_sources)
		name_sources(search, &sources, flood, &upstream);
	flowspec_propose(&upstream, &vector);
	incident_add_vector(search->out, &vector);
}

static struct selection of_family(const struct selection *from, enum hg_family family)
{
	struct selection chosen = { .traffic = from->traffic };

	for (size_t i = 0; i < from->count; i++)
		if (from->samples[i]->packet.headers.family == family)
			selection_add(&chosen, from->samples[i]);
	return chosen;
}

static bool is_attack(const struct search *search, const struct selection *now,
		      const struct selection *calm)
{
	const double exceeded_per_s = now->per_s - treated_per_s(now, TREATED_FREELY);

	if (now->count < LEAST_SAMPLES)
		return false;
	return exceeded_per_s >= fmax(search->least_per_s, LEAST_EXCEEDED_SHARE * now->per_s) ||
	       (search->stretch->has_surge &&
		now->per_s - calm->per_s >= fmax(search->least_per_s, calm->per_s));
}

static void add_other(struct search *search, const struct selection *now,
		      const struct selection *calm)
{
	const double refused_per_s = treated_per_s(now, TREATED_REFUSED);

	search->other_passed_per_s += now->per_s - refused_per_s;
	search->other_refused_per_s += refused_per_s;
	search->other_observed_per_s += treated_per_s(now, TREATED_BUDGETED);
	search->other_calm_per_s += calm->per_s;
}

static void examine(struct search *search, const struct signature *service)
{
	CLEANUP(selection) struct selection now = take_fitting(&search->now, service);
	CLEANUP(selection) struct selection calm = take_fitting(&search->calm, service);

	for (enum hg_family family = 0; family < HG_FAMILIES; family++) {
		CLEANUP(selection) struct selection its_now = of_family(&now, family);
		CLEANUP(selection) struct selection its_calm = of_family(&calm, family);

		if (is_attack(search, &its_now, &its_calm))
			add_vector(search, service, &its_now);
		else
			add_other(search, &its_now, &its_calm);
	}
}

/* What is refused comes first. It counts even if calm traffic has its like, as under a wrong rule.
 */
static bool find_next_service(const struct search *search, struct signature *service)
{
	CLEANUP(selection) struct selection exceeded = { .traffic = search->now.traffic };
	const struct selection nothing = { .traffic = search->calm.traffic };

	for (size_t i = 0; i < search->now.count; i++)
		if (search->now.samples[i]->treatment != TREATED_FREELY)
			selection_add(&exceeded, search->now.samples[i]);
	if (find_service(&exceeded, &nothing, search->least_per_s, service))
		split_service(service, &exceeded, &nothing);
	else if (search->stretch->has_surge &&
		 find_service(&search->now, &search->calm, search->least_per_s, service))
		split_service(service, &search->now, &search->calm);
	else
		return false;
	return true;
}

void find_vectors(const struct stretch *stretch, const struct traffic *calm, struct incident *out)
{
	CLEANUP(traffic)
	struct traffic now = { .capacity = stretch->admitted.count + stretch->exceeded.count + 1 };

	traffic_append(&now, &stretch->admitted);
	traffic_append(&now, &stretch->exceeded);
	now.seconds = stretch->admitted.seconds;
	if (!now.count)
		return;

	CLEANUP(search)
	struct search search = { stretch,
				 selection_of_all(&now),
				 selection_of_all(calm),
				 selection_of_all(&now),
				 selection_of_all(calm),
				 .out = out };
	const double exceeded_per_s = search.now.per_s - treated_per_s(&search.now, TREATED_FREELY);
	struct signature service;

	search.least_per_s =
		NEGLIGIBLE_SHARE *
		fmax(exceeded_per_s, stretch->has_surge ? search.now.per_s - search.calm.per_s : 1);
	for (size_t i = 0; i < MAX_SERVICES && find_next_service(&search, &service); i++)
		examine(&search, &service);
	add_other(&search, &search.now, &search.calm);

	const double other_share =
		calm->count ? search.other_calm_per_s / search.all_calm.per_s : 0;

	out->other = (struct other_traffic){
		.seconds = llround(now.seconds),
		.passed = llround(search.other_passed_per_s * now.seconds),
		.refused = llround(search.other_refused_per_s * now.seconds),
		.would_refuse = llround(search.other_observed_per_s * now.seconds),
		.usual = llround(other_share * stretch->usual_per_s * now.seconds),
	};
}

bool doubt_forgery(struct incident *incident, const char *service)
{
	bool has_changed = false;

	for (size_t i = 0; i < incident->vector_count; i++) {
		struct vector *vector = &incident->vectors[i];

		if (!vector->is_forged || !vector->service || strcmp(vector->service, service) != 0)
			continue;

		CLEANUP(free) char *text = vector->text;

		vector->text = xasprintf("%s" REAL_OR_FORGED, text + strnlen(text, strlen(FORGED)));
		vector->is_forged = false;
		has_changed = true;
	}
	return has_changed;
}

void add_findings(struct incident *incident, const struct incident *findings)
{
	for (size_t i = 0; i < findings->vector_count; i++)
		incident_add_vector(incident, &findings->vectors[i]);
	for (size_t i = 0; i < findings->sources.count; i++)
		tallies_add(&incident->sources, findings->sources.items[i].name,
			    findings->sources.items[i].packets);
	incident->other.seconds += findings->other.seconds;
	incident->other.passed += findings->other.passed;
	incident->other.refused += findings->other.refused;
	incident->other.would_refuse += findings->other.would_refuse;
	incident->other.usual += findings->other.usual;
}
