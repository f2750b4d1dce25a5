// SPDX-License-Identifier: MIT
#include "dataplane/compile/sieve.h"

#include "dataplane/compile/compile.h"
#include "match/rule_masks.h"

struct sieve {
	const struct match *match;
	struct hg_matcher matchers[HG_SENSES];
};

struct sieve *sieve_new(const struct match *match)
{
	/* Most of it is never touched, and so costs no memory. */
	struct sieve *sieve = xreallocarray(NULL, 1, sizeof(*sieve));

	sieve->match = match;
	compile_lone_match(match, &sieve->matchers[HG_MUST_FIT]);
	if (match->excepted)
		compile_lone_match(match->excepted, &sieve->matchers[HG_MUST_NOT_FIT]);
	return sieve;
}

/* Returns the rules that @packet fits, whatever its interface and addresses. */
static uint64_t fitting_rules(const struct hg_matcher *matcher, const struct packet_facts *packet)
{
	const struct hg_headers *headers = &packet->headers;
	__u64 rules = hg_narrow_by_headers(matcher, headers, hg_candidate_rules(matcher, headers));
	const __u64 undecided = rules & matcher->need.payload;

	if (!undecided || (packet->payload_is_lost && payload_bytes(headers)))
		return rules;
	rules &= ~undecided;
	hg_add_by_pattern(matcher, &packet->payload, packet->payload_bytes, undecided, &rules);
	return rules;
}

static bool list_fits(const struct list *list, const struct hg_headers *headers,
		      const union hg_address *address, enum hg_address_kind kind)
{
	if (!list)
		return true;

	const struct prefix prefix = packet_address(headers, address);

	return list_find_source(list, kind, &prefix);
}

static bool fits(const struct match *match, const struct hg_matcher *matcher,
		 const struct packet_facts *packet, const char *interface)
{
	const struct hg_headers *headers = &packet->headers;

	return fitting_rules(matcher, packet) && match_fits_interface(match, interface) &&
	       list_fits(match->from, headers, &headers->source, headers->address_kind) &&
	       list_fits(match->to, headers, &headers->destination, headers->family);
}

bool sieve_passes(const struct sieve *sieve, const struct packet_facts *packet,
		  const char *interface)
{
	const struct match *excepted = sieve->match->excepted;

	return fits(sieve->match, &sieve->matchers[HG_MUST_FIT], packet, interface) &&
	       !(excepted && fits(excepted, &sieve->matchers[HG_MUST_NOT_FIT], packet, interface));
}

uint64_t rules_that_may_match(const struct hg_policy *policy, const struct packet_facts *packet)
{
	const struct hg_matcher *excepted = &policy->matchers[HG_MUST_NOT_FIT];
	const uint64_t unsure =
		excepted->need.interface | excepted->need.source | excepted->need.destination;

	return fitting_rules(&policy->matchers[HG_MUST_FIT], packet) &
	       ~(fitting_rules(excepted, packet) & ~unsure);
}
