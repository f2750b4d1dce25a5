/* SPDX-License-Identifier: MIT */
/* What the parser finds in a frame. Rules are matched against this, and never against the frame. */
#pragma once

#include <linux/if_ether.h>

#ifdef __bpf__
#include <linux/in.h>
#include <linux/in6.h>
#else
#include <netinet/in.h>
#endif

#include "abi/policy.h"

#define MAX_VLAN_TAGS 4
#define MAX_NETWORK_OFFSET 510
#define UDP_HEADER_BYTES 8

struct vlan_tag {
	__be16 control, type;
};

struct hg_headers {
	union hg_address source, destination;
	__u32 bytes;		 /* the IP length, or the frame's if it is malformed or not IP */
	__u32 datagram_bytes;	 /* the IP length, plus later fragments that came before it */
	__u16 source_port, port; /* in host order; 0 if the packet has no ports */
	__u16 transport_offset;	 /* from the start of the frame */
	__u8 network_words;	 /* the IP header's offset in the frame, in units of two bytes */
	__u8 has_addresses;	 /* may be set in a malformed frame too */
	__u8 family;		 /* enum hg_family */
	__u8 address_kind;	 /* enum hg_address_kind, of the source */
	__u8 protocol;		 /* the one after any extension headers */
	__u8 traits;		 /* enum hg_trait bits */
	__u8 ttl;		 /* or the hop limit */
	union {
		__u8 tcp_flags;
		__u8 icmp_type;
	};
	__u8 tcp_header_words;
	__u8 essential; /* enum hg_essential */
};

/* Returns the offset of the IP header in the frame. */
HG_INLINE __u32 network_offset(const struct hg_headers *headers)
{
	return headers->network_words * 2;
}

/* Returns the length of the transport header and its payload. */
HG_INLINE __u32 transport_bytes(const struct hg_headers *headers)
{
	return network_offset(headers) + headers->bytes - headers->transport_offset;
}

HG_INLINE __u8 icmp_protocol(__u32 family)
{
	return family == HG_IPV4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
}

HG_INLINE bool has_ports(const struct hg_headers *headers)
{
	return (headers->protocol == IPPROTO_TCP || headers->protocol == IPPROTO_UDP) &&
	       !(headers->traits & HG_TRAIT_LATER_FRAGMENT);
}

/* These two are valid if the packet has ports. */
HG_INLINE __u32 payload_offset(const struct hg_headers *headers)
{
	return headers->transport_offset + (headers->protocol == IPPROTO_TCP ?
						    headers->tcp_header_words * 4 :
						    UDP_HEADER_BYTES);
}

HG_INLINE __u32 payload_bytes(const struct hg_headers *headers)
{
	return network_offset(headers) + headers->bytes - payload_offset(headers);
}
