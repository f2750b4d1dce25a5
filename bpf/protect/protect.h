/* SPDX-License-Identifier: MIT */
/*
 * `protect` sheds floods that no rule names. It judges each packet by what it shows of its sender:
 *
 *   proven     of a connection, or trusted                        passes
 *   known      its source has come back, or was served before     passes
 *   unproven   a first contact                                    takes a token of its service
 *   junk       of no use even if it comes again, such as a        takes a token, or else may
 *              reflection, a stray, or a packet to a closed port  get a second chance
 */
#pragma once

#include "connection/returning.h"
#include "connection/seen.h"
#include "limit/decision.h"
#include "match/ban_trust.h"
#include "protect/budgets.h"
#include "protect/one_way.h"

/* A stack tells each sender that a port is closed about once a second. */
#define UNREACHABLE_LASTS NOTE_MS(3000)

#define BRIEFLY_SERVED_LASTS_S 130

/* So many repeats in a second are aimed at one port, and are not a part of a scattered flood. */
#define ONE_WAY_REPEATS 16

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

/* A macvlan or ipvlan container gets its packets without any forwarding. */
HG_INLINE bool is_for_this_host(const struct hg_protect *state, const struct hg_headers *headers)
{
	const __u64 digest =
		hg_source_hash(&globals.seed, 0, headers->family, &headers->destination);

	return state->own_addresses[digest % HG_OWN_ADDRESS_SLOTS] == digest;
}

/*
 * Returns whether something may listen at a UDP port that has never answered, as syslog does not.
 * Behind NAT or a bridge nothing tells, so there every port is open that is not just one of many.
 */
VERIFIED_ALONE int may_listen_silently(struct xdp_md *ctx, const struct hg_headers *headers,
				       __u64 now_ns)
{
	struct hg_protect *state = protect_state();

	if (!state || !headers)
		return true;

	struct hg_budget *budget = budget_at(state, budget_id_of(headers));
	const __u16 now_s = now_ns >> HG_FLOW_TIME_SHIFT;
	const __u32 repeats = budget->checked_s == now_s ? budget->repeats : 0;

	/* A flood of a closed port then costs only a few lookups a second. */
	if (repeats >= ONE_WAY_REPEATS)
		return false;
	budget->checked_s = now_s;
	budget->repeats = repeats + 1;
	if (globals.delivers_only_locally && is_for_this_host(state, headers))
		return has_udp_socket(ctx, headers);
	return repeats + 1 == ONE_WAY_REPEATS ||
	       debt_ns(&state->budgets[HG_BUDGET_IDLE_UDP].full_ns, now_ns) <=
		       PACE_BURST_NS / 10 / IDLE_FLOORS;
}

/* A note that is over is erased, since its time would wrap and close the port again. */
HG_INLINE bool was_told_unreachable(const struct hg_headers *headers)
{
	const __u64 attempt = key_of_attempt(&headers->source, &headers->destination, headers->port,
					     headers->family);
	const int noted = read_note(NOTE_UNREACHABLE, attempt, 0);

	if (noted < 0)
		return false;
	if (((note_time() - noted) & NOTE_VALUE_MASK) <= UNREACHABLE_LASTS)
		return true;
	erase_note(NOTE_UNREACHABLE, attempt, 0);
	return false;
}

/* Returns whether a packet from a known source is of use to anybody here. */
VERIFIED_ALONE int finds_a_service(struct xdp_md *ctx, const struct hg_headers *headers,
				   __u64 now_ns)
{
	struct hg_protect *state = protect_state();

	if (!state || !headers || !has_ports(headers))
		return true;

	struct hg_budget *budget = budget_at(state, budget_id_of(headers));
	const bool is_open = is_recent(budget->open_at, now_ns);

	if (headers->protocol == IPPROTO_TCP)
		return is_open || is_blind_at(headers);
	if (is_amplifier(headers->source_port) &&
	    find_connection(key_of_incoming(headers)) == NO_CONNECTION)
		return false;
	if (was_told_unreachable(headers) ||
	    (!is_open && !may_listen_silently(ctx, headers, now_ns)))
		return false;
	mark(&budget->open_at, now_ns);
	mark(&budget->used_at, now_ns);
	return true;
}

/*
 * A SYN or a datagram that was served while all was calm makes its source known for an hour. At
 * other times a datagram does so briefly, since a sender that only reports would never retry.
 */
HG_INLINE void note_admission(const struct hg_headers *headers, enum charged charged)
{
	if (has_ports(headers))
		note(NOTE_CHARGED, key_of_incoming(headers), 0);
	if (charged == CHARGED_WHILE_CALM)
		remember_served(headers, 0);
	else if (!repeats_its_ports(headers))
		remember_served(headers, CAME_BACK_LASTS_S - BRIEFLY_SERVED_LASTS_S);
}

