/* SPDX-License-Identifier: MIT */
/* Finds the rules that match a packet, by match/rule_masks.h and what only XDP can look up. */
#pragma once

#include "lib/ingress.h"
#include "match/lists.h"
#include "match/payload.h"
#include "match/presence.h"
#include "match/rule_masks.h"

/*
 * The daemon may not have described a new interface yet. A rule that names interfaces then leaves
 * its packets alone, so they count as fitting a `not`.
 */
HG_INLINE __u64 rules_of_interface(struct xdp_md *ctx, const struct hg_matcher *matcher,
				   __u32 sense)
{
	if (constants.replay)
		return matcher->by_interface[0];

	const struct hg_ingress *device = ingress_of(ctx);

	if (device)
		return matcher->by_interface[device->position & (HG_MAX_INTERFACES - 1)];
	return sense == HG_MUST_NOT_FIT ? ~0ULL : ~matcher->need.interface;
}

HG_INLINE __u64 narrow_by_addresses(const struct hg_matcher *matcher, struct packet *packet,
				    __u64 rules)
{
	const struct hg_headers *headers = &packet->headers;

	if (rules & matcher->need.destination) {
		__u32 class = prefix_class(&headers->destination, headers->family, packet->policy,
					   HG_TABLE_DESTINATIONS);

		rules &= matcher->by_destination_class[class & (HG_MAX_CLASSES - 1)];
	}
	if (rules & matcher->need.source) {
		__u32 class = may_be_listed(packet, HG_TABLE_SOURCES) ?
				      prefix_class(&headers->source, headers->family,
						   packet->policy, HG_TABLE_SOURCES) :
				      0;
		__u64 fitting = matcher->by_source_class[class & (HG_MAX_CLASSES - 1)];

		packet->cache.source_class = class;
		if (unlikely(headers->address_kind == HG_ADDRESS_NAT64)) {
			class = translated_class(&headers->source, packet->policy,
						 HG_TABLE_SOURCES);
			packet->cache.source_class |= class ? ALSO_TRANSLATED : 0;
			fitting |= matcher->by_source_class[class & (HG_MAX_CLASSES - 1)];
		}
		rules &= fitting;
	}
	return rules;
}

/* Returns the rules that need more than the packet's headers to tell whether they fit. */
HG_INLINE __u64 rules_needing_lookups(const struct hg_matcher *matcher)
{
	return matcher->need.interface | matcher->need.payload | matcher->need.source |
	       matcher->need.destination;
}

/* Returns those of @rules that fit the interface, the payload and the addresses too. */
VERIFIED_ALONE __u64 narrow_by_lookups(struct xdp_md *ctx, struct packet *packet, __u32 sense,
				       __u64 rules)
{
	if (!packet)
		return 0;

	const struct hg_matcher *matcher = matcher_at(packet->policy, sense);

	if (rules & matcher->need.interface)
		rules &= rules_of_interface(ctx, matcher, sense);
	if (rules & matcher->need.payload)
		narrow_by_payload(ctx, packet, sense, &rules);
	return narrow_by_addresses(matcher, packet, rules);
}

HG_INLINE __u64 narrow_rules(struct xdp_md *ctx, struct packet *packet, enum hg_sense sense,
			     __u64 rules)
{
	const struct hg_matcher *matcher = matcher_at(packet->policy, sense);

	rules = hg_narrow_by_headers(matcher, &packet->headers, rules);
	if (unlikely(rules & rules_needing_lookups(matcher)))
		return narrow_by_lookups(ctx, packet, sense, rules);
	return rules;
}

/* Returns the rules whose `match` the packet fits, and whose `not` it does not. */
HG_INLINE __u64 matching_rules(struct xdp_md *ctx, struct packet *packet)
{
	const struct hg_matcher *matcher = policy_at(packet->policy)->matchers;
	__u64 rules = hg_candidate_rules(matcher, &packet->headers);

	if (likely(!(rules & matcher->need.more)))
		return rules;
	rules = narrow_rules(ctx, packet, HG_MUST_FIT, rules);

	__u64 excepted = rules & policy_at(packet->policy)->rules_with_not;

	if (excepted)
		excepted &= hg_candidate_rules(matcher_at(packet->policy, HG_MUST_NOT_FIT),
					       &packet->headers);
	return excepted ? rules & ~narrow_rules(ctx, packet, HG_MUST_NOT_FIT, excepted) : rules;
}

/*
 * Returns the position of the lowest set bit. BPF has no instruction for it; this is de Bruijn's.
 */
HG_INLINE __u32 first_rule(__u64 rules)
{
	static const __u8 positions[HG_MAX_RULES] = {
		0,  1,	2,  7,	3,  13, 8,  19, 4,  25, 14, 28, 9,  34, 20, 40,
		5,  17, 26, 38, 15, 46, 29, 48, 10, 31, 35, 54, 21, 50, 41, 57,
		63, 6,	12, 18, 24, 27, 33, 39, 16, 37, 45, 47, 30, 53, 49, 56,
		62, 11, 23, 32, 36, 44, 52, 55, 61, 22, 43, 51, 60, 42, 59, 58,
	};

	/* clang 17 and 18 would take this for an instruction, and crash for the lack of it. */
	return positions[opaque(rules & -rules) * 0x0218a392cd3d5dbfULL >> 58];
}
