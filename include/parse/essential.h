/* SPDX-License-Identifier: MIT */
/*
 * Recognises essential packets: those that keep the link alive, such as neighbour discovery and
 * BFD. Each function returns the packet's kind, or HG_ESSENTIAL_NONE.
 */
#pragma once

#include <linux/icmpv6.h>

#include "layout.h"
#include "abi/headers.h"

#define ON_LINK_HOP_LIMIT 255 /* no router has forwarded it */

#define PROTOCOL_EIGRP 88
#define PROTOCOL_OSPF 89
#define PROTOCOL_VRRP 112
#define PORT_BGP 179
#define PORT_DHCP_SERVER 67
#define PORT_DHCP_CLIENT 68
#define PORT_DHCPV6_CLIENT 546
#define PORT_DHCPV6_SERVER 547
#define PORT_RIP 520
#define PORT_RIPNG 521
#define PORT_LDP 646
#define PORT_BABEL 6696
#define PORT_BFD 3784
#define PORT_BFD_ECHO 3785
#define PORT_BFD_MULTIHOP 4784
#define PORT_BFD_LAG 6784

#define ICMP_UNREACHABLE 3
#define ICMP_NEEDS_FRAGMENTATION 4
#define ICMPV6_ROUTER_SOLICITATION 133
#define ICMPV6_NEIGHBOUR_ADVERTISEMENT 136

/* Returns whether @address starts with the first @length bits of @word, which is a constant. */
#define address_starts_with(address, word, length) \
	(((address)->words[0] & __constant_htonl(~0U << (32 - (length)))) == __constant_htonl(word))

HG_INLINE bool is_link_local(const union hg_address *address, __u8 family)
{
	return family == HG_IPV4 ? address_starts_with(address, 0xa9fe0000, 16) :
				   address_starts_with(address, 0xfe800000, 10);
}

/*
 * Returns whether the packet has an address that routers do not forward. That shows a neighbour
 * where the hop limit cannot: these protocols send with 1, which anyone can make a packet arrive
 * with.
 */
HG_INLINE bool stays_on_link(const struct hg_headers *headers)
{
	const union hg_address *from = &headers->source, *to = &headers->destination;

	if (is_link_local(from, headers->family) || is_link_local(to, headers->family))
		return true;
	if (headers->family == HG_IPV6)
		return address_starts_with(to, 0xff020000, 16);
	return !from->words[0] || address_starts_with(to, 0xe0000000, 24) ||
	       to->words[0] == 0xffffffff;
}

HG_INLINE enum hg_essential if_on_link(const struct hg_headers *headers, enum hg_essential kind)
{
	return stays_on_link(headers) ? kind : HG_ESSENTIAL_NONE;
}

HG_INLINE enum hg_essential essential_tcp(const struct hg_headers *headers)
{
	if (headers->port != PORT_BGP && headers->source_port != PORT_BGP)
		return HG_ESSENTIAL_NONE;
	return headers->ttl == ON_LINK_HOP_LIMIT ? HG_ESSENTIAL_BGP :
						   if_on_link(headers, HG_ESSENTIAL_BGP);
}

HG_INLINE enum hg_essential essential_udp(const struct hg_headers *headers)
{
	__u16 port = headers->port;

	/* DHCPv6 servers may answer from any port. */
	if (headers->family == HG_IPV4 ?
		    port == PORT_DHCP_CLIENT && headers->source_port == PORT_DHCP_SERVER :
		    port == PORT_DHCPV6_CLIENT)
		return HG_ESSENTIAL_DHCP;
	if (headers->ttl == ON_LINK_HOP_LIMIT &&
	    (port == PORT_BFD || port == PORT_BFD_ECHO || port == PORT_BFD_MULTIHOP ||
	     port == PORT_BFD_LAG))
		return HG_ESSENTIAL_BFD;
	/* This host's own echo comes back through the neighbour's forwarding path. */
	if (headers->ttl == ON_LINK_HOP_LIMIT - 1 && port == PORT_BFD_ECHO)
		return HG_ESSENTIAL_BFD;
	if (port == PORT_DHCP_SERVER || port == PORT_DHCPV6_SERVER)
		return if_on_link(headers, HG_ESSENTIAL_DHCP_REQUEST);
	if (port == PORT_RIP || port == PORT_RIPNG || port == PORT_LDP || port == PORT_BABEL)
		return if_on_link(headers, HG_ESSENTIAL_ROUTING);
	return HG_ESSENTIAL_NONE;
}

HG_INLINE enum hg_essential essential_icmp(const struct hg_headers *headers, __u8 type, __u8 code)
{
	if (headers->family == HG_IPV4 ?
		    type == ICMP_UNREACHABLE && code == ICMP_NEEDS_FRAGMENTATION :
		    type == ICMPV6_PKT_TOOBIG)
		return HG_ESSENTIAL_PATH_MTU;
	if (headers->family == HG_IPV4)
		return HG_ESSENTIAL_NONE;
	if (type >= ICMPV6_ROUTER_SOLICITATION && type <= ICMPV6_NEIGHBOUR_ADVERTISEMENT &&
	    headers->ttl == ON_LINK_HOP_LIMIT)
		return HG_ESSENTIAL_NEIGHBOURS;
	if ((type >= ICMPV6_MGM_QUERY && type <= ICMPV6_MGM_REDUCTION) ||
	    type == ICMPV6_MLD2_REPORT)
		return HG_ESSENTIAL_MLD;
	return HG_ESSENTIAL_NONE;
}

HG_INLINE enum hg_essential essential_protocol(const struct hg_headers *headers)
{
	if (headers->ttl == ON_LINK_HOP_LIMIT && headers->protocol == PROTOCOL_VRRP)
		return HG_ESSENTIAL_VRRP;
	if (headers->protocol == PROTOCOL_OSPF || headers->protocol == PROTOCOL_EIGRP ||
	    headers->protocol == IPPROTO_PIM)
		return if_on_link(headers, HG_ESSENTIAL_ROUTING);
	/* A query about one group goes to that group, which may be any in 224.0.0.0/4. */
	if (headers->protocol == IPPROTO_IGMP && headers->family == HG_IPV4 &&
	    address_starts_with(&headers->destination, 0xe0000000, 4))
		return HG_ESSENTIAL_IGMP;
	return HG_ESSENTIAL_NONE;
}
