/* SPDX-License-Identifier: MIT */
/*
 * Finds out in one call what most packets show of their sender. The tables are too large for the
 * CPU's cache, and a forged packet misses in each of them. So their lines are fetched together,
 * and the packet waits for memory only once. What a glance cannot tell is left unasked.
 */
#pragma once

#include "connection/returning.h"
#include "connection/seen.h"
#include "limit/cache.h"
#include "match/classify.h"
#include "protect/resolver_pools.h"

/* After a stranger's packet, a CPU expects that the next few may be strangers' too. */
#define WARY_PACKETS 4

/* Each CPU looks up this many strays among the sockets in a tick, whatever they look like. */
#define UNQUESTIONED_STRAYS_PER_TICK 16

#define COOKIE_LASTS_S 120

#define FETCHED_BUCKETS 2

/* BPF has no prefetch. Nothing waits for this load, so its cache miss overlaps with the next. */
HG_INLINE void fetch(const void *line)
{
	if (line)
		READ_ONCE(*(const __u32 *)line);
}

/* Returns the hash of the packet's source under the first of @rules, or 0 if that needs no line. */
HG_INLINE __u64 hash_of_bucket(const struct packet *packet, __u64 rules)
{
	if (!rules)
		return 0;

	const struct hg_rule *rule = rule_at(policy_at(packet->policy), first_rule(rules));

	if (is_shared(rule) || (rule->flags & HG_RULE_BATCHED))
		return 0;

	const struct hg_headers *headers = &packet->headers;
	union hg_address source = source_under(rule, headers);

	source.halves[1] ^= joined_under(rule, headers);
	return hg_source_hash(&globals.seed, rule->tiers->bucket_id,
			      hg_bucket_family(rule, headers->family), &source);
}

/* Returns whether @rules or `protect` are likely to ask if the packet's source is returning. */
HG_INLINE bool asks_standing(const struct packet *packet, __u64 rules)
{
	const struct hg_policy *policy = policy_at(packet->policy);
	const struct hg_headers *headers = &packet->headers;

	if (packet->cache.proof == PROOF_OF_HANDSHAKE)
		return policy->notes & HG_NOTES_RETURNING;
	return (policy->protect | (rules & policy->rules_sparing_returning)) &&
	       !may_be_connected(headers) && !(headers->traits & HG_TRAIT_LATER_FRAGMENT);
}

/* All keys are worked out first, since the CPU looks only a few hundred instructions ahead. */
HG_INLINE void fetch_lines(const struct packet *packet, __u64 rules)
{
	const struct hg_policy *policy = policy_at(packet->policy);
	const struct hg_headers *headers = &packet->headers;
	const bool is_segment = may_be_connected(headers);
	const bool is_orphan = headers->traits & HG_TRAIT_LATER_FRAGMENT;
	const bool is_asked = asks_standing(packet, rules);
	__u64 buckets[FETCHED_BUCKETS];

#pragma unroll
	for (int i = 0; i < FETCHED_BUCKETS; i++, rules &= rules - 1)
		buckets[i] = hash_of_bucket(packet, rules);
	in_memory(buckets);
	if (packet->counts_as_seen || (policy->protect && !is_segment && !is_orphan) ||
	    (headers->protocol == IPPROTO_TCP && (headers->traits & HG_TRAIT_NEW))) {
		fetch(ring_of(key_of_first_packet(packet)));
		fetch(visits_of(packet->visit));
	}
	if (may_be_in_a_pool(headers) && policy->protect)
		fetch(visits_of(key_of_pool(headers)));
	if (is_asked)
		fetch(set_of_source(packet->source_digest));
#pragma unroll
	for (int i = 0; i < FETCHED_BUCKETS; i++)
		if (buckets[i])
			fetch(set_of(buckets[i]));
}

HG_INLINE bool may_answer_a_challenge(struct xdp_md *ctx, const struct packet *packet)
{
	const struct tcphdr *tcp = header_at(ctx, packet->headers.transport_offset, sizeof(*tcp));

	return !tcp ||
	       value_of_unlikely_note(NOTE_CHALLENGE, note_key(NOTE_CHALLENGE, packet->flow,
							       bpf_ntohl(tcp->ack_seq))) >= 0;
}

/* Returns whether no packet of this flow has come in the last seconds, not even a SYN. */
HG_INLINE bool is_first_of_flow(const struct packet *packet)
{
	return packet->cache.sighting == SIGHTING_FIRST || is_surely_unsighted(packet->flow);
}

/* A SYN that got a cookie from XDP has left no note, but it has been sighted. */
HG_INLINE bool may_follow_a_syn(const struct packet *packet)
{
	const __u32 cookie_s = READ_ONCE(replies.last_cookie_s);
	const __u64 syn_key = note_key(NOTE_UNANSWERED, packet->flow, 0);

	return (may_be_noted(NOTE_UNANSWERED, syn_key) && has_syn_passed(syn_key)) ||
	       (cookie_s && flow_time_s() - cookie_s < COOKIE_LASTS_S && !is_first_of_flow(packet));
}

