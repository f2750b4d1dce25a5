/* SPDX-License-Identifier: MIT */
/*
 * Answers a SYN with a cookie of the listener's own making, so that the stack accepts the ACK as if
 * it had sent the SYN-ACK itself. net/ipv4/syncookies.c in Linux defines the encodings.
 *
 * XDP answers only where the kernel would send the same cookie. Any other SYN is dropped the first
 * time, and a SYN that comes again always goes to the stack.
 */
#pragma once

#include "action/cookie_check.h"
#include "action/turn_around.h"
#include "connection/seen.h"

#define MAX_SYN_ACK_BYTES 40 /* of its TCP header */

/* The low bits of the timestamp carry the client's window scale, and these flags. */
#define TIMESTAMP_OPTION_BITS 6
#define TIMESTAMP_SACK (1 << 4)
#define TIMESTAMP_ECN (1 << 5)

/* The stack goes on from its own clock, so this must not be ahead of that. */
HG_INLINE __u32 timestamp_with(__u32 options)
{
	const __u32 now_ms = tcp_clock_ms(), step = 1 << TIMESTAMP_OPTION_BITS;
	const __u32 timestamp = (now_ms & -step) | options;

	return timestamp > now_ms ? timestamp - step : timestamp;
}

/*
 * Writes only options that the SYN had, so the reply is never the longer. Returns the length of the
 * header. The stack learns of scaling, SACK and ECN only through the timestamp.
 */
VERIFIED_ALONE int write_options(const struct syn_options *syn, const struct syn_ack_model *model,
				 __u32 uses_ecn, union tcp_header *reply)
{
	if (!syn || !model || !reply)
		return 0;

	__be32 *word = (__be32 *)&reply->bytes[sizeof(reply->fixed)];

	if (syn->mss)
		*word++ = bpf_htonl(OPTION_MSS << 24 | 4 << 16 | model->mss);
	if (syn->has_timestamp) {
		const __u32 first = syn->permits_sack ? OPTION_SACK_PERMITTED << 8 | 2 :
							OPTION_NOP << 8 | OPTION_NOP;

		*word++ = bpf_htonl(first << 16 | OPTION_TIMESTAMP << 8 | 10);
		*word++ = bpf_htonl(timestamp_with(syn->window_scale |
						   (syn->permits_sack ? TIMESTAMP_SACK : 0) |
						   (uses_ecn ? TIMESTAMP_ECN : 0)));
		*word++ = syn->timestamp;
		if (syn->window_scale != HG_NO_WINDOW_SCALE)
			*word++ = bpf_htonl(OPTION_NOP << 24 | OPTION_WINDOW_SCALE << 16 | 3 << 8 |
					    model->window_scale);
	}
	return (int)((__u8 *)word - reply->bytes);
}

/*
 * Builds the answer to the SYN in @scratch, unless only the stack knows what one of its options
 * asks for. Data in the SYN is not acknowledged, and so comes again.
 */
VERIFIED_ALONE int write_syn_ack(const struct hg_headers *headers, struct scratch *scratch,
				 const struct syn_ack_model *model, __u32 cookie)
{
	struct syn_options options;

	if (!headers || !scratch || !model)
		return false;

	const struct tcphdr *syn = &scratch->segment.tcp.fixed;
	union tcp_header *reply = &scratch->reply.syn_ack;

	read_syn_options(&scratch->segment.tcp, &options);
	if (options.has_others)
		return false;
	__builtin_memset(reply, 0, MAX_SYN_ACK_BYTES);

	const bool uses_ecn = syn->ece && syn->cwr && options.has_timestamp && replies.accepts_ecn;
	const int bytes = write_options(&options, model, uses_ecn, reply);

	reply->fixed = (struct tcphdr){
		.source = syn->dest,
		.dest = syn->source,
		.seq = bpf_htonl(cookie),
		.ack_seq = bpf_htonl(bpf_ntohl(syn->seq) + 1),
		.doff = (__u32)bytes / 4,
		.syn = 1,
		.ack = 1,
		.ece = uses_ecn,
		.window = bpf_htons(model->window),
	};
	reply->fixed.check = checksum_of(partial_sum(reply, MAX_SYN_ACK_BYTES) +
					 pseudo_header_sum(headers, IPPROTO_TCP, bytes));
	return true;
}

