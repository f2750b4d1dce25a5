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
#include "protect/listeners.h"
#include "protect/resolver_pools.h"
#include "protect/strays.h"
#include "protect/unseen_requests.h"

#define REFUSED_ONCE (SERVED_WHILE_BUSY + 1)

#define NTP_FLOORS 32

/* A source that is served is known for an hour. In a flood, a handshake must show that. */
HG_INLINE void note_admission(const struct packet *packet, enum charged charged)
{
	const struct hg_headers *headers = &packet->headers;

	if (has_ports(headers))
		write_note(NOTE_CHARGED, packet->flow, 0, budget_id_of(headers));
	if (charged == CHARGED_WHILE_CALM) {
		remember_served(packet->visit, SERVED_WHILE_CALM);
		if (may_be_in_a_pool(headers))
			remember_pool(headers);
	} else if (!repeats_its_ports(headers)) {
		remember_served(packet->visit, SERVED_WHILE_BUSY);
	}
}

/* An NTP client that gets no answer asks again only minutes later, so its requests are cheap. */
VERIFIED_ALONE int admits_time_request(struct xdp_md *ctx, const struct hg_headers *headers,
				       __u64 cost_ns)
{
	struct hg_protect *state = protect_state();
	const __u64 now_ns = coarse_time_ns();

	if (!state || !headers || (headers->traits & HG_TRAIT_FRAGMENT) ||
	    !hg_is_recent(state->budgets[HG_BUDGET_UDP + NTP_PORT].answered_at, now_ns) ||
	    !is_a_time_request(ctx, headers) || !ends_as_ntp_does(ctx, headers))
		return false;
	return charge_budget(state, HG_BUDGET_TIME_REQUESTS, cost_ns / NTP_FLOORS, now_ns) !=
	       REFUSED;
}

/*
 * Only the first datagram of a flow is charged. The others pass however soon or late they follow,
 * since a monitor repeats slowly and a one-way sender never retries.
 */
HG_INLINE bool is_known_by(enum sighting sighting, const struct hg_headers *headers)
{
	return sighting > (headers->protocol == IPPROTO_TCP ? SIGHTING_EARLY : SIGHTING_FIRST);
}

/* A crowd may be refused at either of its budgets, so each must learn that it retries. */
HG_INLINE void count_retry(struct hg_protect *state, __u32 service, __u64 now_ns)
{
	const __u32 shared_id = shared_budget_of(state, service, now_ns);

	if (shared_id != HG_NO_SHARED_BUDGET)
		add_to_tally(state, shared_id, HG_TALLY_RETRIED, now_ns);
	add_to_tally(state, service, HG_TALLY_RETRIED, now_ns);
}

/* The visits may have no room for such a source, and then all its packets would be retries. */
HG_INLINE bool is_first_untimely_retry(__u64 visit)
{
	const bool is_first = !is_noted(NOTE_RETRIED, visit, 0, REQUEST_LASTS);

	note(NOTE_RETRIED, visit, 0);
	return is_first;
}

/* Call this for a packet that passes because its source is known. */
VERIFIED_ALONE int note_known(const struct packet *packet, __u32 service, __u64 now_ns)
{
	struct hg_protect *state = protect_state();

	if (!state || !packet)
		return 0;

	const struct hg_headers *headers = &packet->headers;
	const enum sighting sighting = packet->cache.sighting;
	const bool is_untimely = sighting == SIGHTING_LATE ||
				 (sighting == SIGHTING_EARLY && !repeats_its_ports(headers));

	if (sighting == SIGHTING_REPEAT || sighting == SIGHTING_SEQUEL)
		earn_tokens(budget_at(state, service));
	if (packet->cache.standing <= STANDING_STRANGER &&
	    (sighting == SIGHTING_REPEAT ||
	     (is_untimely && is_first_untimely_retry(packet->visit))))
		count_retry(state, service, now_ns);
	/* An untimely repeat may be forged, so its entry must evict no real client. */
	if (sighting == SIGHTING_SERVED || is_untimely)
		remember_served(packet->visit, is_untimely ? SERVED_WHILE_BUSY : SERVED_WHILE_CALM);
	if (may_be_in_a_pool(headers) && sighting >= SIGHTING_SERVED && sighting != SIGHTING_UNSURE)
		remember_pool(headers);
	add_to_tally(state, service, HG_TALLY_PASSED, now_ns);
	return 0;
}

/*
 * A client with a short timeout, such as a health check, tries again from another port. So a
 * refused source is marked among the visits, in a line that is at hand. A flood may have filled
 * that with forged sources, so those give way in its last place.
 */
HG_INLINE bool has_tried_before(__u64 visit)
{
	struct hg_timed_set *visits = visits_of(visit);
	const __u64 mark = hg_timed_entry(visit, REFUSED_ONCE, 0);
	const __u32 now_s = flow_time_s();

#pragma nounroll
	for (__u32 i = 0; visits && i < HG_TIMED_WAYS; i++) {
		const __u32 place = opaque(visit + i) % HG_TIMED_WAYS;
		__u64 *way = &visits->ways[place];
		const __u64 held = READ_ONCE(*way);
		const __u32 kept_hours =
			place < HG_TIMED_WAYS - 1 ? SERVED_WHILE_BUSY : SERVED_WHILE_CALM;

		if (likely(!hg_timed_until_s(held)) ||
		    hg_timed_until_s(held) + kept_hours * CAME_BACK_LASTS_S < now_s) {
			WRITE_ONCE(*way, mark);
			return held == mark;
		}
	}
	return false;
}

