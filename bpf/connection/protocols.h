/* SPDX-License-Identifier: MIT */
/* Knows a few protocols over UDP by their first bytes, which tell their real traffic from junk. */
#pragma once

#include "connection/quic.h"
#include "match/ports.h"

#define DNS_RESPONSE 0x8000
#define DNS_CODE_MASK 0x000f
#define DNS_FORMAT_ERROR 1
#define DNS_NOT_IMPLEMENTED 4

#define NTP_BYTES 48
#define NTP_ACTIVE_PEER 1 /* Windows may ask in this mode too. */
#define NTP_CLIENT 3
#define NTP_LAST_VERSION 4
#define NTP_LAST_STRATUM 16
#define NTP_SHORTEST_EXTENSION_BYTES 16

#define IKE_LENGTH_OFFSET 24

#define WIREGUARD_LAST_TYPE 4

#define VXLAN_FIXED_BITS 0x78 /* Extensions use the others. */
#define VXLAN_HAS_NETWORK 0x08

struct dns_header {
	__be16 id, flags, questions, answers, authorities, additions;
};

HG_INLINE bool is_a_time_request(struct xdp_md *ctx, const struct hg_headers *headers)
{
	const __u8 *start = header_at(ctx, payload_offset(headers), 2);

	if (!start)
		return payload_bytes(headers) >= NTP_BYTES;

	const __u32 mode = start[0] & 7, version = start[0] >> 3 & 7, stratum = start[1];

	return payload_bytes(headers) >= NTP_BYTES &&
	       (mode == NTP_CLIENT || mode == NTP_ACTIVE_PEER) && version &&
	       version <= NTP_LAST_VERSION && stratum <= NTP_LAST_STRATUM;
}

/* Returns whether what follows an NTP header is a key's digest, or an extension as NTS has them. */
HG_INLINE bool ends_as_ntp_does(struct xdp_md *ctx, const struct hg_headers *headers)
{
	const __u32 rest_bytes = payload_bytes(headers) - NTP_BYTES;

	switch (rest_bytes) {
	case 0:
	case 20: /* a key's number, and a digest of MD5 or AES */
	case 24: /* of SHA-1 */
	case 36: /* of SHA-256 */
	case 68: /* of SHA-512 */
	case 72: /* that of a Windows domain */
		return true;
	}

	const __be16 *type_and_length = header_at(ctx, payload_offset(headers) + NTP_BYTES, 4);
	const __u32 length = type_and_length ? bpf_ntohs(type_and_length[1]) : 0;

	return length >= NTP_SHORTEST_EXTENSION_BYTES && length <= rest_bytes && length % 4 == 0;
}

/* An IKE client sends from port 500, for which a NAT chooses another port below 512. */
HG_INLINE bool is_ike(struct xdp_md *ctx, const struct hg_headers *headers)
{
	const __be32 *length = header_at(ctx, payload_offset(headers) + IKE_LENGTH_OFFSET, 4);

	return length && bpf_ntohl(*length) == payload_bytes(headers);
}

/* A reply of memcached begins as a query does, but has text where the last counts are. */
HG_INLINE bool begins_a_query(const struct dns_header *dns)
{
	return dns && !(dns->flags & bpf_htons(DNS_RESPONSE)) && dns->questions == bpf_htons(1) &&
	       !((dns->answers | dns->authorities | dns->additions) & bpf_htons(0xff00));
}

HG_INLINE bool is_a_request(struct xdp_md *ctx, const struct hg_headers *headers)
{
	if (headers->port == NTP_PORT)
		return is_a_time_request(ctx, headers);
	if (headers->port == IKE_PORT)
		return is_ike(ctx, headers);
	if (headers->port != DNS_PORT)
		return headers->traits & HG_TRAIT_NEW;
	return begins_a_query(header_at(ctx, payload_offset(headers), sizeof(struct dns_header)));
}

HG_INLINE bool is_a_dns_answer(struct xdp_md *ctx, const struct hg_headers *headers)
{
	const struct dns_header *dns = header_at(ctx, payload_offset(headers), sizeof(*dns));

	return dns && (dns->flags & bpf_htons(DNS_RESPONSE)) && dns->questions == bpf_htons(1);
}

/*
 * WireGuard often uses the port of DNS or NTP, which firewalls leave open. No answer of either
 * begins as it does: with a small type, and three zeros.
 */
HG_INLINE bool is_wireguard(struct xdp_md *ctx, const struct hg_headers *headers)
{
	const __u8 *start = header_at(ctx, payload_offset(headers), 4);

	return (headers->source_port == DNS_PORT || headers->source_port == NTP_PORT) && start &&
	       start[0] && start[0] <= WIREGUARD_LAST_TYPE && !(start[1] | start[2] | start[3]);
}

/* VXLAN and Geneve both begin so. */
struct overlay_header {
	__u8 first_byte, second_byte;
	__be16 type;
	__u8 network[3], reserved;
};

/* An overlay gets no answer on its flow, and its source port is a digest that can be any number. */
VERIFIED_ALONE int is_overlay(struct xdp_md *ctx, const struct hg_headers *headers)
{
	const struct overlay_header *overlay =
		headers ? header_at(ctx, payload_offset(headers), sizeof(*overlay)) : NULL;

	if (!overlay || overlay->reserved)
		return false;
	if (headers->port == GENEVE_PORT)
		return overlay->type == bpf_htons(ETH_P_TEB) ||
		       overlay->type == bpf_htons(ETH_P_IP) ||
		       overlay->type == bpf_htons(ETH_P_IPV6);
	return (headers->port == VXLAN_PORT || headers->port == VXLAN_GPE_PORT ||
		headers->port == LINUX_VXLAN_PORT) &&
	       (overlay->first_byte & VXLAN_FIXED_BITS) == VXLAN_HAS_NETWORK;
}

/* Takes an outgoing datagram. */
HG_INLINE bool is_a_dns_query(struct __sk_buff *skb, const struct hg_headers *headers)
{
	struct dns_header dns;

	return headers->port == DNS_PORT &&
	       !bpf_skb_load_bytes(skb, payload_offset(headers), &dns, sizeof(dns)) &&
	       begins_a_query(&dns);
}

/* Takes an outgoing datagram. QUIC's version negotiation has the version 0. */
VERIFIED_ALONE int is_a_rejection(struct __sk_buff *skb, const struct hg_headers *headers)
{
	union {
		__be16 dns_id_and_flags[2];
		struct quic_header quic;
	} start;

	if (!headers || (headers->source_port != DNS_PORT && headers->source_port != HTTPS_PORT) ||
	    bpf_skb_load_bytes(skb, payload_offset(headers), &start, sizeof(start.quic)))
		return false;
	if (headers->source_port == HTTPS_PORT)
		return (start.quic.type & QUIC_LONG_HEADER) && !start.quic.version;

	const __u32 code = bpf_ntohs(start.dns_id_and_flags[1]) & (DNS_RESPONSE | DNS_CODE_MASK);

	return code == (DNS_RESPONSE | DNS_FORMAT_ERROR) ||
	       code == (DNS_RESPONSE | DNS_NOT_IMPLEMENTED);
}
