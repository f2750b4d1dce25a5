/* SPDX-License-Identifier: MIT */
/* Finds out whether a known source's packet is of use to anybody here. */
#pragma once

#include "connection/proof.h"
#include "protect/budgets.h"
#include "protect/reflection.h"
#include "protect/stream.h"
#include "protect/unreachable.h"

#define ICMP_ECHO_REPLY 0

/* So many repeats in a second are aimed at one port, and are not a part of a scattered flood. */
#define ONE_WAY_REPEATS 16

/* From there on, `repeats` counts seconds. So many leave time for an error to name the port. */
#define UNDISPUTED_REPEATS (ONE_WAY_REPEATS + 8)

/* While all is calm, they may be this far apart. */
#define CALM_REPEATS_APART_S 600

/* A source scatters if it sends to so many of 16 groups of unused ports within 69 s. */
#define SCATTERED_PORTS 9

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

/* Containers need forwarding, so XDP learns of the first one at once and without the daemon. */
VERIFIED_ALONE int is_forwarding(struct xdp_md *ctx, __u32 family)
{
	struct scratch *scratch = this_scratch();

	if (!scratch)
		return true;
	scratch->route = (struct bpf_fib_lookup){ .family = family == HG_IPV4 ? AF_INET : AF_INET6,
						  .ifindex = ctx->ingress_ifindex };
	return bpf_fib_lookup(ctx, &scratch->route, sizeof(scratch->route), 0) !=
	       BPF_FIB_LKUP_RET_FWD_DISABLED;
}

HG_INLINE bool scatters(const struct packet *packet, __u64 now_ns)
{
	return count_groups(NOTE_PORTS, packet->source_digest, now_ns >> HG_SERVICE_TIME_SHIFT,
			    group_of(packet->visit)) >= SCATTERED_PORTS;
}

enum listener {
	NO_LISTENER,
	MAYBE_A_LISTENER, /* The packet passes, but the port does not count as used. */
	A_LISTENER,
};

/*
 * Returns whether a known source's datagram is believed where no socket tells. The port counts as
 * used only in a later second, since an error for its first datagrams may be on its way.
 */
HG_INLINE enum listener guess_listener(struct hg_budget *budget, const struct packet *packet,
				       bool is_calm, __u64 now_ns)
{
	const __u16 now_s = now_ns >> HG_FLOW_TIME_SHIFT, idle_s = now_s - budget->counted_s;
	const __u32 before = budget->repeats;
	const __u32 apart_s = is_calm ? CALM_REPEATS_APART_S : before >= ONE_WAY_REPEATS;
	const __u32 repeats = 1 + (idle_s <= apart_s ? before : 0);

	if (idle_s || before < ONE_WAY_REPEATS) {
		budget->counted_s = now_s;
		budget->repeats = repeats < UNDISPUTED_REPEATS ? repeats : UNDISPUTED_REPEATS;
	}
	if (repeats < ONE_WAY_REPEATS &&
	    (packet->cache.sighting == SIGHTING_UNSURE || scatters(packet, now_ns)))
		return NO_LISTENER;
	return idle_s && repeats > 1 && (is_calm || repeats >= ONE_WAY_REPEATS) ? A_LISTENER :
										  MAYBE_A_LISTENER;
}

/*
 * Takes a datagram to a port that was closed a while ago, whose receiver may have started since. A
 * sender may open a socket for each datagram, so all that a source sends to the target is a series.
 */
HG_INLINE enum listener doubt_listener(struct xdp_md *ctx, const struct hg_headers *headers)
{
	return is_a_stream(ctx, headers, target_of(headers)) ? MAYBE_A_LISTENER : NO_LISTENER;
}

/*
 * Returns whether something listens at an unused UDP port that has never answered, as syslog does
 * not. Behind NAT or a bridge a sender is believed, unless it draws errors or scatters.
 */
VERIFIED_ALONE int find_silent_listener(struct xdp_md *ctx, const struct packet *packet,
					__u64 now_ns)
{
	struct hg_protect *state = protect_state();

	if (!state || !packet)
		return A_LISTENER;

	const struct hg_headers *headers = &packet->headers;

	if (is_for_this_host(headers)) {
		if (has_udp_socket(ctx, headers))
			return A_LISTENER;
		if (once_delivered_only_locally() && !is_forwarding(ctx, headers->family))
			return delivers_only_locally() ? NO_LISTENER : doubt_listener(ctx, headers);
	}

	struct hg_budget *budget = budget_at(state, budget_id_of(headers));
	const bool is_calm = debt_ns(&state->budgets[HG_BUDGET_IDLE_UDP].full_ns, now_ns) <=
			     CALM_DEBT_NS / SHARED_FLOORS;
	const enum listener guess = guess_listener(budget, packet, is_calm, now_ns);
	const bool is_heavy = budget->repeats >= ONE_WAY_REPEATS;
	const enum called_closed closed = when_called_closed(headers, is_heavy);

	if (closed == CLOSED_LATELY && budget->repeats > ONE_WAY_REPEATS)
		budget->repeats = ONE_WAY_REPEATS;
	if (closed == CLOSED_LATELY && had_an_error_within(&headers->source, NEXT_ERROR_DUE))
		return doubt_listener(ctx, headers);

	/* A heavy source's next error may be about this port. */
	const bool is_doubtful = closed == CLOSED_ELSEWHERE ?
					 is_heavy && budget->repeats < UNDISPUTED_REPEATS :
					 closed != CLOSED_NEVER;

	return is_doubtful && guess == A_LISTENER ? MAYBE_A_LISTENER : guess;
}

/* Finds an unasked ping reply. A guest's ping, or one inside a tunnel, may have left unseen. */
VERIFIED_ALONE int answers_no_ping(const struct hg_headers *headers)
{
	return headers && headers->protocol == icmp_protocol(headers->family) &&
	       headers->icmp_type ==
		       (headers->family == HG_IPV4 ? ICMP_ECHO_REPLY : ICMPV6_ECHO_REPLY) &&
	       is_for_this_host(headers) && !policy_at(policies.active)->tunnel_count &&
	       !was_requested(key_of_ping(&headers->source), REQUEST_LASTS) &&
	       !is_blind_at(headers);
}

HG_INLINE bool finds_a_service(struct xdp_md *ctx, struct hg_protect *state,
			       const struct packet *packet, __u64 now_ns)
{
	if (!has_ports(&packet->headers))
		return !answers_no_ping(&packet->headers);

	const struct hg_headers *headers = &packet->headers;
	struct hg_budget *budget = budget_at(state, budget_id_of(headers));
	const bool answers = hg_is_recent(budget->answered_at, now_ns);

	if (headers->protocol == IPPROTO_TCP)
		return answers || is_blind_at(headers);
	if (is_reflected(ctx, packet, answers, now_ns))
		return false;

	const enum listener listener = answers || hg_is_recent(budget->used_at, now_ns) ?
					       A_LISTENER :
					       find_silent_listener(ctx, packet, now_ns);

	if (listener == A_LISTENER)
		mark_used(budget, budget_id_of(headers), now_ns);
	/* Whoever receives mirrored traffic may read it off the interface, with no UDP socket. */
	return listener != NO_LISTENER || is_overlay(ctx, headers);
}
