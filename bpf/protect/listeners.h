/* SPDX-License-Identifier: MIT */
/* Finds out whether a known source's packet is of use to anybody here. */
#pragma once

#include "connection/proof.h"
#include "protect/budgets.h"
#include "protect/reflection.h"
#include "protect/stream.h"
#include "protect/unreachable.h"

/* So many repeats in a second are aimed at one port, and are not a part of a scattered flood. */
#define ONE_WAY_REPEATS 16

/* A source scatters if it sends to so many of 16 groups of unused ports within 69 s. */
#define SCATTERED_PORTS 9

/* A flood of a closed port costs one lookup in this time, which is 4 ms. */
#define SOCKET_CHECK_SHIFT 22

/* Returns whether only a socket of this host can receive the packet. */
HG_INLINE bool has_only_sockets(const struct hg_protect *state, const struct hg_headers *headers)
{
	return globals.delivers_only_locally && is_for_this_host(state, headers);
}

VERIFIED_ALONE int has_udp_socket(struct xdp_md *ctx, const struct hg_headers *headers)
{
	if (!headers)
		return false;

	struct bpf_sock_tuple tuple = {};
	struct bpf_sock *socket =
		bpf_sk_lookup_udp(ctx, &tuple, fill_tuple(&tuple, headers), BPF_F_CURRENT_NETNS, 0);

	if (socket)
		bpf_sk_release(socket);
	return socket ? 1 : 0;
}

HG_INLINE bool scatters(const struct packet *packet, __u64 now_ns)
{
	return count_groups(NOTE_PORTS, packet->source_digest, now_ns >> HG_SERVICE_TIME_SHIFT,
			    group_of(packet->visit)) >= SCATTERED_PORTS;
}

/*
 * Returns whether an ICMP error shows that the port is closed. That is up to a second old, and a
 * receiver may have started since. So it counts neither against a socket, nor against a stream.
 */
HG_INLINE bool is_turned_away(struct xdp_md *ctx, const struct hg_protect *state,
			      const struct packet *packet)
{
	const struct hg_headers *headers = &packet->headers;

	return !has_only_sockets(state, headers) && was_told_unreachable(headers) &&
	       !is_a_stream(ctx, headers, packet->visit) &&
	       !(is_for_this_host(state, headers) && has_udp_socket(ctx, headers));
}

enum listener {
	NO_LISTENER,
	MAYBE_A_LISTENER, /* The packet passes, but the port does not count as used. */
	A_LISTENER,
};

/*
 * Returns whether something listens at an unused UDP port that has never answered, as syslog does
 * not. Behind NAT or a bridge nothing tells, so there a sender is believed unless it scatters.
 */
VERIFIED_ALONE int find_silent_listener(struct xdp_md *ctx, const struct packet *packet,
					__u64 now_ns)
{
	struct hg_protect *state = protect_state();

	if (!state || !packet)
		return A_LISTENER;

	const struct hg_headers *headers = &packet->headers;
	struct hg_budget *budget = budget_at(state, budget_id_of(headers));

	if (has_only_sockets(state, headers)) {
		const __u16 period = now_ns >> SOCKET_CHECK_SHIFT;

		if (budget->checked_at == period)
			return NO_LISTENER;
		budget->checked_at = period;
		return has_udp_socket(ctx, headers) ? A_LISTENER : NO_LISTENER;
	}

	const __u16 now_s = now_ns >> HG_FLOW_TIME_SHIFT;
	const __u32 repeats = budget->checked_at == now_s ? budget->repeats : 0;

	if (repeats >= ONE_WAY_REPEATS)
		return NO_LISTENER;
	budget->checked_at = now_s;
	budget->repeats = repeats + 1;
	if (repeats + 1 == ONE_WAY_REPEATS || debt_ns(&state->budgets[HG_BUDGET_IDLE_UDP].full_ns,
						      now_ns) <= PACE_BURST_NS / 10 / IDLE_FLOORS)
		return A_LISTENER;
	if (packet->cache.sighting == SIGHTING_UNSURE || scatters(packet, now_ns))
		return NO_LISTENER;
	return MAYBE_A_LISTENER;
}

VERIFIED_ALONE int finds_a_service(struct xdp_md *ctx, const struct packet *packet, __u64 now_ns)
{
	struct hg_protect *state = protect_state();

	if (!state || !packet || !has_ports(&packet->headers))
		return true;

	const struct hg_headers *headers = &packet->headers;
	struct hg_budget *budget = budget_at(state, budget_id_of(headers));
	const bool answers = is_recent(budget->answered_at, now_ns);

	if (headers->protocol == IPPROTO_TCP)
		return answers || is_blind_at(headers);
	if (is_reflected(ctx, packet, answers, now_ns) ||
	    (!answers && is_turned_away(ctx, state, packet)))
		return false;

	const enum listener listener = answers || is_recent(budget->used_at, now_ns) ?
					       A_LISTENER :
					       find_silent_listener(ctx, packet, now_ns);

	if (listener == A_LISTENER)
		mark(&budget->used_at, now_ns);
	return listener != NO_LISTENER;
}
