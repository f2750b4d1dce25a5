/* SPDX-License-Identifier: MIT */
/*
 * Checks that cookies turn into connections, and stops them if not. Two things can go wrong:
 *
 * - The cookie does not arrive. The client repeats its SYN, and connects through the stack.
 * - Its ACK is refused. The client thinks itself connected, and is lost. So one ACK at a time is
 *   followed to its socket, and no cookie is sent while that is overdue.
 *
 * A sender can fake either, and gains only that first SYNs are dropped in place of answered.
 */
#pragma once

#include "action/syn_ack_model.h"
#include "connection/socket.h"

#define NS_PER_MS 1000000ULL

/* The stack takes an ACK in the same pass as XDP, unless its CPU is kept from running. */
#define CONNECTION_OVERDUE_NS (2 * NS_PER_MS)
#define CONNECTION_MISSING_NS (200 * NS_PER_MS)

#define BEING_WRITTEN 1 /* in place of a time */

#define UNHEARD_TO_STOP 5 /* in a row, which ordinary loss does not bring about */
#define ACKS_AWAITED_S 3  /* after a cookie, which leaves time for a second SYN */

/* Trying again after a refusal may cost another client its connection. */
#define REFUSAL_LASTS_NS (600000 * NS_PER_MS)
#define TROUBLE_LASTS_NS (60000 * NS_PER_MS)

enum cookie_state {
	COOKIE_SETTLED,
	COOKIE_SENT,
	COOKIE_IGNORED, /* Its SYN has come again. */
};

HG_INLINE struct hg_service service_of(const struct hg_headers *headers)
{
	return (struct hg_service){ headers->destination, headers->port, headers->family, 0 };
}

HG_INLINE void report_trouble(enum hg_cookie_trouble_kind kind, struct hg_service service)
{
	struct hg_cookie_trouble *trouble = &replies.troubles[kind];
	const __u64 until_ns = coarse_time_ns() +
			       (kind == HG_COOKIE_REFUSED ? REFUSAL_LASTS_NS : TROUBLE_LASTS_NS);

	if (READ_ONCE(trouble->until_ns) == until_ns)
		return;
	trouble->service = service;
	WRITE_ONCE(trouble->until_ns, until_ns);
}

HG_INLINE bool are_cookies_stopped(void)
{
	return hg_max(replies.troubles[HG_COOKIE_REFUSED].until_ns,
		      replies.troubles[HG_COOKIE_UNHEARD].until_ns) > coarse_time_ns();
}

HG_INLINE bool is_awaited(const union hg_address *client, __u16 client_port, __u16 port)
{
	const struct hg_awaited_connection *awaited = &replies.awaited;

	return READ_ONCE(awaited->since_ns) > BEING_WRITTEN && awaited->service.port == port &&
	       awaited->client_port == client_port &&
	       awaited->client.halves[0] == client->halves[0] &&
	       awaited->client.halves[1] == client->halves[1];
}

/* Looks for the awaited connection's socket. Returns whether that is overdue. */
VERIFIED_ALONE int look_for_connection(struct xdp_md *ctx)
{
	struct hg_awaited_connection *awaited = &replies.awaited;
	const __u64 since_ns = READ_ONCE(awaited->since_ns);
	struct scratch *scratch = since_ns > BEING_WRITTEN ? this_scratch() : NULL;

	if (!scratch)
		return false;

	const __u64 waited_ns = precise_time_ns() - since_ns;
	struct hg_headers *ack = &scratch->awaited_ack;

	ack->source = awaited->client;
	ack->source_port = awaited->client_port;
	ack->destination = awaited->service.address;
	ack->port = awaited->service.port;
	ack->family = awaited->service.family;

	struct bpf_sock *socket = look_up_socket(ctx, ack);
	const bool is_connected = socket && socket->state != BPF_TCP_LISTEN;

	if (socket)
		bpf_sk_release(socket);
	if (!is_connected && waited_ns < CONNECTION_MISSING_NS)
		return waited_ns > CONNECTION_OVERDUE_NS;
	if (__sync_val_compare_and_swap(&awaited->since_ns, since_ns, 0) == since_ns &&
	    !is_connected)
		report_trouble(HG_COOKIE_REFUSED, service_of(ack));
	return !is_connected;
}

HG_INLINE void await_connection(const struct hg_headers *headers)
{
	struct hg_awaited_connection *awaited = &replies.awaited;

	if (__sync_val_compare_and_swap(&awaited->since_ns, 0, BEING_WRITTEN))
		return;
	awaited->service = service_of(headers);
	awaited->client = headers->source;
	awaited->client_port = headers->source_port;
	__sync_lock_test_and_set(&awaited->since_ns, precise_time_ns());
}

