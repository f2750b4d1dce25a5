/* SPDX-License-Identifier: MIT */
/* Knows how DNS and QUIC begin: what a client asks with, and how a server turns junk down. */
#pragma once

#include "connection/quic.h"
#include "match/ports.h"

#define DNS_RESPONSE 0x8000
#define DNS_CODE_MASK 0x000f
#define DNS_FORMAT_ERROR 1
#define DNS_NOT_IMPLEMENTED 4

struct dns_header {
	__be16 id, flags, questions, answers, authorities, additions;
};

HG_INLINE bool is_a_request(struct xdp_md *ctx, const struct hg_headers *headers)
{
	if (headers->port != DNS_PORT)
		return headers->traits & HG_TRAIT_NEW;

	const struct dns_header *dns = header_at(ctx, payload_offset(headers), sizeof(*dns));

	/* A reply of memcached begins as a query does, but has text where the last counts are. */
	return dns && !(dns->flags & bpf_htons(DNS_RESPONSE)) && dns->questions == bpf_htons(1) &&
	       !((dns->answers | dns->authorities | dns->additions) & bpf_htons(0xff00));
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
