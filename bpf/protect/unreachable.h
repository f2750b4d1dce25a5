/* SPDX-License-Identifier: MIT */
/* The egress program notes whose datagrams this side refuses, and whose answers it awaits. */
#pragma once

#include "connection/seen.h"
#include "connection/services.h"

#define ANSWER_AWAITED_S 30

/*
 * A stack sends each source one error a second. While it tells a source of other ports, its silence
 * about this one proves less.
 */
#define UNREACHABLE_LASTS NOTE_MS(3000)
#define NEXT_ERROR_DUE_NS 1000000000ULL

/* A NOTE_ERROR has a finer time than other notes, in units of 4 ms. */
#define ERROR_TIME_SHIFT 22

HG_INLINE __u64 key_of_attempt(const union hg_address *remote, const union hg_address *local,
			       __u16 local_port, __u32 family)
{
	return hg_flow_key(&globals.seed,
			   (struct hg_flow){ remote, local, 0, local_port, family, IPPROTO_UDP });
}

/* A note that is over is erased, since its time would wrap and close the port again. */
VERIFIED_ALONE int was_told_unreachable(const struct hg_headers *headers)
{
	if (!headers)
		return false;

	const __u64 attempt = key_of_attempt(&headers->source, &headers->destination, headers->port,
					     headers->family);
	const int noted = read_note(NOTE_UNREACHABLE, attempt, 0);

	if (noted < 0)
		return false;
	if (!is_fresh(noted, UNREACHABLE_LASTS)) {
		erase_note(NOTE_UNREACHABLE, attempt, 0);
		return false;
	}

	const int last =
		read_note(NOTE_ERROR, headers->source.halves[0], headers->source.halves[1]);

	return last >= 0 && (((coarse_time_ns() >> ERROR_TIME_SHIFT) - last) & NOTE_VALUE_MASK) <
				    NEXT_ERROR_DUE_NS >> ERROR_TIME_SHIFT;
}

/* Takes the fields of the packet that an outgoing error quotes. */
HG_INLINE void note_unreachable(const union hg_address *remote, const union hg_address *local,
				__be16 local_port, __u32 family, __u32 protocol)
{
	write_note(NOTE_ERROR, remote->halves[0], remote->halves[1],
		   coarse_time_ns() >> ERROR_TIME_SHIFT);
	if (protocol == IPPROTO_UDP)
		note(NOTE_UNREACHABLE, key_of_attempt(remote, local, bpf_ntohs(local_port), family),
		     0);
}

/* Makes @remote known for a while at a local port, where no note of a request would cover it. */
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

	return remember_served(&answer, CAME_BACK_LASTS_S - ANSWER_AWAITED_S);
}

/* @offset is that of the IP header. */
VERIFIED_ALONE int note_ping(struct __sk_buff *skb, __u32 offset, __u32 family)
{
	const bool is_ipv4 = family == HG_IPV4;
	const __u32 end = offset + (is_ipv4 ? sizeof(struct iphdr) : sizeof(struct ipv6hdr));
	union hg_address remote = {};
	__u8 protocol = 0, type = 0;

	bpf_skb_load_bytes(skb,
			   offset + (is_ipv4 ? offsetof(struct iphdr, protocol) :
					       offsetof(struct ipv6hdr, nexthdr)),
			   &protocol, 1);
	bpf_skb_load_bytes(skb, end, &type, 1);
	if (protocol != icmp_protocol(family) ||
	    type != (is_ipv4 ? ICMP_ECHO_REQUEST : ICMPV6_ECHO_REQUEST))
		return 0;
	/* Both headers end with the destination. */
	if (is_ipv4)
		bpf_skb_load_bytes(skb, end - sizeof(__be32), &remote, sizeof(__be32));
	else
		bpf_skb_load_bytes(skb, end - sizeof(remote), &remote, sizeof(remote));
	return await_answer(&remote, family, protocol, 0);
}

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
	    error.icmp.type != ICMP_UNREACHABLE || error.icmp.code == ICMP_NEEDS_FRAGMENTATION ||
	    error.inner.ihl != 5)
		return 0;
	note_unreachable(&(union hg_address){ .words = { error.inner.saddr } },
			 &(union hg_address){ .words = { error.inner.daddr } }, error.udp.dest,
			 HG_IPV4, error.inner.protocol);
	return 0;
}

VERIFIED_ALONE int note_ipv6_unreachable(struct __sk_buff *skb, __u32 offset)
{
	struct ipv6_quote quote __attribute__((aligned(8)));
	__u8 protocol = 0;

	bpf_skb_load_bytes(skb, offset + offsetof(struct ipv6hdr, nexthdr), &protocol, 1);
	if (protocol != IPPROTO_ICMPV6 ||
	    bpf_skb_load_bytes(skb, offset + sizeof(struct ipv6hdr), &quote, sizeof(quote)) ||
	    quote.icmp.type != ICMPV6_DEST_UNREACH)
		return 0;
	note_unreachable((const void *)&quote.inner.saddr, (const void *)&quote.inner.daddr,
			 quote.udp.dest, HG_IPV6, quote.inner.nexthdr);
	return 0;
}