HG_INLINE struct sent_cookie *place_of_cookie(__u64 flow)
{
	return bpf_map_lookup_elem(&sent_cookies, &(__u32){ flow % SENT_COOKIES });
}

/* Returns NULL if the packet's flow got no cookie, or is not in the sample. */
HG_INLINE struct sent_cookie *find_cookie(const struct hg_headers *headers)
{
	const __u64 flow = key_of_incoming(headers);
	struct sent_cookie *cookie = place_of_cookie(flow);

	return cookie && cookie->tag == flow >> 32 ? cookie : NULL;
}

/* A cookie keeps its place until its answer is due, so a larger flood only thins the sample. */
HG_INLINE void note_cookie_sent(const struct hg_headers *headers)
{
	const __u64 flow = key_of_incoming(headers);
	const __u32 now_s = flow_time_s();
	struct sent_cookie *place = place_of_cookie(flow);

	if (place &&
	    (place->state == COOKIE_SETTLED || (__u16)(now_s - place->sent_s) >= ACKS_AWAITED_S))
		*place = (struct sent_cookie){ flow >> 32, now_s, COOKIE_SENT };
	/* Every CPU reads these two, so they are written only to change them. */
	if (READ_ONCE(replies.last_cookie_s) != now_s)
		WRITE_ONCE(replies.last_cookie_s, now_s);
	if (!READ_ONCE(globals.awaits_cookie_acks))
		WRITE_ONCE(globals.awaits_cookie_acks, true);
}

VERIFIED_ALONE int note_syn_passing(const struct hg_headers *headers)
{
	struct sent_cookie *cookie = headers ? find_cookie(headers) : NULL;

	if (cookie && cookie->state == COOKIE_SENT)
		cookie->state = COOKIE_IGNORED;
	return 0;
}

/* Returns whether check_cookie_ack() must see this packet. */
HG_INLINE bool may_answer_a_cookie(const struct hg_headers *headers)
{
	return unlikely(globals.awaits_cookie_acks) && headers->protocol == IPPROTO_TCP &&
	       has_ports(headers) && !(headers->tcp_flags & TCP_SYN) && !payload_bytes(headers);
}

/* The listener knows every cookie, so any ACK can be the awaited one, however thin the sample. */
VERIFIED_ALONE int check_cookie_ack(struct xdp_md *ctx, const struct hg_headers *headers)
{
	if (flow_time_s() - READ_ONCE(replies.last_cookie_s) > ACKS_AWAITED_S)
		WRITE_ONCE(globals.awaits_cookie_acks, false);
	if (!headers)
		return 0;

	/* A client that resets its connection leaves no socket to find. */
	if (headers->tcp_flags & TCP_RST) {
		if (is_awaited(&headers->source, headers->source_port, headers->port))
			WRITE_ONCE(replies.awaited.since_ns, 0);
		return 0;
	}
	look_for_connection(ctx);

	struct sent_cookie *cookie = find_cookie(headers);
	const enum cookie_state state = cookie ? cookie->state : COOKIE_SETTLED;

	if (state != COOKIE_SETTLED)
		cookie->state = COOKIE_SETTLED;
	if (state == COOKIE_SENT)
		WRITE_ONCE(replies.unheard_in_a_row, 0);
	if (state == COOKIE_IGNORED && ++replies.unheard_in_a_row >= UNHEARD_TO_STOP)
		report_trouble(HG_COOKIE_UNHEARD, service_of(headers));
	if (!READ_ONCE(replies.awaited.since_ns) && socket_state(ctx, headers) == COOKIE_ACCEPTED)
		await_connection(headers);
	return 0;
}

/* Call this for each packet that passes. A second SYN may be admitted, spared or queued. */
HG_INLINE void follow_cookies(struct xdp_md *ctx, const struct hg_headers *headers)
{
	if (likely(!globals.awaits_cookie_acks) || headers->protocol != IPPROTO_TCP)
		return;
	if (may_answer_a_cookie(headers))
		check_cookie_ack(ctx, headers);
	else if (headers->traits & HG_TRAIT_NEW)
		note_syn_passing(headers);
}

/* The egress program calls this for each packet. A connection may be over within moments. */
HG_INLINE void watch_for_cookies(struct __sk_buff *skb, const struct hg_headers *headers)
{
	const __u32 flags = headers->tcp_flags & (TCP_SYN | TCP_ACK | TCP_RST);

	if (replies.cookie_obstacle != HG_COOKIES_ALLOWED || headers->protocol != IPPROTO_TCP)
		return;
	if (flags == (TCP_SYN | TCP_ACK))
		learn_syn_ack(skb, headers);
	else if (flags == TCP_ACK &&
		 is_awaited(&headers->destination, headers->port, headers->source_port))
		WRITE_ONCE(replies.awaited.since_ns, 0);
}