/* Takes a SYN, a datagram or a packet of another protocol, which has no proof. */
HG_INLINE bool sheds_newcomer(struct xdp_md *ctx, struct packet *packet, __u64 cost_ns)
{
	if (packet->cache.sighting == SIGHTING_UNASKED)
		packet->cache.sighting =
			record_sighting(packet->visit, key_of_first_packet(packet));
	in_memory(packet);

	const struct hg_headers *headers = &packet->headers;
	const enum sighting sighting = packet->cache.sighting;
	const __u32 service = budget_id_of(headers);
	const __u64 now_ns = coarse_time_ns();
	/* Only the first datagram of a flow is charged, however fast the others follow. */
	const bool is_known = sighting > SIGHTING_EARLY ||
			      (sighting == SIGHTING_EARLY && headers->protocol != IPPROTO_TCP) ||
			      is_returning(packet);

	if (is_known && finds_a_service(ctx, headers, now_ns)) {
		if (sighting == SIGHTING_REPEAT)
			count_at(service, HG_TALLY_RETRIED, now_ns);
		if (sighting == SIGHTING_SERVED)
			remember_served(headers, 0);
		count_at(service, HG_TALLY_PASSED, now_ns);
		return false;
	}

	const enum charged charged = charge_budget(service, cost_ns, now_ns);

	if (charged == REFUSED)
		return !is_known ||
		       !gets_second_chance(headers, sighting == SIGHTING_REPEAT, cost_ns, now_ns);
	packet->cache.took_token = true;
	note_admission(headers, charged);
	count_at(service, HG_TALLY_PASSED, now_ns);
	return false;
}

/*
 * Takes a segment of no known connection, or a fragment of no known datagram. A client whose
 * connection is older than the tables sends data, and repeats it.
 */
HG_INLINE bool sheds_stray(struct packet *packet, __u64 cost_ns)
{
	const struct hg_headers *headers = &packet->headers;
	const bool is_orphan = headers->traits & HG_TRAIT_LATER_FRAGMENT;
	const __u64 now_ns = coarse_time_ns();

	if (charge_budget(is_orphan ? HG_BUDGET_ORPHANS : HG_BUDGET_STRAYS, cost_ns, now_ns))
		return false;
	if (is_orphan)
		return !is_fresh(
			value_of_note(NOTE_FRAGMENTS, note_key(NOTE_FRAGMENTS, packet->flow, 0)),
			REQUEST_LASTS);
	if (!payload_bytes(headers) || !is_seen(sighting_of(packet)))
		return true;
	return !gets_second_chance(headers, packet->cache.sighting == SIGHTING_REPEAT, cost_ns,
				   now_ns);
}

/* This side's own requests do not come from the ports of its services. */
HG_INLINE bool may_answer_an_unseen_request(const struct hg_headers *headers)
{
	struct hg_protect *state = is_blind_at(headers) ? protect_state() : NULL;

	return state && headers->port >= WELL_KNOWN_PORTS &&
	       !is_recent(budget_at(state, budget_id_of(headers))->used_at, coarse_time_ns());
}

/* Returns whether `protect` refuses a packet that the rules have neither refused nor exempted. */
VERIFIED_ALONE int sheds(struct xdp_md *ctx, struct packet *packet)
{
	if (!packet)
		return false;

	const struct hg_policy *policy = policy_at(packet->policy);
	const struct hg_headers *headers = &packet->headers;
	const bool is_orphan = headers->traits & HG_TRAIT_LATER_FRAGMENT;
	const enum proof proof = proof_of(ctx, packet);

	if (proof == PROOF_OF_REQUEST && is_datagram(headers) &&
	    find_connection(key_of_incoming(headers)) == HG_FLOW_TALKING)
		count_at(budget_id_of(headers), HG_TALLY_PASSED, coarse_time_ns());
	if (proof != PROOF_NONE || trust_of(packet) != HG_COVER_NONE)
		return false;
	/* The first fragment of a tunnel's packet is judged, and remembered, by its inner header.
	 */
	if (is_orphan)
		return !policy->tunnel_count && sheds_stray(packet, policy->floor_cost_ns);
	if (may_be_connected(headers)) {
		if (!is_blind_at(headers) && sheds_stray(packet, policy->floor_cost_ns))
			return true;
		follow_stray(ctx, headers);
		return false;
	}
	if (is_datagram(headers) && may_answer_an_unseen_request(headers))
		return false;
	return sheds_newcomer(ctx, packet, policy->floor_cost_ns);
}

/* Some paths reorder fragments, so those of two hosts whose first fragments pass are no orphans. */
VERIFIED_ALONE int note_fragmenting(const struct packet *packet)
{
	if (!packet)
		return 0;

	const struct hg_headers *headers = &packet->headers;

	if (packet->cache.proof > PROOF_NONE ||
	    (packet->cache.sighting >= SIGHTING_EARLY && !is_amplifier(headers->source_port)))
		expect_fragments(&headers->source, &headers->destination, headers);
	return 0;
}

HG_INLINE bool is_exempted(const struct hg_policy *policy, struct decision decision)
{
	return decision.reason >= HG_REASON_RULE &&
	       (rule_at(policy, decision.reason - HG_REASON_RULE)->flags &
		(HG_RULE_ALWAYS | HG_RULE_DROP_OBSERVED)) == HG_RULE_ALWAYS;
}

/* Takes the @decision of the rules. */
HG_INLINE bool is_left_to_protect(const struct packet *packet, struct decision decision)
{
	const struct hg_policy *policy = policy_at(packet->policy);

	return decision.verdict == HG_PASS && policy->protect && !packet->follows_first &&
	       !is_exempted(policy, decision);
}

/* Takes a surveyed packet and the @decision of the rules, and returns the final one. */
HG_INLINE struct decision protect(struct xdp_md *ctx, struct packet *packet,
				  struct decision decision)
{
	if (packet->cache.proof != PROOF_OF_HANDSHAKE && sheds(ctx, packet))
		return (struct decision){ policy_at(packet->policy)->protect == HG_PROTECT_ON ?
						  HG_DROP :
						  HG_PASS,
					  HG_REASON_PROTECT };
	if (unlikely(packet->headers.traits & HG_TRAIT_FRAGMENT))
		note_fragmenting(packet);
	return decision;
}
