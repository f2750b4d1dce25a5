// SPDX-License-Identifier: MIT
#include "observe/incidents/flowspec.h"

#include <math.h>
#include <netinet/tcp.h>
#include <string.h>

#include "observe/floods/wording.h"

#define MAX_SOURCE_RULES 8
#define WHOLE_SHARE 0.95 /* of a vector, that its rules must catch */
#define HARMLESS_SHARE 0.01
#define STRAY_PART 200 /* The lengths of this fraction of the samples, at each end, are strays. */
/* No upstream takes a rule for a prefix that is wider than a customer's could be. */
#define WIDEST_IPV4_TARGET 16
#define WIDEST_IPV6_TARGET 32
/* The extended community "traffic-rate", with a rate of 0. */
#define DISCARD "bgp_ext_community.add((generic, 0x80060000, 0x0));"

static int shortest_first(const void *left, const void *right)
{
	return COMPARE(*(const int *)left, *(const int *)right);
}

static struct condition lengths_of(const struct selection *flood)
{
	CLEANUP(free) int *lengths = xcalloc(flood->count, sizeof(*lengths));
	const size_t strays = flood->count / STRAY_PART;

	for (size_t i = 0; i < flood->count; i++)
		lengths[i] = field_value(FIELD_LENGTH, &flood->samples[i]->packet);
	qsort(lengths, flood->count, sizeof(*lengths), shortest_first);
	return (struct condition){ FIELD_LENGTH, .first = lengths[strays],
				   .last = lengths[flood->count - 1 - strays] };
}

/* FlowSpec knows a SYN by its flags, and cannot tell a QUIC Initial from the port's other packets.
 */
static struct signature expressible(const struct signature *service)
{
	struct signature signature = signature_without(service, FIELD_NEW);

	if (role_of(service) == ROLE_OPENS && signature_value(service, FIELD_PROTO) == IPPROTO_TCP)
		signature_add(&signature, (struct condition){ FIELD_TCP_FLAGS, .flags = TH_SYN,
							      .flags_mask = TH_SYN | TH_ACK });
	return signature;
}

/* Returns the calm packets a second to the target that fit, and come from @source's network. */
static double calm_per_s(const struct upstream_case *upstream, const struct signature *signature,
			 const struct address_group *source)
{
	CLEANUP(selection) struct selection fitting = select_fitting(upstream->calm, signature);
	const struct condition network = prefix_under(source ? BY_SOURCE_NETWORK : BY_NO_ADDRESS,
						      source ? source->headers : NULL);
	double per_s = 0;

	for (size_t i = 0; i < fitting.count; i++) {
		const struct hg_headers *headers = &fitting.samples[i]->packet.headers;
		const struct prefix destination = packet_address(headers, &headers->destination);
		const struct condition its_network =
			prefix_under(source ? BY_SOURCE_NETWORK : BY_NO_ADDRESS, headers);

		if (prefix_contains(&upstream->target, &destination) &&
		    !compare_prefixes(&network, &its_network))
			per_s += sample_per_s(&fitting, fitting.samples[i]);
	}
	return per_s;
}

static void print_range(FILE *out, const char *name, const struct condition *condition)
{
	if (condition && condition->first == condition->last)
		fprintf(out, " %s = %u;", name, condition->first);
	else if (condition)
		fprintf(out, " %s %u..%u;", name, condition->first, condition->last);
}

static char *flow_text(const struct upstream_case *upstream, const struct signature *signature,
		       const struct address_group *source)
{
	const struct hg_headers *headers = &upstream->flood->samples[0]->packet.headers;
	const struct condition *flags = signature_find(signature, FIELD_TCP_FLAGS);
	const bool is_ipv4 = headers->family == HG_IPV4;
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	fprintf(out, "flow%d { dst %s/%u;", is_ipv4 ? 4 : 6, address_text(&upstream->target).s,
		upstream->target.length);
	if (source) {
		const struct prefix prefix = prefix_from_bytes(
			source->prefix.family, source->prefix.bytes, source->prefix.bits);

		fprintf(out, " src %s/%u;", address_text(&prefix).s, prefix.length);
	}
	fprintf(out, " %s = %u;", is_ipv4 ? "proto" : "next header", headers->protocol);
	print_range(out, "dport", signature_find(signature, FIELD_PORT));
	print_range(out, "sport", signature_find(signature, FIELD_SOURCE_PORT));
	if (signature_find(signature, FIELD_ICMP_TYPE))
		fprintf(out, " icmp type = %u;", headers->icmp_type);
	if (flags)
		fprintf(out, " tcp flags 0x%02x/0x%02x;", flags->flags, flags->flags_mask);
	print_range(out, "length", signature_find(signature, FIELD_LENGTH));
	if (signature_find(signature, FIELD_FRAGMENT))
		fputs(" fragment is_fragment || first_fragment;", out);
	fputs(" }", out);
	fclose(out);
	return text;
}

