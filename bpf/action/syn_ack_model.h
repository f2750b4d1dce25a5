/* SPDX-License-Identifier: MIT */
/*
 * XDP's SYN-ACK copies the kernel's own, as the egress program saw them leave. So it has the MSS
 * and the window that the listener and the route give, and a port that the kernel does not answer
 * for gets no cookie.
 */
#pragma once

#include "action/reply_path.h"
#include "connection/tables.h"
#include "connection/tcp_options.h"
#include "lib/clock.h"

#define MODEL_LASTS NOTE_MS(60000)

#define SCALE_BITS 4
#define MAX_MODEL_MSS (NOTE_VALUE_MASK >> SCALE_BITS)

/* A timestamp that is further than this behind the clock has a secret offset. */
#define MAX_TIMESTAMP_AGE_MS 1000

struct syn_ack_model {
	__u16 mss, window;
	__u8 window_scale;
};

HG_INLINE __u32 tcp_clock_ms(void)
{
	return precise_time_ns() / 1000000;
}

/* Returns whether the note had another value. */
HG_INLINE bool revise_note(enum note_kind kind, __u64 service, __u32 profile, __u32 value)
{
	const int earlier = read_note(kind, service, profile);

	write_note(kind, service, profile, value);
	return earlier >= 0 && (__u32)earlier != value;
}

/*
 * Call this for a SYN-ACK that leaves. Only one with every option shows what the listener offers.
 * One that differs from the last may be one client's exception, so it counts once the next agrees.
 */
VERIFIED_ALONE int learn_syn_ack(struct __sk_buff *skb, const struct hg_headers *headers)
{
	const struct hg_ingress *device = bpf_map_lookup_elem(&ingress, &(__u32){ skb->ifindex });
	union tcp_header tcp = {};
	struct syn_options options;
	struct hg_route route = {};

	if (!headers || !device || skb->ingress_ifindex ||
	    bpf_skb_load_bytes(skb, headers->transport_offset, &tcp, tcp_header_bytes(headers)))
		return 0;
	read_syn_options(&tcp, &options);
	find_route(device->position, headers->family, &headers->destination, &route);
	if (!route.profile || !options.has_timestamp || !options.permits_sack ||
	    options.window_scale == HG_NO_WINDOW_SCALE || options.mss > MAX_MODEL_MSS)
		return 0;

	const __u64 service = key_of_port(&headers->source, headers->source_port, headers->family);
	bool is_doubtful = tcp_clock_ms() - bpf_ntohl(options.timestamp) > MAX_TIMESTAMP_AGE_MS;

	is_doubtful |= revise_note(NOTE_SYN_ACK_OPTIONS, service, route.profile,
				   options.mss << SCALE_BITS | options.window_scale);
	is_doubtful |= revise_note(NOTE_SYN_ACK_WINDOW, service, route.profile,
				   bpf_ntohs(tcp.fixed.window));
	write_note(NOTE_SYN_ACK, service, route.profile,
		   note_time() - (is_doubtful ? MODEL_LASTS + 1 : 0));
	return 0;
}

/* Returns whether the kernel has lately answered such a SYN, by a route of this @profile. */
VERIFIED_ALONE int find_model(const struct hg_headers *headers, __u32 profile,
			      struct syn_ack_model *model)
{
	if (!headers || !model)
		return false;

	const __u64 service = key_of_port(&headers->destination, headers->port, headers->family);

	if (!is_noted(NOTE_SYN_ACK, service, profile, MODEL_LASTS))
		return false;

	const int options = read_note(NOTE_SYN_ACK_OPTIONS, service, profile);
	const int window = read_note(NOTE_SYN_ACK_WINDOW, service, profile);

	model->mss = (__u32)options >> SCALE_BITS;
	model->window_scale = options & ((1 << SCALE_BITS) - 1);
	model->window = window;
	return options >= 0 && window >= 0;
}
