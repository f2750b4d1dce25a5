/* SPDX-License-Identifier: MIT */
/*
 * The frame parser, shared by the XDP program, `suggest` and the fuzzer. Its entry points are
 * hg_parse_plain() and hg_parse_layer(). It reads only through parse/cursor.h, writes only to a
 * struct hg_headers, and finds the same wherever the frame's first buffer ends.
 */
#pragma once

#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include "parse/transport.h"

#define MAX_EXTENSION_HEADERS 8
#define IP_ALIGN_BYTES 2 /* aligns the IP header of a copied frame */

#define IPV4_MORE_FRAGMENTS 0x2000
#define IPV4_FRAGMENT_OFFSET 0x1fff
#define IPV4_FRAGMENTED (IPV4_MORE_FRAGMENTS | IPV4_FRAGMENT_OFFSET)
#define IPV6_MORE_FRAGMENTS 0x0001
#define IPV6_FRAGMENT_OFFSET 0xfff8

enum hg_parsed {
	HG_PARSED_IP,
	HG_PARSED_NOT_IP,
	HG_PARSED_MALFORMED,
};

/* The first eight bytes of any extension header; the last two fields are a fragment header's. */
struct extension_header {
	__u8 next, length;
	__be16 fragment;
	__be32 id;
};

/*
 * Returns the IP length, or 0 if the frame is shorter than its header states. @stated_bytes is 0 in
 * an aggregate that is too long for the field, and in a captured TCP segment of any size whose
 * sender left the field to the NIC.
 */
HG_INLINE __u32 measure_ip(const struct cursor *cursor, const struct hg_headers *headers,
			   __u32 stated_bytes)
{
	if (cursor->outer_end)
		return cursor->offset + stated_bytes <= cursor->outer_end ? stated_bytes : 0;
	if (stated_bytes && is_in_first_buffer(cursor, stated_bytes))
		return stated_bytes;

	__u32 left_bytes = hg_frame_bytes(cursor->frame.handle) - cursor->offset;

	if (!stated_bytes)
		return left_bytes > ETH_DATA_LEN || headers->protocol == IPPROTO_TCP ? left_bytes :
										       0;
	return stated_bytes <= left_bytes ? stated_bytes : 0;
}

/* Records an IP packet of @bytes and steps over its header. Returns whether the header fits. */
HG_INLINE bool enter_ip(struct cursor *cursor, struct hg_headers *headers, __u32 header_bytes,
			__u32 bytes)
{
	headers->has_addresses = true;
	headers->network_words = cursor->offset / 2;
	headers->bytes = headers->datagram_bytes = bytes;
	cursor->ip_end = cursor->offset + bytes;
	cursor->offset += header_bytes;
	return header_bytes <= bytes;
}

HG_INLINE void read_ipv4(struct hg_headers *headers, const struct iphdr *ip)
{
	headers->ttl = ip->ttl;
	/* The hash loads eight bytes, which would stall behind a store of four. */
	headers->source.halves[0] = (union hg_address){ .words = { ip->saddr } }.halves[0];
	headers->destination.words[0] = ip->daddr;
	headers->family = HG_IPV4;
	headers->protocol = ip->protocol;
}

HG_INLINE bool parse_ipv4(struct cursor *cursor, struct hg_headers *headers)
{
	const struct iphdr *ip = peek(cursor, sizeof(*ip));

	if (!ip || ip->version != 4 || ip->ihl < 5)
		return false;

	__u16 fragment = __be16_to_cpu(ip->frag_off);

	read_ipv4(headers, ip);
	if (fragment & IPV4_FRAGMENTED)
		headers->traits = HG_TRAIT_FRAGMENT;
	if (fragment & IPV4_FRAGMENT_OFFSET)
		headers->traits |= HG_TRAIT_LATER_FRAGMENT;
	cursor->more_fragments = fragment & IPV4_MORE_FRAGMENTS;
	return enter_ip(cursor, headers, ip->ihl * 4,
			measure_ip(cursor, headers, __be16_to_cpu(ip->tot_len)));
}

