/* SPDX-License-Identifier: MIT */
/*
 * The tc program on the way out, which is attached only while a rule needs it. It notes requests
 * and challenges for proof.h, and follows each connection to its end. It changes no packet.
 */
#pragma once

#include <linux/pkt_cls.h>

#include "action/cookie_check.h"
#include "connection/blind.h"
#include "connection/protocols.h"
#include "connection/requests.h"
#include "protect/unreachable.h"

#define FIRST_EPHEMERAL_PORT 32768

#define SERVER_LASTS NOTE_MS(30000)

/*
 * A flow is alone once its answers have followed each other for so long. A NAT seldom chooses a
 * well-known port, so there the first and the last must also have this many between them.
 */
#define ALONE_AFTER NOTE_MS(150)
#define ALONE_AFTER_REPEATS 7

/* The flow that was last answered between two ports, and how often again since. */
union answered_run {
	struct {
		__u32 repeats : 3;
		__u32 flow : HG_NOTE_INDEX_BITS - 3;
	};
	__u32 value;
};

HG_INLINE __u64 key_of_outgoing(const struct hg_headers *headers)
{
	return hg_flow_key(&globals.seed, (struct hg_flow){ &headers->destination, &headers->source,
							    headers->port, headers->source_port,
							    headers->family, headers->protocol });
}

HG_INLINE __u64 key_of_local_port(const struct hg_headers *headers)
{
	return key_of_port(&headers->source, headers->source_port, headers->family);
}

/* What came in by a filtered interface, to be routed or translated, may be forged itself. */
HG_INLINE bool is_from_outside(const struct __sk_buff *skb)
{
	return skb->ingress_ifindex &&
	       bpf_map_lookup_elem(&ingress, &(__u32){ skb->ingress_ifindex });
}

/* With TCP Fast Open, the server's data opens the connection before the handshake's last ACK. */
VERIFIED_ALONE int credit_early_answer(const struct hg_headers *answer, __u64 flow)
{
	if (!answer)
		return 0;

	const struct hg_headers request = { .source = answer->destination,
					    .port = answer->source_port,
					    .address_kind = answer->family,
					    .protocol = IPPROTO_TCP };

	return credit_service(&request, flow);
}

/*
 * A stack sends data or a FIN only after the handshake, so those show an open connection. A bare
 * ACK does not: a forger can draw one from a half-open connection.
 */
VERIFIED_ALONE int follow_segment(struct __sk_buff *skb, const struct hg_headers *headers)
{
	if (!headers)
		return 0;

	const __u64 flow = key_of_outgoing(headers);
	const __u32 flags = headers->tcp_flags, data_bytes = payload_bytes(headers);
	const int state = find_connection(flow);
	const bool is_closing = (flags & TCP_FIN) || state == HG_FLOW_LINGERING;
	__be32 sequence;

	if (flags & (TCP_SYN | TCP_RST)) {
		if ((flags & (TCP_SYN | TCP_ACK)) == (TCP_SYN | TCP_ACK))
			note_open_service(HG_BUDGET_TCP + headers->source_port);
		if (state != NO_CONNECTION)
			remove_connection(flow);
	} else if (state >= HG_FLOW_LINGERING ||
		   ((data_bytes || (flags & TCP_FIN)) && !is_from_outside(skb))) {
		if (state == NO_CONNECTION)
			credit_early_answer(headers, flow);
		return keep_connection(flow, is_closing ? HG_FLOW_LINGERING : HG_FLOW_OPEN);
	}
	/* The reset that a stray draws must not let in the next one. */
	note_answered(flow, !(flags & TCP_RST) || state >= HG_FLOW_LINGERING);
	if (flags & TCP_RST)
		return 0;
	if (bpf_skb_load_bytes(skb, headers->transport_offset + offsetof(struct tcphdr, seq),
			       &sequence, sizeof(sequence)))
		return 0;

	/* The answer to a keepalive is one above, and so is that to a SYN whose data is refused. */
	const __u32 first = bpf_ntohl(sequence);
	const __u32 end = first + data_bytes + !!(flags & (TCP_SYN | TCP_FIN));

	note(NOTE_CHALLENGE, flow, end);
	if (end != first + 1)
		note(NOTE_CHALLENGE, flow, first + 1);
	return 0;
}

/*
 * Returns how soon after an arrival on its flow a datagram counts as a reply. That is short for
 * what looks like a query, whose flow an attacker can hit by forging the resolver's address.
 */
HG_INLINE __u32 reply_window(const struct hg_headers *headers)
{
	if (headers->port >= WELL_KNOWN_PORTS || headers->source_port < WELL_KNOWN_PORTS)
		return SERVER_LASTS;
	return headers->source_port < FIRST_EPHEMERAL_PORT ? NOTE_MS(2000) : NOTE_MS(100);
}

/*
 * Arrivals can be overwritten, and a server may answer late. So a port that has answered clients
 * is taken to be answering still. An NTP server, though, asks its own servers from that port.
 */