static void add_rule(const struct upstream_case *upstream, const struct signature *signature,
		     const struct address_group *source, struct vector *vector)
{
	const struct signature *service = upstream->service;
	const double usual_per_s = calm_per_s(upstream, service, NULL);
	const double caught_per_s = calm_per_s(upstream, signature, source);
	const double share = caught_per_s > 0 ? caught_per_s / fmax(usual_per_s, caught_per_s) : 0;
	/* Any real client would send such packets, even if the calm sample has none of them. */
	const bool may_fit_clients = !source && role_of(service) != ROLE_ANSWERS &&
				     (role_of(service) != ROLE_ASKS || is_of_queries(service)) &&
				     signature_value(service, FIELD_PORT) >= 0;
	struct upstream_rule rule = { .flow = flow_text(upstream, signature, source),
				      .is_harmful = share > HARMLESS_SHARE };

	if (caught_per_s > 0) {
		rule.harm = xasprintf("it drops %s%s of the real %s, about %s packets/s",
				      source ? "at most " : "", share_text(share).s, upstream->kind,
				      text_scaled(ceil(caught_per_s)).s);
	} else if (may_fit_clients && usual_per_s <= 0) {
		rule.harm = xasprintf("it drops any real %s that fit; there were none to try it on",
				      upstream->kind);
		rule.is_harmful = true;
	} else if (upstream->calm->count) {
		rule.harm = xasprintf("none; it fits none of %zu samples of calm traffic",
				      upstream->calm->count);
	} else {
		rule.harm = xstrdup("unknown; there was no calm traffic to try it on");
	}
	*array_append(vector->rules, vector->rule_count) = rule;
}

/* Returns how many sources send nearly all of the flood, or 0 if that takes too many. */
static size_t count_main_sources(const struct upstream_case *upstream)
{
	const struct address_groups *sources = upstream->sources;
	double per_s = 0;

	for (size_t i = 0; sources && i < sources->count && i < MAX_SOURCE_RULES; i++) {
		per_s += sources->items[i].per_s;
		if (per_s >= WHOLE_SHARE * upstream->flood->per_s)
			return i + 1;
	}
	return 0;
}

void flowspec_propose(const struct upstream_case *upstream, struct vector *vector)
{
	const struct hg_headers *headers = &upstream->flood->samples[0]->packet.headers;
	const size_t source_count = count_main_sources(upstream);
	struct signature signature = expressible(upstream->service);

	/* An upstream sees only a tunnel's outer headers. */
	if ((headers->traits & HG_TRAIT_TUNNELLED) ||
	    upstream->target.length <
		    (headers->family == HG_IPV4 ? WIDEST_IPV4_TARGET : WIDEST_IPV6_TARGET))
		return;
	for (size_t i = 0; i < source_count; i++)
		add_rule(upstream, &signature, &upstream->sources->items[i], vector);
	if (source_count)
		return;
	signature_add(&signature, lengths_of(upstream->flood));
	add_rule(upstream, &signature, NULL, vector);
}

/* Two vectors can have the same rule, which BIRD would take only once. */
static bool is_repeated(const struct incident *incident, const struct upstream_rule *rule)
{
	for (const struct vector *vector = incident->vectors;; vector++)
		for (size_t i = 0; i < vector->rule_count; i++)
			if (!strcmp(vector->rules[i].flow, rule->flow))
				return &vector->rules[i] != rule;
}

static size_t print_protocol(FILE *out, const struct incident *incident, const char *family,
			     bool is_harmful)
{
	size_t count = 0;

	for_each_in(vector, incident->vectors, incident->vector_count) {
		for_each_in(rule, vector->rules, vector->rule_count) {
			if (rule->is_harmful != is_harmful ||
			    strstr(rule->flow, family) != rule->flow || is_repeated(incident, rule))
				continue;
			if (!count++)
				fprintf(out,
					"\nprotocol static headgate_%s%s {\n%s\t%s { table headgate_%s_table; };\n",
					family, is_harmful ? "_harmful" : "",
					is_harmful ?
						"\tdisabled; # These rules would drop real traffic too.\n" :
						"",
					family, family);
			fprintf(out, "\n\t# Against %s.\n\t# Expected harm: %s.\n", vector->text,
				rule->harm);
			fprintf(out, "\troute %s {\n\t\t" DISCARD "\n\t};\n", rule->flow);
		}
	}
	fputs(count ? "}\n" : "", out);
	return count;
}

void flowspec_print(FILE *out, const struct incident *incident)
{
	static const char *const families[] = { "flow4", "flow6" };
	size_t count = 0;

	fprintf(out,
		"# FlowSpec rules against incident %s, for BIRD 2.\n"
		"# Nothing is announced until a BGP session exports these tables.\n"
		"flow4 table headgate_flow4_table;\nflow6 table headgate_flow6_table;\n",
		incident->id);
	for (int is_harmful = 0; is_harmful <= 1; is_harmful++)
		for (size_t i = 0; i < ARRAY_SIZE(families); i++)
			count += print_protocol(out, incident, families[i], is_harmful);
	for (size_t i = 0; i < incident->vector_count; i++)
		if (!incident->vectors[i].rule_count)
			fprintf(out, "\n# FlowSpec cannot describe %s.\n",
				incident->vectors[i].text);
	if (!count && !incident->vector_count)
		fputs("\n# There are no rules, since no vector is known.\n", out);
}