HG_INLINE bool is_extension_header(__u8 protocol)
{
	const __u64 extensions = 1ULL << IPPROTO_HOPOPTS | 1ULL << IPPROTO_ROUTING |
				 1ULL << IPPROTO_FRAGMENT | 1ULL << IPPROTO_AH |
				 1ULL << IPPROTO_DSTOPTS;

	return protocol < 64 && (extensions >> protocol & 1);
}

HG_INLINE __u32 extension_bytes(__u8 kind, const struct extension_header *header)
{
	return 8 + header->length * (kind == IPPROTO_AH ? 4 : 8);
}

/*
 * The verifier follows each path that gives the offset other bounds, and every extension header
 * multiplies them. It knows no bounds of a value that comes from memory, so then the paths merge.
 */
HG_INLINE void forget_offset(struct cursor *cursor, struct hg_headers *headers)
{
	headers->transport_offset = cursor->offset;
	cursor->offset = *(volatile __u16 *)&headers->transport_offset;
}

/* Returns false if the chain is cut short, or longer than MAX_EXTENSION_HEADERS. */
HG_INLINE bool skip_extension_headers(struct cursor *cursor, struct hg_headers *headers)
{
	for (int i = 0; i < MAX_EXTENSION_HEADERS && is_extension_header(headers->protocol); i++) {
		forget_offset(cursor, headers);

		const struct extension_header *header = peek_in_ip(cursor, sizeof(*header));
		__u8 kind = headers->protocol;

		if (!header)
			return false;
		headers->protocol = header->next;
		if (kind != IPPROTO_FRAGMENT) {
			cursor->offset += extension_bytes(kind, header);
			continue;
		}
		cursor->offset += sizeof(*header);
		headers->traits |= HG_TRAIT_FRAGMENT;
		cursor->more_fragments |= __be16_to_cpu(header->fragment) & IPV6_MORE_FRAGMENTS;
		if (__be16_to_cpu(header->fragment) & IPV6_FRAGMENT_OFFSET) {
			headers->traits |= HG_TRAIT_LATER_FRAGMENT;
			return true;
		}
	}
	return !is_extension_header(headers->protocol) && cursor->offset <= cursor->ip_end;
}

/* Returns false for a source address that must not appear on the wire. */
HG_INLINE bool read_ipv6(struct hg_headers *headers, const struct ipv6hdr *ip)
{
	headers->ttl = ip->hop_limit;
	headers->source = *(const union hg_address *)&ip->saddr;
	headers->destination = *(const union hg_address *)&ip->daddr;
	headers->address_kind = hg_ipv6_address_kind(hg_nat64_prefixes(), &headers->source);
	headers->family = HG_IPV6;
	headers->protocol = ip->nexthdr;

	/* A dual-stack socket would show an IPv4-mapped source as that IPv4 address. */
	return headers->source.halves[0] || headers->source.words[2] != __constant_htonl(0xffff);
}

HG_INLINE bool parse_ipv6(struct cursor *cursor, struct hg_headers *headers)
{
	const struct ipv6hdr *ip = peek(cursor, sizeof(*ip));

	if (!ip || ip->version != 6)
		return false;

	__u32 stated_bytes = __be16_to_cpu(ip->payload_len);
	bool has_length = stated_bytes || ip->nexthdr == IPPROTO_NONE;

	return read_ipv6(headers, ip) &&
	       enter_ip(cursor, headers, sizeof(*ip),
			measure_ip(cursor, headers, has_length ? sizeof(*ip) + stated_bytes : 0)) &&
	       skip_extension_headers(cursor, headers);
}

HG_INLINE bool is_vlan(__be16 type)
{
	return type == __constant_htons(ETH_P_8021Q) || type == __constant_htons(ETH_P_8021AD);
}

/* These stand in for an EtherType. The first leaves the family to the IP header. */
#define TYPE_ANY_IP __constant_htons(1)
#define TYPE_ETHERNET __constant_htons(ETH_P_TEB)
#define TYPE_CUT 0

