/* SPDX-License-Identifier: MIT */
/*
 * Matches a packet against a compiled matcher, for XDP and user space alike. Each property of the
 * packet indexes a table of rule masks, and the masks are ANDed, so 64 rules cost what one does.
 */
#pragma once

#include "abi/headers.h"
#include "abi/verifier.h"

/* Returns the rules that fit the properties which most rules name. Others may narrow them. */
HG_INLINE __u64 hg_candidate_rules(const struct hg_matcher *matcher,
				   const struct hg_headers *headers)
{
	__u64 rules = matcher->by_protocol[headers->family & 1][headers->protocol] &
		      matcher->by_traits[headers->traits & (HG_TRAIT_SETS - 1)];

	if (rules & matcher->need.port)
		rules &= matcher->by_port[headers->port];
	return rules;
}

/* A table that no candidate needs is not filled, and must not be read. */
HG_INLINE __u64 hg_narrow_by_headers(const struct hg_matcher *matcher,
				     const struct hg_headers *headers, __u64 rules)
{
	if (rules & matcher->need.source_port)
		rules &= matcher->by_source_port[headers->source_port];
	if (rules & matcher->need.tcp_flags)
		rules &= matcher->by_tcp_flags[headers->tcp_flags];
	if (rules & matcher->need.ttl)
		rules &= matcher->by_ttl[headers->ttl];
	if (rules & matcher->need.icmp_type)
		rules &= matcher->by_icmp_type[headers->family & 1][headers->icmp_type];
	if (rules & matcher->need.length)
		rules &= matcher->by_length[(__u16)opaque(
			headers->bytes > 0xffff ? 0xffff : headers->bytes)];
	return rules;
}

/* Only the first @bytes of @payload need to be valid. */
VERIFIED_ALONE int hg_has_pattern(const union hg_payload *payload, __u32 bytes,
				  const struct hg_pattern *pattern)
{
	if (!payload || !pattern || bytes < pattern->end)
		return false;
	for (__u32 count = 0, word = pattern->offset / 8;
	     count < HG_PAYLOAD_WORDS && word * 8 < pattern->end; count++, word++) {
		const __u64 i = opaque(word) & (HG_PAYLOAD_WORDS - 1);

		if ((payload->words[i] & pattern->mask.words[i]) != pattern->value.words[i])
			return false;
	}
	return true;
}

/* Adds to *@rules those of the @undecided that have a pattern of @payload. */
HG_INLINE void hg_add_by_pattern(const struct hg_matcher *matcher, const union hg_payload *payload,
				 __u32 bytes, __u64 undecided, __u64 *rules)
{
	for (__u32 i = 0; i < HG_MAX_PATTERNS && i < matcher->pattern_count; i++)
		if ((matcher->by_pattern[i] & undecided) &&
		    hg_has_pattern(payload, bytes, &matcher->patterns[i]))
			*rules |= matcher->by_pattern[i];
}
