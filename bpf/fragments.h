/* SPDX-License-Identifier: MIT */
/*
 * Only a datagram's first fragment has ports, and the others are of no use without it. So the later
 * ones share its verdict, and are charged to its rules as they arrive. One that overtakes the first
 * is judged by its own header.
 */
#pragma once

#include "limit/decision.h"
#include "lib/scratch.h"
#include "match/classify.h"

/* Linux waits this long for the rest of a datagram. A refusal ends sooner, since IDs are reused. */
#define REASSEMBLY_S 60
#define REFUSAL_S 2

#define DATAGRAM_TAG_SHIFT 56

/* Returns the offset of a fragment's 32-bit ID. The parser has found the chain to be sound. */
VERIFIED_ALONE int find_ipv6_id(struct xdp_md *ctx, __u32 offset)
{
	struct extension_header header;
	__u8 kind = 0;

	bpf_xdp_load_bytes(ctx, offset + offsetof(struct ipv6hdr, nexthdr), &kind, sizeof(kind));
	offset += sizeof(struct ipv6hdr);
#pragma unroll
	for (int i = 0; i < MAX_EXTENSION_HEADERS; i++) {
		if (opaque(kind) != IPPROTO_FRAGMENT) {
			bpf_xdp_load_bytes(ctx, offset, &header, sizeof(header));
			offset += extension_bytes(kind, &header);
			kind = header.next;
		}
	}
	return (int)(offset + offsetof(struct extension_header, id));
}

VERIFIED_ALONE __u32 copy_id(struct xdp_md *ctx, __u32 offset, __u32 family)
{
	__u32 id = 0;

	if (family == HG_IPV4)
		bpf_xdp_load_bytes(ctx, offset + offsetof(struct iphdr, id), &id, sizeof(__u16));
	else
		bpf_xdp_load_bytes(ctx, find_ipv6_id(ctx, offset), &id, sizeof(id));
	return id;
}

/* Reads the ID in place if it can, since each copy takes a call. */
HG_INLINE __u32 id_of_datagram(struct xdp_md *ctx, const struct hg_headers *headers)
{
	const __u32 offset = network_offset(headers);
	__u32 id = 0;

	if (headers->family == HG_IPV4) {
		const struct iphdr *ip = header_at(ctx, offset, sizeof(*ip));

		if (!ip)
			return copy_id(ctx, offset, HG_IPV4);
		__builtin_memcpy(&id, &ip->id, sizeof(ip->id));
		return id;
	}

	const struct ipv6hdr *ip =
		header_at(ctx, offset, sizeof(*ip) + sizeof(struct extension_header));

	if (!ip || ip->nexthdr != IPPROTO_FRAGMENT)
		return copy_id(ctx, offset, HG_IPV6);
	return ((const struct extension_header *)(ip + 1))->id;
}

/* Linux tells IPv4 datagrams apart by their protocol too, but not IPv6 ones. */
HG_INLINE __u64 key_of_datagram(struct xdp_md *ctx, const struct hg_headers *headers)
{
	const __u32 id = id_of_datagram(ctx, headers);

	return hg_flow_key(&globals.seed,
			   (struct hg_flow){ &headers->source, &headers->destination, id >> 16, id,
					     headers->family,
					     headers->family == HG_IPV4 ? headers->protocol : 0 });
}

HG_INLINE struct passed_datagram *passed_datagram(__u64 key)
{
	return bpf_map_lookup_elem(&passed_datagrams, &(__u32){ key % PASSED_DATAGRAMS });
}

HG_INLINE __u8 *place_of_datagrams_tag(__u64 key)
{
	struct datagram_tags *tags = bpf_map_lookup_elem(&datagram_tags, &(__u32){ 0 });

	return tags ? &tags->of_places[opaque(key) % PASSED_DATAGRAMS] : NULL;
}

HG_INLINE bool has_passed_as(const struct passed_datagram *passed, __u64 key)
{
	const __u8 *tag = place_of_datagrams_tag(key);

	return tag && unlikely(READ_ONCE(*tag) == key >> DATAGRAM_TAG_SHIFT) &&
	       READ_ONCE(passed->key) == key;
}

HG_INLINE struct pending_datagram *pending_datagram(__u64 key)
{
	return bpf_map_lookup_elem(&pending_datagrams, &(__u32){ key % PENDING_DATAGRAMS });
}