/* Steps over an Ethernet header and its tags. Returns the type of what follows, or TYPE_CUT. */
HG_INLINE __be16 skip_ethernet(struct cursor *cursor)
{
	const struct ethhdr *ethernet = peek(cursor, sizeof(*ethernet));

	if (!ethernet)
		return TYPE_CUT;

	__be16 type = ethernet->h_proto;

	cursor->offset += sizeof(*ethernet);
	for (int i = 0; is_vlan(type); i++) {
		const struct vlan_tag *tag = peek(cursor, sizeof(*tag));

		if (!tag || i == MAX_VLAN_TAGS)
			return TYPE_CUT;
		type = tag->type;
		cursor->offset += sizeof(*tag);
	}
	/* A value under 1536 is a length, which must not be taken for one of the stand-ins. */
	return __be16_to_cpu(type) < ETH_P_802_3_MIN ? __constant_htons(ETH_P_802_2) : type;
}

HG_INLINE __be16 type_of_ip(const struct cursor *cursor)
{
	const __u8 *first = peek(cursor, sizeof(*first));

	if (!first)
		return TYPE_CUT;
	if (*first >> 4 == 4)
		return __constant_htons(ETH_P_IP);
	return *first >> 4 == 6 ? __constant_htons(ETH_P_IPV6) : __constant_htons(ETH_P_802_2);
}

/* Parses what is at the cursor, which has the given @type. */
HG_INLINE enum hg_parsed parse_packet_of(__be16 type, struct cursor *cursor,
					 struct hg_headers *headers)
{
	bool sound;

	if (type == TYPE_ETHERNET)
		type = skip_ethernet(cursor);
	else if (type == TYPE_ANY_IP)
		type = type_of_ip(cursor);
	if (type == TYPE_CUT || cursor->offset > MAX_NETWORK_OFFSET)
		return HG_PARSED_MALFORMED;
	forget_offset(cursor, headers);
	if (type == __constant_htons(ETH_P_IP))
		sound = parse_ipv4(cursor, headers);
	else if (type == __constant_htons(ETH_P_IPV6))
		sound = parse_ipv6(cursor, headers);
	else
		return HG_PARSED_NOT_IP;
	headers->transport_offset = cursor->offset;
	if (sound && !(headers->traits & HG_TRAIT_LATER_FRAGMENT))
		sound = parse_transport(cursor, headers);
	return sound ? HG_PARSED_IP : HG_PARSED_MALFORMED;
}

HG_INLINE bool enter_plain_ip(struct cursor *cursor, struct hg_headers *headers, __u32 header_bytes,
			      __u32 bytes, __u64 known_bytes)
{
	if (cursor->offset + bytes > known_bytes || !enter_ip(cursor, headers, header_bytes, bytes))
		return false;
	headers->transport_offset = cursor->offset;
	if (headers->protocol == IPPROTO_TCP)
		return parse_tcp(cursor, headers);
	return headers->protocol == IPPROTO_UDP && parse_udp(cursor, headers);
}

/* Parses a plain packet of @type, in a frame that the caller knows to have @known_bytes. */
HG_INLINE bool parse_plain_ip(__be16 type, struct cursor *cursor,
			      struct hg_headers *restrict headers, __u64 known_bytes)
{
	if (type == __constant_htons(ETH_P_IP)) {
		const struct iphdr *ipv4 = peek(cursor, sizeof(*ipv4));

		if (!ipv4 || ipv4->version != 4 || ipv4->ihl != 5 ||
		    (ipv4->frag_off & __constant_htons(IPV4_FRAGMENTED)))
			return false;
		read_ipv4(headers, ipv4);
		return enter_plain_ip(cursor, headers, sizeof(*ipv4), __be16_to_cpu(ipv4->tot_len),
				      known_bytes);
	}

	const struct ipv6hdr *ipv6 = peek(cursor, sizeof(*ipv6));

