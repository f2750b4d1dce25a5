/* SPDX-License-Identifier: MIT */
/* The egress program notes whose datagrams this side refuses, and whose answers it awaits. */
#pragma once

#include "connection/requests.h"
#include "connection/seen.h"
#include "connection/services.h"

/* A stack sends each source six errors at once, and then one a second. */
#define NEXT_ERROR_DUE NOTE_MS(1010)
#define ERRORS_REMEMBERED NOTE_MS(3600 * 1000)

#define CLOSED_LASTS NOTE_MS(10000)

/* Errors that name so many targets, in this window of 8.6 s and the last, stand for all. */
#define MANY_TARGETS 4
#define TARGETS_WINDOW_SHIFT 33

/* A target is the local address and UDP port that a source sends to. */
HG_INLINE __u64 key_of_target(const union hg_address *remote, const union hg_address *local,
			      __u16 local_port, __u32 family)
{
	return hg_flow_key(&globals.seed,
			   (struct hg_flow){ remote, local, 0, local_port, family, IPPROTO_UDP });
}

HG_INLINE __u64 target_of(const struct hg_headers *headers)
{
	return key_of_target(&headers->source, &headers->destination, headers->port,
			     headers->family);
}

HG_INLINE bool had_an_error_within(const union hg_address *remote, __u32 within)
{
	return is_noted(NOTE_ERROR, remote->halves[0], remote->halves[1], within);
}

/* Adds @groups to the targets of the errors that @remote draws, and returns their count. */
HG_INLINE int count_targets(const union hg_address *remote, __u32 windows_ahead, __u32 groups)
{
	return count_groups(NOTE_TARGETS, hg_source_hash(&globals.seed, 0, 0, remote),
			    (coarse_time_ns() >> TARGETS_WINDOW_SHIFT) + windows_ahead, groups);
}

enum called_closed {
	CLOSED_NEVER,
	CLOSED_ELSEWHERE, /* The source has drawn errors, but none about this target. */
	CLOSED_EARLIER,	  /* The source's errors have since been about other targets. */
	CLOSED_LATELY,
};

/* Returns when errors have said that the packet's target is closed, or many of its source's. */
VERIFIED_ALONE int when_called_closed(const struct hg_headers *headers, __u32 is_heavy)
{
	if (!headers || !had_an_error_within(&headers->source, ERRORS_REMEMBERED))
		return CLOSED_NEVER;

	const int named = read_note(NOTE_CLOSED, target_of(headers), 0);

	if (is_fresh(named, CLOSED_LASTS) ||
	    (is_heavy && count_targets(&headers->source, 0, 0) >= MANY_TARGETS))
		return CLOSED_LATELY;
	return is_fresh(named, ERRORS_REMEMBERED) ? CLOSED_EARLIER : CLOSED_ELSEWHERE;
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

	return remember_served(key_of_visit(&answer), SERVED_WHILE_BUSY);
}

HG_INLINE __u64 key_of_ping(const union hg_address *remote)
{
	return hg_source_hash(&globals.seed, 0, 0, remote);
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

/* Both versions of the IP header end with the destination. */
HG_INLINE void load_destination(struct __sk_buff *skb, __u32 header_end, __u32 family,
				union hg_address *out)
{
	if (family == HG_IPV4)
		bpf_skb_load_bytes(skb, header_end - sizeof(__be32), out, sizeof(__be32));
	else
		bpf_skb_load_bytes(skb, header_end - sizeof(*out), out, sizeof(*out));
}

/* @offset is that of the IP header which the error quotes. */
VERIFIED_ALONE int note_error(struct __sk_buff *skb, const union hg_address *remote, __u32 offset,
			      __u32 family)
{
	const __u32 end = offset + ip_header_bytes(family);
	union hg_address local = {};
	__be16 port;

	if (!remote)
		return 0;
	note(NOTE_ERROR, remote->halves[0], remote->halves[1]);
	if (protocol_at(skb, offset, family) != IPPROTO_UDP ||
	    bpf_skb_load_bytes(skb, end + offsetof(struct udphdr, dest), &port, sizeof(port)))
		return 0;
	load_destination(skb, end, family, &local);

	const __u64 target = key_of_target(remote, &local, bpf_ntohs(port), family);

	note(NOTE_CLOSED, target, 0);
	count_targets(remote, 0, group_of(target));
	return count_targets(remote, 1, group_of(target));
}

/* Takes any outgoing packet. @offset is that of the IP header. */
VERIFIED_ALONE int note_icmp(struct __sk_buff *skb, __u32 offset, __u32 family)
{
	const bool is_ipv4 = family == HG_IPV4;
	const __u32 end = offset + ip_header_bytes(family);
	struct extension_header fragment = { .next = protocol_at(skb, offset, family) };
	union hg_address remote = {};
	struct icmp_header icmp;
	__u32 icmp_offset = end;

	if (!is_ipv4 && fragment.next == IPPROTO_FRAGMENT) {
		bpf_skb_load_bytes(skb, end, &fragment, sizeof(fragment));
		icmp_offset += sizeof(fragment);
	}
	if (fragment.next != icmp_protocol(family) ||
	    (fragment.fragment & bpf_htons(IPV6_FRAGMENT_OFFSET)) ||
	    bpf_skb_load_bytes(skb, icmp_offset, &icmp, sizeof(icmp)))
		return 0;
	load_destination(skb, end, family, &remote);
	if (icmp.type == (is_ipv4 ? ICMP_ECHO_REQUEST : ICMPV6_ECHO_REQUEST)) {
		await_answer(&remote, family, icmp_protocol(family), 0);
		note_request(key_of_ping(&remote));
	} else if (says_unreachable(&icmp, is_ipv4)) {
		note_error(skb, &remote, icmp_offset + sizeof(icmp), family);
	}
	return 0;
}