HG_INLINE bool is_reply(const struct hg_headers *headers, __u64 flow)
{
	const bool is_ntp = headers->port == NTP_PORT && headers->source_port == NTP_PORT;
	const bool is_server =
		!is_ntp && is_noted(NOTE_SERVER, key_of_local_port(headers), 0, SERVER_LASTS);
	const __u32 window = reply_window(headers);

	if (!is_server && was_requested(flow, REQUEST_LASTS))
		return false;
	if (!is_noted(NOTE_ARRIVAL, flow, 0, window)) {
		if (is_server)
			await_answer(&headers->destination, headers->family, IPPROTO_UDP,
				     headers->source_port);
		return is_server;
	}
	if (window == SERVER_LASTS && !is_ntp) {
		note(NOTE_ARRIVAL, flow, 0);
		note(NOTE_SERVER, key_of_local_port(headers), 0);
	}
	return true;
}

/* Some servers keep the ID that the client chose for them. That is no challenge. */
VERIFIED_ALONE int follow_quic(struct __sk_buff *skb, __u32 offset, __u64 flow)
{
	const struct quic_ids ids = read_quic_ids(skb, OUTGOING, offset);

	if (ids.source && read_note(NOTE_SENDERS_ID, flow, ids.source) < 0)
		note(NOTE_CHALLENGE, flow, ids.source);
	return 0;
}

/* Counts an answer. Returns whether no other flow between its two ports has had one for a while. */
VERIFIED_ALONE int is_alone_after_answer(const struct hg_headers *headers, __u64 flow)
{
	if (!headers)
		return false;

	const __u64 ports = (__u32)headers->port << 16 | headers->source_port;
	const int noted = read_note(NOTE_LAST_ANSWERED, ports, 0);
	const union answered_run last = { .value = noted };
	union answered_run next = { .flow = flow };

	if (noted < 0 || next.flow != last.flow)
		note(NOTE_ANSWERED_SINCE, ports, 0);
	else if (headers->port < WELL_KNOWN_PORTS && last.repeats < ALONE_AFTER_REPEATS)
		next.repeats = last.repeats + 1;
	else
		return !is_noted(NOTE_ANSWERED_SINCE, ports, 0, ALONE_AFTER);
	write_note(NOTE_LAST_ANSWERED, ports, 0, next.value);
	return false;
}

/*
 * Some servers answer even junk, and that must not make a reflection a conversation. But a NAT may
 * give a client an amplifier's port, and a VPN may choose one. Reflectors come in numbers, while
 * such a peer is alone.
 */
VERIFIED_ALONE int follow_reply(const struct hg_headers *headers, __u64 flow, int state)
{
	if (!headers)
		return 0;
	if (hg_is_amplifier(headers->port) && headers->port != headers->source_port) {
		if (!is_a_known_peer(flow) && !is_alone_after_answer(headers, flow))
			return 0;
		note_peer(headers, flow);
	}
	return keep_connection(flow, state == NO_CONNECTION ? HG_FLOW_ANSWERED : state);
}

VERIFIED_ALONE int follow_datagram(struct __sk_buff *skb, const struct hg_headers *headers)
{
	if (!headers)
		return 0;

	const __u64 flow = key_of_outgoing(headers);
	const int state = find_connection(flow);

	if (state >= HG_FLOW_TALKING) {
		note_peer(headers, flow);
		return keep_connection(flow, state);
	}

	const bool is_query = is_a_dns_query(skb, headers);

	if (is_query || !is_reply(headers, flow)) {
		note_request(flow);
		expect_fragments(&headers->destination, &headers->source, headers);
		if (!is_query)
			note_peer(headers, flow);
		return 0;
	}
	note_open_service(HG_BUDGET_UDP + headers->source_port);
	if (!is_a_rejection(skb, headers))
		follow_reply(headers, flow, state);
	return follow_quic(skb, payload_offset(headers), flow);
}

HG_INLINE bool lacks_ethernet(const struct __sk_buff *skb)
{
	const struct hg_ingress *device =
		globals.any_lacks_ethernet ?
			bpf_map_lookup_elem(&ingress, &(__u32){ skb->ifindex }) :
			NULL;

	return device && device->lacks_ethernet;
}

/* Returns the offset of what follows the link's header and any VLAN tags, and its *@type. */
HG_INLINE __u32 skip_link_header(struct __sk_buff *skb, __be16 *type)
{
	__u32 offset = ETH_HLEN;

	if (lacks_ethernet(skb)) {
		*type = skb->protocol;
		return 0;
	}
	bpf_skb_load_bytes(skb, offsetof(struct ethhdr, h_proto), type, sizeof(*type));
#pragma unroll
	for (int tags = 0; tags < MAX_VLAN_TAGS; tags++) {
		if (is_vlan(*type) &&
		    !bpf_skb_load_bytes(skb, offset + offsetof(struct vlan_tag, type), type,
					sizeof(*type)))
			offset += sizeof(struct vlan_tag);
	}
	return offset;
}