/*
 * Returns whether it is in vain to ask the kernel about a segment of no known connection. A bare
 * ACK or a reset either follows a SYN, or answers what the egress program has recorded.
 */
HG_INLINE bool is_plainly_stray(struct cpu_state *cpu)
{
	const struct hg_headers *headers = &cpu->packet.headers;

	return !constants.replay && !payload_bytes(headers) && !(headers->tcp_flags & TCP_FIN) &&
	       !may_follow_a_syn(&cpu->packet) && ++cpu->strays > UNQUESTIONED_STRAYS_PER_TICK;
}

/* A client can repeat a connection ID only in a long header, and not in its first Initial. */
HG_INLINE bool repeats_no_quic_id(struct xdp_md *ctx, const struct packet *packet)
{
	const struct hg_headers *headers = &packet->headers;

	if (headers->traits & HG_TRAIT_NEW)
		return is_first_of_flow(packet);

	const struct quic_header *quic = header_at(ctx, payload_offset(headers), sizeof(*quic));

	return quic ? !is_long_header(quic) : payload_bytes(headers) < sizeof(*quic);
}

/* Agrees with prove(), but changes no table, and returns PROOF_UNASKED where that would. */
HG_INLINE enum proof glance_at_flow(struct xdp_md *ctx, struct cpu_state *cpu)
{
	const struct packet *packet = &cpu->packet;
	const bool is_segment = may_be_connected(&packet->headers);

	if (!is_segment && !is_datagram(&packet->headers))
		return PROOF_NONE;

	/* Among real packets, the tags would only be one more line to read. */
	const int state = cpu->wariness && !may_be_a_connection(packet->flow) ?
				  NO_CONNECTION :
				  state_of_connection(packet->flow);

	if (state == HG_FLOW_OPEN || (state == HG_FLOW_LINGERING && !is_segment))
		return PROOF_OF_HANDSHAKE;
	if (state != NO_CONNECTION)
		return PROOF_UNASKED;
	if (is_segment ? may_answer_a_challenge(ctx, packet) : may_be_requested(packet->flow))
		return PROOF_UNASKED;
	return (is_segment ? is_plainly_stray(cpu) : repeats_no_quic_id(ctx, packet)) ?
		       PROOF_NONE :
		       PROOF_UNASKED;
}

/* Works out from the packet's cache which kinds of `spare` surely apply, and which surely not. */
HG_INLINE void settle_spares(struct packet *packet)
{
	const struct packet_cache *known = &packet->cache;
	__u32 spared_by = 0, not_spared_by = 0;

	if (known->proof > PROOF_NONE)
		spared_by |= HG_RULE_SPARE_ESTABLISHED;
	else if (known->proof == PROOF_NONE)
		not_spared_by |= HG_RULE_SPARE_ESTABLISHED;
	if (known->standing > STANDING_STRANGER)
		spared_by |= HG_RULE_SPARE_RETURNING;
	else if (known->standing == STANDING_STRANGER)
		not_spared_by |= HG_RULE_SPARE_RETURNING;
	if (unlikely(!sees_all_replies()))
		not_spared_by = 0;
	if (is_seen(known->sighting))
		spared_by |= HG_RULE_SPARE_SEEN;
	else
		not_spared_by |= HG_RULE_SPARE_SEEN;
	if (known->trust == HG_COVER_NONE)
		not_spared_by |= HG_RULE_SPARE_TRUSTED;
	packet->spared_by = spared_by;
	packet->not_spared_by = not_spared_by;
}

/* Fills in the packet's keys and its cache. @rules are those that are still to charge it. */
VERIFIED_ALONE int survey(struct xdp_md *ctx, struct cpu_state *cpu, __u64 rules)
{
	if (!cpu)
		return 0;

	struct packet *packet = &cpu->packet;
	const struct hg_headers *headers = &packet->headers;
	struct packet_cache *known = &packet->cache;

	packet->is_surveyed = true;
	packet->flow = key_of_incoming(headers);
	packet->source_digest = digest_of_source(headers);
	if (packet->counts_as_seen || !may_be_connected(headers))
		packet->visit = key_of_visit(headers);
	in_memory(packet);
	if (cpu->wariness)
		fetch_lines(packet, rules);
	if (packet->counts_as_seen)
		known->sighting = record_sighting(packet->visit, key_of_first_packet(packet));
	in_memory(packet);
	if (policy_at(packet->policy)->notes) {
		known->proof = glance_at_flow(ctx, cpu);
		in_memory(packet);
		if (asks_standing(packet, rules))
			known->standing = standing_of(packet->source_digest);
		in_memory(packet);
	}
	if (known->proof != PROOF_OF_HANDSHAKE && known->sighting != SIGHTING_FAMILIAR)
		cpu->wariness = WARY_PACKETS;
	else if (cpu->wariness)
		cpu->wariness--;
	settle_spares(packet);
	return 0;
}
