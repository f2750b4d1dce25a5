/* SPDX-License-Identifier: MIT */
/* Parses the header after IP. Each function returns whether its header is sound. */
#pragma once

#include <linux/icmpv6.h>
#include <linux/tcp.h>
#include <linux/udp.h>

#include "abi/policy.h"
#include "parse/cursor.h"
#include "parse/essential.h"

#define TCP_FLAGS_OFFSET 13
#define TCP_FIN 0x01
#define TCP_SYN 0x02
#define TCP_RST 0x04
#define TCP_ACK 0x10

#define ICMP_ECHO_REQUEST 8

#define QUIC_MIN_INITIAL_BYTES 1200
#define QUIC_TYPE_MASK 0xb0 /* without the fixed bit, which peers may grease */
#define QUIC_V1 0x00000001
#define QUIC_V1_INITIAL 0x80
#define QUIC_V2 0x6b3343cf
#define QUIC_V2_INITIAL 0x90

struct icmp_header {
	__u8 type, code;
	__sum16 checksum;
	__be32 rest;
};

struct quic_header {
	__u8 type;
	__be32 version;
} __attribute__((packed));

HG_INLINE bool parse_tcp(const struct cursor *cursor, struct hg_headers *headers)
{
	const struct tcphdr *tcp = peek(cursor, sizeof(*tcp));

	if (!tcp || tcp->doff < 5 || cursor->offset + tcp->doff * 4 > cursor->ip_end)
		return false;
	headers->source_port = __be16_to_cpu(tcp->source);
	headers->port = __be16_to_cpu(tcp->dest);
	headers->tcp_header_words = tcp->doff;
	headers->tcp_flags = ((const __u8 *)tcp)[TCP_FLAGS_OFFSET];
	if ((headers->tcp_flags & (TCP_SYN | TCP_ACK)) == TCP_SYN)
		headers->traits |= HG_TRAIT_NEW;
	headers->essential = essential_tcp(headers);
	return true;
}

/* Sets HG_TRAIT_NEW if the UDP payload starts a QUIC Initial, or a fragment hides whether it does.
 */
HG_INLINE bool parse_quic(const struct cursor *cursor, struct hg_headers *headers)
{
	const struct quic_header *quic = peek_in_ip(cursor, sizeof(*quic));

	if (!quic) {
		headers->traits |= HG_TRAIT_NEW;
		return cursor->more_fragments;
	}

	__u8 type = quic->type & QUIC_TYPE_MASK;

	if ((type == QUIC_V1_INITIAL && quic->version == __constant_htonl(QUIC_V1)) ||
	    (type == QUIC_V2_INITIAL && quic->version == __constant_htonl(QUIC_V2)))
		headers->traits |= HG_TRAIT_NEW;
	return true;
}

HG_INLINE bool parse_udp(struct cursor *cursor, struct hg_headers *headers)
{
	const struct udphdr *udp = peek_in_ip(cursor, sizeof(*udp));

	if (!udp)
		return false;

	__u32 here_bytes = cursor->ip_end - cursor->offset;
	__u32 udp_bytes = here_bytes > 0xffff ? here_bytes : __be16_to_cpu(udp->len);

	if (udp_bytes < sizeof(*udp) || (udp_bytes > here_bytes && !cursor->more_fragments))
		return false;
	headers->source_port = __be16_to_cpu(udp->source);
	headers->port = __be16_to_cpu(udp->dest);
	headers->essential = essential_udp(headers);
	cursor->offset += sizeof(*udp);
	return udp_bytes < sizeof(*udp) + QUIC_MIN_INITIAL_BYTES || parse_quic(cursor, headers);
}

HG_INLINE bool parse_icmp(const struct cursor *cursor, struct hg_headers *headers)
{
	const struct icmp_header *icmp = peek_in_ip(cursor, sizeof(*icmp));

	if (!icmp)
		return false;
	headers->icmp_type = icmp->type;
	if (icmp->type == (headers->family == HG_IPV4 ? ICMP_ECHO_REQUEST : ICMPV6_ECHO_REQUEST))
		headers->traits |= HG_TRAIT_NEW;
	headers->essential = essential_icmp(headers, icmp->type, icmp->code);
	return true;
}

HG_INLINE bool parse_transport(struct cursor *cursor, struct hg_headers *headers)
{
	if (headers->protocol == IPPROTO_TCP)
		return parse_tcp(cursor, headers);
	if (headers->protocol == IPPROTO_UDP)
		return parse_udp(cursor, headers);
	if (headers->protocol == icmp_protocol(headers->family))
		return parse_icmp(cursor, headers);
	headers->essential = essential_protocol(headers);
	return true;
}
