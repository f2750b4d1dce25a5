/* SPDX-License-Identifier: MIT */
/* Turns a frame into a reply to its sender. */
#pragma once

#include "action/reply.h"
#include "action/reply_path.h"

#define IPV4_DONT_FRAGMENT 0x4000
#define REPLY_HOP_LIMIT 64

/* Both families' pseudo-headers sum alike, since an IPv4 address is padded with zeros. */
HG_INLINE __u64 pseudo_header_sum(const struct hg_headers *headers, __u8 protocol, __u16 bytes)
{
	return partial_sum(&headers->source, sizeof(headers->source)) +
	       partial_sum(&headers->destination, sizeof(headers->destination)) +
	       bpf_htons(protocol) + bpf_htons(bytes);
}

/*
 * Generic XDP sends the reply in the packet's own socket buffer, whose offload state it cannot
 * clear: the NIC would segment the reply, or write over its checksum. An aggregate shows by its
 * length, or by a TCP checksum that holds only the pseudo-header's sum, as GRO and TSO leave it.
 */
VERIFIED_ALONE int has_offload_state(struct xdp_md *ctx, const struct hg_headers *headers)
{
	const struct hg_ingress *device = ingress_of(ctx);
	struct tcphdr tcp;

	if (!headers || !device || !device->generic)
		return false;
	if (bpf_check_mtu(ctx, 0, &(__u32){ headers->bytes }, 0, 0))
		return true;
	if (headers->protocol != IPPROTO_TCP ||
	    bpf_xdp_load_bytes(ctx, headers->transport_offset, &tcp, sizeof(tcp)))
		return false;

	__u32 segment_bytes = transport_bytes(headers);

	return !tcp.syn && segment_bytes > tcp.doff * 4U &&
	       (__sum16)~tcp.check ==
		       checksum_of(pseudo_header_sum(headers, IPPROTO_TCP, segment_bytes));
}

/*
 * Gives the frame the Ethernet header and tags of @reply, and room for @bytes after them. The
 * reply lies wholly in the first buffer, since some NICs cannot send a frame whose headers do not.
 * That buffer grows at the front, where XDP always has room; cutting the tail frees the others.
 */
VERIFIED_ALONE int turn_around(struct xdp_md *ctx, struct reply *reply, __u32 bytes)
{
	if (!reply)
		return -1;

	int reply_bytes = (int)(reply->link_bytes + bytes);
	int growth = reply_bytes - (int)first_buffer_bytes(frame_of(ctx));

	return (growth > 0 && bpf_xdp_adjust_head(ctx, -growth)) ||
	       bpf_xdp_adjust_tail(ctx, reply_bytes - (int)bpf_xdp_get_buff_len(ctx)) ||
	       bpf_xdp_store_bytes(ctx, 0, reply->link,
				   bounded_size(reply->link_bytes, sizeof(reply->link)));
}

HG_INLINE long store_ipv4(struct xdp_md *ctx, const struct hg_headers *headers, __u32 offset,
			  __u16 payload_bytes)
{
	struct iphdr ip = {
		.version = 4,
		.ihl = sizeof(ip) / 4,
		.tot_len = bpf_htons(sizeof(ip) + payload_bytes),
		.frag_off = bpf_htons(IPV4_DONT_FRAGMENT),
		.ttl = REPLY_HOP_LIMIT,
		.protocol = headers->protocol == IPPROTO_TCP ? IPPROTO_TCP : IPPROTO_ICMP,
		.saddr = headers->destination.words[0],
		.daddr = headers->source.words[0],
	};

	ip.check = checksum_of(partial_sum(&ip, sizeof(ip)));
	return bpf_xdp_store_bytes(ctx, offset, &ip, sizeof(ip));
}

HG_INLINE long store_ipv6(struct xdp_md *ctx, const struct hg_headers *headers, __u32 offset,
			  __u16 payload_bytes)
{
	struct ipv6hdr ip = {
		.version = 6,
		.payload_len = bpf_htons(payload_bytes),
		.nexthdr = headers->protocol == IPPROTO_TCP ? IPPROTO_TCP : IPPROTO_ICMPV6,
		.hop_limit = REPLY_HOP_LIMIT,
	};

	__builtin_memcpy(&ip.saddr, &headers->destination, sizeof(ip.saddr));
	__builtin_memcpy(&ip.daddr, &headers->source, sizeof(ip.daddr));
	return bpf_xdp_store_bytes(ctx, offset, &ip, sizeof(ip));
}

HG_INLINE __u32 reply_ip_bytes(const struct hg_headers *headers)
{
	return headers->family == HG_IPV4 ? sizeof(struct iphdr) : sizeof(struct ipv6hdr);
}

/* Returns the XDP action. @payload follows an IP header without options or extension headers. */
HG_INLINE int send_back(struct xdp_md *ctx, const struct hg_headers *headers, struct reply *reply,
			void *payload, __u64 bytes)
{
	const __u32 ip_bytes = reply_ip_bytes(headers);

	if (turn_around(ctx, reply, ip_bytes + bytes) ||
	    (headers->family == HG_IPV4 ? store_ipv4(ctx, headers, reply->link_bytes, bytes) :
					  store_ipv6(ctx, headers, reply->link_bytes, bytes)) ||
	    bpf_xdp_store_bytes(ctx, reply->link_bytes + ip_bytes, payload, bytes))
		return XDP_DROP;
	return XDP_TX;
}