	if (type != __constant_htons(ETH_P_IPV6) || !ipv6 || ipv6->version != 6)
		return false;
	return read_ipv6(headers, ipv6) &&
	       enter_plain_ip(cursor, headers, sizeof(*ipv6),
			      sizeof(*ipv6) + __be16_to_cpu(ipv6->payload_len), known_bytes);
}

/* The cursor is just past an Ethernet header or a tag. */
HG_INLINE bool parse_at_fixed_offsets(struct cursor *cursor, struct hg_headers *restrict headers,
				      __u64 known_bytes)
{
	const __be16 *ip = peek(cursor, sizeof(struct iphdr));

	/* struct ethhdr is packed, so clang would read its type byte by byte. */
	return ip && parse_plain_ip(ip[-1], cursor, headers, known_bytes);
}

/*
 * Parses the common frame: unfragmented TCP or UDP in one buffer, with one VLAN tag at most, and
 * no IP option or extension header. Returns false for any other, sound or not. @headers must start
 * zeroed.
 */
HG_INLINE bool hg_parse_plain(struct hg_frame frame, struct hg_headers *restrict headers)
{
	struct cursor cursor = { .frame = frame, .offset = ETH_HLEN };
	const __be16 *after_link = peek(&cursor, sizeof(*after_link));

	if (!after_link || __builtin_expect(!is_vlan(after_link[-1]), true))
		return parse_at_fixed_offsets(&cursor, headers, frame.end - frame.start);

	/* A tag ends with a type, as the Ethernet header does. */
	struct cursor tagged = { .frame = frame, .offset = ETH_HLEN + sizeof(struct vlan_tag) };

	return parse_at_fixed_offsets(&tagged, headers, frame.end - frame.start);
}

/* Parses the common frame from one copy of its start, which costs less than a copy per header. */
HG_INLINE bool parse_plain_copy(void *handle, struct hg_headers *restrict headers,
				struct header_copy *copy)
{
	void *start = (void *)copy + IP_ALIGN_BYTES;
	struct cursor cursor = { .frame = { handle, start, copy + 1 }, .offset = ETH_HLEN };
	__u32 bytes = hg_frame_bytes(handle);

	*copy = (struct header_copy){};
	return bytes >= ETH_HLEN + sizeof(struct ipv6hdr) &&
	       hg_frame_load(handle, 0, start,
			     bounded_size(bytes, sizeof(*copy) - IP_ALIGN_BYTES)) &&
	       parse_at_fixed_offsets(&cursor, headers, bytes);
}

/* Where a packet lies in its frame. */
struct hg_layer {
	__u32 outer_end; /* see struct cursor */
	__u16 offset;
	__be16 type; /* an EtherType, or one of its stand-ins */
};

#define HG_ETHERNET_FRAME ((struct hg_layer){ .type = TYPE_ETHERNET })
#define HG_IP_FRAME ((struct hg_layer){ .type = TYPE_ANY_IP })

/* Parses any packet. @headers must be zeroed, or as a failed hg_parse_plain() of it left them. */
HG_INLINE enum hg_parsed hg_parse_layer(struct hg_frame frame, struct hg_layer layer,
					struct hg_headers *headers)
{
	struct header_copy copy;
	struct cursor cursor = {
		.frame = frame, .copy = &copy, .offset = layer.offset, .outer_end = layer.outer_end
	};

	if (!layer.offset && layer.type == TYPE_ETHERNET && !first_buffer_bytes(frame) &&
	    parse_plain_copy(frame.handle, headers, &copy))
		return HG_PARSED_IP;

	enum hg_parsed parsed = parse_packet_of(layer.type, &cursor, headers);

	if (parsed != HG_PARSED_IP)
		headers->bytes = hg_frame_bytes(frame.handle);
	return parsed;
}

HG_INLINE enum hg_parsed hg_parse(struct hg_frame frame, struct hg_headers *headers)
{
	return hg_parse_layer(frame, HG_ETHERNET_FRAME, headers);
}