/* Takes a SYN, a datagram or a packet of another protocol, which has no proof. */
HG_INLINE bool sheds_newcomer(struct xdp_md *ctx, struct hg_protect *state, struct packet *packet,
			      __u64 cost_ns)
{
	if (packet->cache.sighting == SIGHTING_UNASKED)
		packet->cache.sighting =
			record_sighting(packet->visit, key_of_first_packet(packet));
	if (unlikely(packet->cache.sighting == SIGHTING_UNSURE) &&
	    repeats_its_ports(&packet->headers))
		packet->cache.sighting = sight_briefly(packet->visit, packet->flow);
	in_memory(packet);

	const struct hg_headers *headers = &packet->headers;
	const enum sighting sighting = packet->cache.sighting;
	const __u32 service = budget_id_of(headers);
	const __u64 now_ns = coarse_time_ns();
	const bool is_known = is_known_by(sighting, headers) || is_returning(packet);

	if ((is_known && finds_a_service(ctx, state, packet, now_ns)) ||
	    (unlikely(service == HG_BUDGET_UDP + NTP_PORT) &&
	     admits_time_request(ctx, headers, cost_ns))) {
		note_known(packet, service, now_ns);
		return false;
	}

	const enum charged charged = may_be_in_a_pool(headers) && !is_known &&
						     admits_pool_member(ctx, headers, cost_ns) ?
					     CHARGED :
					     charge_budget(state, service, cost_ns, now_ns);

	if (charged == REFUSED)
		return !(is_known || (sighting == SIGHTING_FIRST && repeats_its_ports(headers) &&
				      has_tried_before(packet->visit))) ||
		       !gets_second_chance(state, packet, cost_ns);
	packet->cache.took_token = true;
	note_admission(packet, charged);
	add_to_tally(state, service, HG_TALLY_PASSED, now_ns);
	return false;
}

/* Takes a later fragment of no known datagram. */
HG_INLINE bool sheds_orphan(struct hg_protect *state, const struct packet *packet, __u64 cost_ns)
{
	return !charge_budget(state, HG_BUDGET_ORPHANS, cost_ns, coarse_time_ns()) &&
	       !is_fresh(value_of_unlikely_note(NOTE_FRAGMENTS,
						note_key(NOTE_FRAGMENTS, packet->flow, 0)),
			 REQUEST_LASTS);
}

/*
 * A conversation ends after two silent minutes, and a request after half a minute. But its peer was
 * served until then. This side may ask many, so those whom it asks evict no client. A DNS
 * server sends nothing after its answer, so it is not remembered.
 */
VERIFIED_ALONE int note_conversation(struct xdp_md *ctx, const struct packet *packet)
{
	const struct hg_protect *state = protect_state();

	if (!state || !packet)
		return 0;

	const struct hg_headers *headers = &packet->headers;

	if (state_of_connection(packet->flow) != HG_FLOW_TALKING)
		return !(headers->source_port == DNS_PORT && is_a_dns_answer(ctx, headers)) &&
		       remember_served(packet->visit, SERVED_WHILE_BUSY);

	const struct hg_timed_set *visits = visits_of(packet->visit);

	add_to_tally(state, budget_id_of(headers), HG_TALLY_PASSED, coarse_time_ns());
	if (visits && hg_timed_until_s(hg_timed_get(visits, packet->visit)) < flow_time_s())
		remember_served(packet->visit, SERVED_WHILE_CALM);
	return 0;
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

	if (proof == PROOF_OF_REQUEST && is_datagram(headers))
		note_conversation(ctx, packet);
	if (proof != PROOF_NONE || trust_of(packet) != HG_COVER_NONE)
		return false;

	struct hg_protect *state = protect_state();

	if (!state)
		return false;
	/* The first fragment of a tunnel's packet is judged, and remembered, by its inner header.
	 */
	if (is_orphan)
		return !policy->tunnel_count && sheds_orphan(state, packet, policy->floor_cost_ns);
	if (may_be_connected(headers))
		return !takes_awaited_response(headers, packet->flow) &&
		       sheds_stray(ctx, state, packet, policy->floor_cost_ns);
	if (is_datagram(headers) &&
	    admits_unasked_answer(ctx, state, headers, policy->floor_cost_ns))
		return false;
	return sheds_newcomer(ctx, state, packet, policy->floor_cost_ns);
}

/* Some paths reorder fragments, so those of two hosts whose first fragments pass are no orphans. */
VERIFIED_ALONE int note_fragmenting(const struct packet *packet)
{
	if (!packet)
		return 0;

	const struct hg_headers *headers = &packet->headers;

	if (packet->cache.proof > PROOF_NONE ||
	    (packet->cache.sighting >= SIGHTING_BURST && !hg_is_amplifier(headers->source_port)))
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
