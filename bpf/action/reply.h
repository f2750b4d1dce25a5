/* SPDX-License-Identifier: MIT */
/* Decides which packets may get a reply, and how often, given that sources can be forged. */
#pragma once

#include "lib/clock.h"
#include "lib/ingress.h"
#include "lib/pace.h"
#include "lib/packet.h"
#include "lib/scratch.h"

#define ICMP_LAST_QUERY 18
#define ICMP_ERRORS (1 << 3 | 1 << 4 | 1 << 5 | 1 << 11 | 1 << 12)
#define ICMPV6_REDIRECT 137

/* Returns false for an unspecified, loopback, multicast or broadcast address. */
HG_INLINE bool is_one_host(const union hg_address *address, __u32 family)
{
	__u8 first = bpf_ntohl(address->words[0]) >> 24;

	if (family == HG_IPV4)
		return first && first != IN_LOOPBACKNET && first < 224;
	return first != 0xff && (address->halves[0] || address->words[2]);
}

/* A type that is not known counts as an error, since it may be one. */
HG_INLINE bool is_icmp_error(struct xdp_md *ctx, const struct hg_headers *headers)
{
	__u8 type = 0;

	if (headers->protocol != (headers->family == HG_IPV4 ? IPPROTO_ICMP : IPPROTO_ICMPV6))
		return false;
	if (bpf_xdp_load_bytes(ctx, headers->transport_offset, &type, sizeof(type)))
		return true;
	if (headers->family == HG_IPV4)
		return type > ICMP_LAST_QUERY || (ICMP_ERRORS >> type & 1);
	return !(type & ICMPV6_INFOMSG_MASK) || type == ICMPV6_REDIRECT;
}

/* The rules are those of RFC 1122 3.2.2, RFC 4443 2.4 and RFC 9293 3.5.2. */
VERIFIED_ALONE int is_answerable(struct xdp_md *ctx, const struct hg_headers *headers)
{
	struct ethhdr ethernet;

	if (!headers || (headers->traits & (HG_TRAIT_NO_ETHERNET | HG_TRAIT_TUNNELLED)) ||
	    bpf_xdp_load_bytes(ctx, 0, &ethernet, sizeof(ethernet)))
		return false;
	return !((ethernet.h_dest[0] | ethernet.h_source[0]) & 1) &&
	       !is_for_another_station(ctx, ethernet.h_dest) &&
	       is_one_host(&headers->source, headers->family) &&
	       is_one_host(&headers->destination, headers->family) &&
	       !(headers->traits & HG_TRAIT_LATER_FRAGMENT) &&
	       !(headers->protocol == IPPROTO_TCP && (headers->tcp_flags & TCP_RST)) &&
	       !is_icmp_error(ctx, headers);
}

/* Accepted race: CPUs that see the last reply's room at once all send, and the budget repays it. */
HG_INLINE bool reply_admit(const struct hg_headers *headers, struct hg_reply_budget *budget,
			   __u32 all_per_s)
{
	union hg_address source = headers->source;

	if (headers->address_kind == HG_ADDRESS_IPV6)
		source.halves[1] = 0;

	__u64 hash = hg_source_hash(&globals.seed, 0, headers->family, &source);
	__u64 *source_full_ns = &budget->source_full_ns[opaque(hash) & (HG_REPLY_SLOTS - 1)];
	__u64 now_ns = precise_time_ns();

	if (!pace_has_room(&budget->all_full_ns, now_ns, all_per_s) ||
	    !pace_has_room(source_full_ns, now_ns, HG_REPLIES_PER_SOURCE_PER_S))
		return false;
	pace_spend(&budget->all_full_ns, now_ns, all_per_s);
	pace_spend(source_full_ns, now_ns, HG_REPLIES_PER_SOURCE_PER_S);
	return true;
}

/* Returns the Internet checksum that goes with a partial @sum. */
HG_INLINE __sum16 checksum_of(__u64 sum)
{
	for (int fold = 0; fold < 3; fold++)
		sum = (sum & 0xffff) + (sum >> 16);
	return ~sum;
}

/* @size is a constant multiple of four. Adding in line costs less than a call to bpf_csum_diff().
 */
HG_INLINE __u64 partial_sum(const void *data, __u32 size)
{
	const __u32 *words = data;
	__u64 sum = 0;

	in_memory(words);
#pragma unroll
	for (__u32 i = 0; i < size / sizeof(*words); i++)
		sum += READ_ONCE(words[i]);
	return sum;
}