/* Returns an enum hg_action_result. The kernel gives no cookie while the listener has room. */
VERIFIED_ALONE int make_cookie(struct xdp_md *ctx, const struct hg_headers *headers, __u32 *cookie)
{
	struct segment *segment = headers ? load_segment(ctx, headers) : NULL;

	if (!segment || !cookie)
		return HG_ACTION_UNANSWERABLE;

	struct bpf_sock *socket = look_up_socket(ctx, headers);

	if (!socket) {
		report_trouble(HG_LISTENER_HIDDEN, service_of(headers));
		return HG_ACTION_NO_LISTENER;
	}

	const __u32 state = socket->state;
	const __s64 made =
		state != BPF_TCP_LISTEN ?
			-1 :
			bpf_tcp_gen_syncookie(socket, &segment->ip, sizeof(segment->ip),
					      &segment->tcp.fixed, tcp_header_bytes(headers));

	bpf_sk_release(socket);
	*cookie = made;
	if (state == BPF_TCP_LISTEN)
		return made < 0 ? HG_ACTION_NO_COOKIES : HG_ACTION_DONE;
	/* Only a real client can have an open or closing socket, which the stack may replace. */
	return state == BPF_TCP_NEW_SYN_RECV ? HG_ACTION_DUPLICATE : HG_ACTION_QUEUED;
}

HG_INLINE bool may_send_cookies(void)
{
	return replies.cookie_obstacle == HG_COOKIES_ALLOWED && !are_cookies_stopped();
}

/* Leaves the SYN-ACK in @scratch, if the result is HG_ACTION_DONE. */
HG_INLINE enum hg_action_result prepare_cookie(struct xdp_md *ctx, const struct hg_headers *headers,
					       struct scratch *scratch)
{
	struct reply *reply = &scratch->reply;
	struct syn_ack_model model = {};
	__u32 cookie = 0;

	if (!may_send_cookies() || look_for_connection(ctx))
		return HG_ACTION_NO_COOKIES;
	if (!find_reply_path(ctx, headers, reply))
		return HG_ACTION_UNANSWERABLE;
	/* A wildcard listener is found for any address, a guest's too. */
	if (!(reply->to_destination.flags & HG_ROUTE_OWN) ||
	    !find_model(headers, reply->to_source.profile, &model))
		return HG_ACTION_NO_LISTENER;

	const enum hg_action_result result = make_cookie(ctx, headers, &cookie);

	if (result != HG_ACTION_DONE)
		return result;
	if (!write_syn_ack(headers, scratch, &model, cookie))
		return HG_ACTION_NO_COOKIES;
	note_cookie_sent(headers);
	return HG_ACTION_DONE;
}

HG_INLINE enum hg_action_result try_cookie(struct xdp_md *ctx, const struct hg_headers *headers)
{
	if (IS_MEMBER)
		return HG_ACTION_NO_COOKIES;
	if ((headers->traits & HG_TRAIT_FRAGMENT) || (headers->tcp_flags & TCP_FIN) ||
	    !is_answerable(ctx, headers) || has_offload_state(ctx, headers))
		return HG_ACTION_UNANSWERABLE;
	if (constants.replay)
		return HG_ACTION_DONE;

	struct scratch *scratch = this_scratch();

	return scratch ? prepare_cookie(ctx, headers, scratch) : HG_ACTION_UNANSWERABLE;
}

/*
 * A source that has come back before never has to wait again. It still gets a cookie where one
 * works, since a flood from fixed sources soon repeats a port by chance.
 */
HG_INLINE enum hg_action_result syncookie_validate(struct xdp_md *ctx, struct packet *packet)
{
	const struct hg_headers *headers = &packet->headers;
	int sighting = sighting_of(packet);
	const bool is_familiar = sighting == SIGHTING_FAMILIAR;

	if (is_familiar && may_send_cookies())
		sighting = sight_now(key_of_incoming(headers));
	if (is_seen(sighting))
		return HG_ACTION_QUEUED;

	const enum hg_action_result result = try_cookie(ctx, headers);

	return is_familiar && result != HG_ACTION_DONE ? HG_ACTION_QUEUED : result;
}

/* Returns the XDP action. */
VERIFIED_ALONE int send_cookie(struct xdp_md *ctx, const struct hg_headers *headers)
{
	struct scratch *scratch = this_scratch();

	if (!headers || !scratch)
		return XDP_DROP;

	struct reply *reply = &scratch->reply;

	return send_back(ctx, headers, reply, &reply->syn_ack,
			 bounded_size(reply->syn_ack.fixed.doff * 4U, MAX_SYN_ACK_BYTES));
}
