/* SPDX-License-Identifier: MIT */
/* The egress program notes whose datagrams this side refuses, and whose answers it awaits. */
#pragma once

#include "connection/seen.h"
#include "connection/services.h"

/* Returns the time of the last ICMP error that this side sent to the packet's source, or -1. */
HG_INLINE int last_error_to(const struct hg_headers *headers)
{
	return read_note(NOTE_ERROR, headers->source.halves[0], headers->source.halves[1]);
}

/* Returns the time of the last one about the packet's port, or -1. */
HG_INLINE int last_error_about_port(const struct hg_headers *headers)
{
	return read_note(NOTE_CLOSED, key_of_port(&headers->source, headers->port, 0), 0);
}

/* Makes @remote known at a local port, where no note of a request would cover it. */
VERIFIED_ALONE int await_answer(const union hg_address *remote, __u32 family, __u32 protocol,
				__u32 port)
{
	if (!remote || !policy_at(policies.active)->protect)
		return 0;

	const struct hg_headers answer = { .source = *remote,
					   .port = port,
					   .family = family,
					   .address_kind = family,
					   .protocol = protocol };

	return remember_served(&answer, SERVED_WHILE_BUSY);
}

/* Options and extension headers are too rare to follow. */
HG_INLINE __u32 ip_header_bytes(__u32 family)
{
	return family == HG_IPV4 ? sizeof(struct iphdr) : sizeof(struct ipv6hdr);
}

HG_INLINE __u8 protocol_at(struct __sk_buff *skb, __u32 offset, __u32 family)
{
	__u8 protocol = 0;

	bpf_skb_load_bytes(skb,
			   offset + (family == HG_IPV4 ? offsetof(struct iphdr, protocol) :
							 offsetof(struct ipv6hdr, nexthdr)),
			   &protocol, 1);
	return protocol;
}

HG_INLINE bool says_unreachable(const struct icmp_header *icmp, bool is_ipv4)
{
	return is_ipv4 ? icmp->type == ICMP_UNREACHABLE && icmp->code != ICMP_NEEDS_FRAGMENTATION :
			 icmp->type == ICMPV6_DEST_UNREACH;
}

/* @offset is that of the IP header which the error quotes. */
VERIFIED_ALONE int note_error(struct __sk_buff *skb, const union hg_address *remote, __u32 offset,
			      __u32 family)
{
	__be16 port;

	if (!remote)
		return 0;
	note(NOTE_ERROR, remote->halves[0], remote->halves[1]);
	if (protocol_at(skb, offset, family) == IPPROTO_UDP &&
	    !bpf_skb_load_bytes(skb,
				offset + ip_header_bytes(family) + offsetof(struct udphdr, dest),
				&port, sizeof(port)))
		note(NOTE_CLOSED, key_of_port(remote, bpf_ntohs(port), 0), 0);
	return 0;
}

/* Takes any outgoing packet. @offset is that of the IP header. */
VERIFIED_ALONE int note_icmp(struct __sk_buff *skb, __u32 offset, __u32 family)
{
	const bool is_ipv4 = family == HG_IPV4;
	const __u32 end = offset + ip_header_bytes(family);
	union hg_address remote = {};
	struct icmp_header icmp;

	if (protocol_at(skb, offset, family) != icmp_protocol(family) ||
	    bpf_skb_load_bytes(skb, end, &icmp, sizeof(icmp)))
		return 0;
	/* Both headers end with the destination. */
	if (is_ipv4)
		bpf_skb_load_bytes(skb, end - sizeof(__be32), &remote, sizeof(__be32));
	else
		bpf_skb_load_bytes(skb, end - sizeof(remote), &remote, sizeof(remote));
	if (icmp.type == (is_ipv4 ? ICMP_ECHO_REQUEST : ICMPV6_ECHO_REQUEST))
		await_answer(&remote, family, icmp_protocol(family), 0);
	else if (says_unreachable(&icmp, is_ipv4))
		note_error(skb, &remote, end + sizeof(icmp), family);
	return 0;
}