/*
 * Rewrites a copy of a first UDP fragment's headers as plain ones, so that a request which exceeds
 * the MTU is noted too. Returns the length of the fragment header that it took out.
 */
HG_INLINE __u32 hide_fragmenting(void *ip, __be16 type)
{
	struct iphdr *ipv4 = ip;
	struct ipv6hdr *ipv6 = ip;
	struct extension_header *fragment = (void *)(ipv6 + 1);

	if (type == bpf_htons(ETH_P_IP) && ipv4->protocol == IPPROTO_UDP)
		ipv4->frag_off &= ~bpf_htons(IPV4_MORE_FRAGMENTS);
	if (type != bpf_htons(ETH_P_IPV6) || ipv6->nexthdr != IPPROTO_FRAGMENT ||
	    fragment->next != IPPROTO_UDP || (fragment->fragment & bpf_htons(IPV6_FRAGMENT_OFFSET)))
		return 0;
	ipv6->nexthdr = IPPROTO_UDP;
	ipv6->payload_len = bpf_htons(bpf_ntohs(ipv6->payload_len) - sizeof(*fragment));
	__builtin_memcpy(fragment, fragment + 1, sizeof(struct udphdr));
	return sizeof(*fragment);
}

/* Parses a copy of plain headers. Outgoing IP options are too rare to follow. */
VERIFIED_ALONE int parse_copy(struct __sk_buff *skb, struct hg_headers *headers)
{
	if (!headers)
		return false;
	*headers = (struct hg_headers){};

	struct header_copy copy = {};
	void *start = (void *)&copy + IP_ALIGN_BYTES;
	struct cursor cursor = { .frame = { NULL, start, &copy + 1 },
				 .offset = ETH_HLEN,
				 .more_fragments = true };
	__be16 *type = (__be16 *)(start + ETH_HLEN) - 1;
	const __u32 offset = skip_link_header(skb, type);
	const __u32 bytes = skb->len - offset;

	if (bpf_skb_load_bytes(skb, offset, start + ETH_HLEN,
			       bounded_size(bytes, sizeof(copy) - IP_ALIGN_BYTES - ETH_HLEN)))
		return false;

	const __u32 hidden_bytes = hide_fragmenting(start + ETH_HLEN, *type);

	if (!parse_at_fixed_offsets(
		    &cursor, headers,
		    ETH_HLEN + (constants.replay ? replay.frame_bytes - offset : bytes)))
		return false;
	headers->network_words = offset / 2;
	headers->transport_offset += offset + hidden_bytes - ETH_HLEN;
	return true;
}

/* The stack keeps the headers of its own packets in the linear part, where they need no copy. */
HG_INLINE bool parse_outgoing(struct __sk_buff *skb, struct hg_headers *headers)
{
	struct cursor cursor = {
		.frame = { NULL, (void *)(long)skb->data, (void *)(long)skb->data_end },
		.offset = ETH_HLEN,
		.more_fragments = true,
	};

	return (!constants.replay && likely(!globals.any_lacks_ethernet) &&
		likely(parse_at_fixed_offsets(&cursor, headers, skb->len))) ||
	       parse_copy(skb, headers);
}

/* Returns whether the packet goes on with a connection whose entry is up to date. */
HG_INLINE bool changes_nothing(const struct hg_headers *headers)
{
	const bool is_tcp = headers->protocol == IPPROTO_TCP;
	const __u64 flow = key_of_outgoing(headers);
	const struct hg_timed_set *set = set_of_connection(flow);

	return set && !(headers->tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST)) &&
	       hg_timed_get(set, flow) ==
		       hg_connection_entry(flow, is_tcp ? HG_FLOW_OPEN : HG_FLOW_LINGERING,
					   flow_time_s());
}

VERIFIED_ALONE int follow_icmp(struct __sk_buff *skb)
{
	__be16 type = 0;
	const __u32 offset = skip_link_header(skb, &type);

	if (!policy_at(policies.active)->protect)
		return 0;
	if (type == bpf_htons(ETH_P_IP))
		return note_icmp(skb, offset, HG_IPV4);
	if (type == bpf_htons(ETH_P_IPV6))
		return note_icmp(skb, offset, HG_IPV6);
	return 0;
}

SEC("tc")
int headgate_egress(struct __sk_buff *skb)
{
	struct hg_headers headers = {};

	advance_coarse_clock();
	if (!parse_outgoing(skb, &headers)) {
		follow_icmp(skb);
		return TC_ACT_UNSPEC;
	}
	in_memory(&headers);
	note_sender(&headers);
	watch_for_cookies(skb, &headers);
	if (likely(changes_nothing(&headers)))
		return TC_ACT_UNSPEC;
	if (headers.protocol == IPPROTO_TCP)
		follow_segment(skb, &headers);
	else
		follow_datagram(skb, &headers);
	return TC_ACT_UNSPEC;
}