/*
 * Gives a later fragment the ports, the proofs and the *@rules of its first one, if that passed.
 * Returns the reason for which it was refused, or else HG_REASON_UNMATCHED.
 */
VERIFIED_ALONE int join_datagram(struct xdp_md *ctx, struct packet *packet, __u64 *rules)
{
	if (!packet || !rules)
		return HG_REASON_UNMATCHED;

	struct hg_headers *headers = &packet->headers;
	const __u64 key = key_of_datagram(ctx, headers);
	const struct passed_datagram *passed = passed_datagram(key);
	const struct pending_datagram *pending = pending_datagram(key);
	const __u32 now_s = flow_time_s();

	if (!passed || !pending)
		return HG_REASON_UNMATCHED;

	const bool is_pending = pending->key == key && pending->until_s > now_s;

	if (!(headers->traits & HG_TRAIT_LATER_FRAGMENT)) {
		headers->datagram_bytes += is_pending ? pending->early_bytes : 0;
	} else if (has_passed_as(passed, key) && passed->until_s > now_s) {
		/* After a change of the rules, the positions mean nothing. */
		*rules = passed->policy == packet->policy ? passed->rules : 0;
		headers->source_port = passed->source_port;
		headers->port = passed->port;
		packet->cache = passed->cache;
		packet->follows_first = true;
	} else if (is_pending && pending->policy == packet->policy) {
		return pending->reason;
	}
	return HG_REASON_UNMATCHED;
}

/* Returns whether remember_fragment() has anything to do for a fragment. */
HG_INLINE bool leaves_a_trace(const struct packet *packet, struct decision decision)
{
	return !packet->follows_first &&
	       (decision.verdict == HG_PASS || !(packet->headers.traits & HG_TRAIT_LATER_FRAGMENT));
}

/* A refusal writes only this CPU's memory, unless the same ID has passed before. */
VERIFIED_ALONE int remember_fragment(struct xdp_md *ctx, struct packet *packet, __u32 verdict,
				     __u32 reason)
{
	if (!packet)
		return 0;

	const struct hg_headers *headers = &packet->headers;
	const __u64 key = key_of_datagram(ctx, headers);
	struct passed_datagram *passed = passed_datagram(key);
	struct pending_datagram *pending = pending_datagram(key);
	const __u32 now_s = flow_time_s();

	if (!passed || !pending)
		return 0;

	const bool is_pending = pending->key == key && pending->until_s > now_s;

	if (headers->traits & HG_TRAIT_LATER_FRAGMENT) {
		if (verdict == HG_PASS)
			*pending = (struct pending_datagram){
				.key = key,
				.until_s = now_s + REASSEMBLY_S,
				.early_bytes =
					(is_pending ? pending->early_bytes : 0) + headers->bytes,
				.reason = HG_REASON_UNMATCHED,
			};
	} else if (verdict != HG_PASS) {
		*pending = (struct pending_datagram){ .key = key,
						      .until_s = now_s + REFUSAL_S,
						      .reason = reason,
						      .policy = packet->policy };
		if (has_passed_as(passed, key))
			passed->key = 0;
	} else {
		if (is_pending)
			pending->key = 0;
		passed->rules = matching_rules(ctx, packet);
		passed->until_s = now_s + REASSEMBLY_S;
		passed->source_port = headers->source_port;
		passed->port = headers->port;
		passed->cache = packet->cache;
		passed->policy = packet->policy;
		passed->key = key;

		__u8 *tag = place_of_datagrams_tag(key);

		if (tag)
			WRITE_ONCE(*tag, key >> DATAGRAM_TAG_SHIFT);
	}
	return 0;
}

/* A rule that limits packets by their ports counts a datagram once. */
HG_INLINE bool skips_later_fragments(const struct hg_rule *rule)
{
	return (rule->flags & (HG_RULE_BY_FIRST_FRAGMENT | HG_RULE_BYTES | HG_RULE_ALWAYS)) ==
	       HG_RULE_BY_FIRST_FRAGMENT;
}

/* Refuses a later fragment as its first was, and counts it under the same rule. */
HG_INLINE struct decision share_refusal(const struct hg_policy *policy, __u32 reason,
					struct hg_counters *counters)
{
	struct decision decision = decision_for(reason);

	if (reason >= HG_REASON_RULE)
		note_outcome(&decision, rule_at(policy, reason - HG_REASON_RULE),
			     reason - HG_REASON_RULE, LIMITED, counters);
	return decision;
}
