/* SPDX-License-Identifier: MIT */
/* Asks the kernel about a packet's local TCP socket. */
#pragma once

#include "connection/tcp_options.h"

#define AFTER_HANDSHAKE                                                               \
	(1 << BPF_TCP_ESTABLISHED | 1 << BPF_TCP_FIN_WAIT1 | 1 << BPF_TCP_FIN_WAIT2 | \
	 1 << BPF_TCP_CLOSE_WAIT | 1 << BPF_TCP_LAST_ACK | 1 << BPF_TCP_CLOSING)

/* This is no state of the kernel's: the packet carries a cookie that its listener accepts. */
#define COOKIE_ACCEPTED 31

/* Returns the size that the lookup helpers take for it. */
HG_INLINE __u32 fill_tuple(struct bpf_sock_tuple *tuple, const struct hg_headers *headers)
{
	if (headers->family == HG_IPV4) {
		tuple->ipv4.saddr = headers->source.words[0];
		tuple->ipv4.daddr = headers->destination.words[0];
		tuple->ipv4.sport = bpf_htons(headers->source_port);
		tuple->ipv4.dport = bpf_htons(headers->port);
		return sizeof(tuple->ipv4);
	}
	__builtin_memcpy(tuple->ipv6.saddr, &headers->source, sizeof(headers->source));
	__builtin_memcpy(tuple->ipv6.daddr, &headers->destination, sizeof(headers->destination));
	tuple->ipv6.sport = bpf_htons(headers->source_port);
	tuple->ipv6.dport = bpf_htons(headers->port);
	return sizeof(tuple->ipv6);
}

/* An unknown tuple finds the port's listener. The caller releases the socket. */
HG_INLINE struct bpf_sock *look_up_socket(struct xdp_md *ctx, const struct hg_headers *headers)
{
	struct bpf_sock_tuple tuple = {};

	return bpf_skc_lookup_tcp(ctx, &tuple, fill_tuple(&tuple, headers), BPF_F_CURRENT_NETNS, 0);
}

/* Copies a TCP packet's headers to scratch. Returns NULL if it cannot. */
HG_INLINE struct segment *load_segment(struct xdp_md *ctx, const struct hg_headers *headers)
{
	struct scratch *scratch = this_scratch();
	struct segment *segment = &scratch->segment;

	if (!scratch ||
	    bpf_xdp_load_bytes(ctx, network_offset(headers), &segment->ip, sizeof(segment->ip)) ||
	    bpf_xdp_load_bytes(ctx, headers->transport_offset, &segment->tcp,
			       tcp_header_bytes(headers)))
		return NULL;
	return segment;
}

/* Returns the state of the packet's socket, or COOKIE_ACCEPTED, or 0. A replay has no sockets. */
VERIFIED_ALONE int socket_state(struct xdp_md *ctx, const struct hg_headers *headers)
{
	struct bpf_sock *socket =
		headers && !constants.replay ? look_up_socket(ctx, headers) : NULL;

	if (!socket)
		return 0;

	int state = (int)socket->state;
	struct segment *segment = state == BPF_TCP_LISTEN ? load_segment(ctx, headers) : NULL;

	if (segment && !bpf_tcp_check_syncookie(socket, &segment->ip, sizeof(segment->ip),
						&segment->tcp.fixed, sizeof(segment->tcp.fixed)))
		state = COOKIE_ACCEPTED;
	bpf_sk_release(socket);
	return state;
}
