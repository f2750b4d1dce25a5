/* SPDX-License-Identifier: MIT */
/* The egress program notes whose datagrams this side refuses, as a closed port does. */
#pragma once

#include "connection/services.h"

#define ICMP_UNREACHABLE 3
#define ICMP_FRAGMENTATION_NEEDED 4

struct ipv4_error {
	struct iphdr outer;
	struct icmp_header icmp;
	struct iphdr inner;
	struct udphdr udp;
};

struct ipv6_quote {
	struct icmp_header icmp;
	struct ipv6hdr inner;
	struct udphdr udp;
};

/* @offset is that of the IP header. */
VERIFIED_ALONE int note_ipv4_unreachable(struct __sk_buff *skb, __u32 offset)
{
	struct ipv4_error error;

	if (bpf_skb_load_bytes(skb, offset, &error, sizeof(error)) ||
	    error.outer.protocol != IPPROTO_ICMP || error.outer.ihl != 5 ||
	    error.icmp.type != ICMP_UNREACHABLE || error.icmp.code == ICMP_FRAGMENTATION_NEEDED ||
	    error.inner.protocol != IPPROTO_UDP || error.inner.ihl != 5)
		return 0;
	note(NOTE_UNREACHABLE,
	     key_of_attempt(&(union hg_address){ .words = { error.inner.saddr } },
			    &(union hg_address){ .words = { error.inner.daddr } },
			    bpf_ntohs(error.udp.dest), HG_IPV4),
	     0);
	return 0;
}

VERIFIED_ALONE int note_ipv6_unreachable(struct __sk_buff *skb, __u32 offset)
{
	struct ipv6_quote quote __attribute__((aligned(8)));
	__u8 protocol = 0;

	bpf_skb_load_bytes(skb, offset + offsetof(struct ipv6hdr, nexthdr), &protocol, 1);
	if (protocol != IPPROTO_ICMPV6 ||
	    bpf_skb_load_bytes(skb, offset + sizeof(struct ipv6hdr), &quote, sizeof(quote)) ||
	    quote.icmp.type != ICMPV6_DEST_UNREACH || quote.inner.nexthdr != IPPROTO_UDP)
		return 0;
	note(NOTE_UNREACHABLE,
	     key_of_attempt((const void *)&quote.inner.saddr, (const void *)&quote.inner.daddr,
			    bpf_ntohs(quote.udp.dest), HG_IPV6),
	     0);
	return 0;
}
