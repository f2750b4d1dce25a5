/* SPDX-License-Identifier: MIT */
/*
 * A source's tokens can be spent without any use to it: by SYNs that are forged from its address,
 * or by its own that were shed in a flood. A real client then retransmits, which a forger does not.
 * So a retransmission may borrow tokens, which the source's first attempts then repay.
 */
#pragma once

#include "connection/seen.h"
#include "limit/bucket.h"

/* A CPU records at most 100,000 refused attempts a second, so a large flood stays cheap. */
#define REFUSED_ATTEMPT_NS 10000

/* Until then, a first attempt that was shed may still be retransmitted. */
__u32 shedding_until_s SEC(".data.clock") = 0;

/* Every stack's SYN has options. */
HG_INLINE bool is_connection_attempt(const struct hg_headers *headers)
{
	return (headers->traits & HG_TRAIT_NEW) &&
	       (headers->protocol == IPPROTO_TCP ? headers->tcp_header_words > 5 :
						   headers->protocol == IPPROTO_UDP);
}

HG_INLINE bool lends(const struct packet *packet, __u32 position)
{
	return position < HG_MAX_RULES &&
	       (policy_at(packet->policy)->lending_rules >> opaque(position) & 1);
}

/* Call this for a packet that does not pass. */
HG_INLINE void note_shedding(const struct packet *packet, enum hg_reason reason)
{
	if (packet->cache.sighting != SIGHTING_FIRST)
		return;

	const __u32 until_s = flow_time_s() + SEEN_LASTS_S + 1;

	if (unlikely(shedding_until_s != until_s) && is_connection_attempt(&packet->headers) &&
	    !lends(packet, reason - HG_REASON_RULE))
		shedding_until_s = until_s;
}

HG_INLINE __u32 most_attempts_per_tick(void)
{
	return constants.tick_ns / REFUSED_ATTEMPT_NS;
}

/* Call this when a tick begins. After a tick with far too many attempts, none is recorded. */
HG_INLINE void renew_attempts(struct cpu_state *cpu, __u64 ticks)
{
	const __u32 most = most_attempts_per_tick();

	cpu->refused_attempts = ticks == 1 && cpu->refused_attempts >= 2 * most ? most : 0;
}

/* Takes a packet that the rule at @position has refused. */
HG_INLINE bool may_borrow(struct cpu_state *cpu, __u32 position)
{
	return is_connection_attempt(&cpu->packet.headers) && lends(&cpu->packet, position) &&
	       (constants.replay || unlikely(cpu->refused_attempts++ < most_attempts_per_tick())) &&
	       !cpu->packet.follows_first;
}

/* The start of a TCP header, or a UDP header with the start of a QUIC Initial. */
struct attempt_start {
	__u32 ports;
	__u32 sequence_or_checksum;
	__u32 unused[2];
	__u32 checksum_or_connection_id;
};

/*
 * Records a refused attempt. If it is a retransmission that has not borrowed from the rule at
 * @position yet, returns the key under which its loan is to be recorded, and otherwise 0. A
 * forger's random ports soon repeat, so the sequence number or connection ID must repeat too. The
 * checksum tells an attempt's packets apart.
 */
VERIFIED_ALONE __u64 find_retransmission(struct xdp_md *ctx, const struct hg_headers *headers,
					 __u32 position)
{
	struct attempt_start start;

	if (!headers || bpf_xdp_load_bytes(ctx, headers->transport_offset, &start, sizeof(start)))
		return 0;

	const __u64 flow = key_of_incoming(headers), now_ns = coarse_time_ns();
	const __u64 attempt =
		note_key(0, flow,
			 headers->protocol == IPPROTO_TCP ? start.sequence_or_checksum :
							    start.checksum_or_connection_id);

	if (sight_now(attempt) != SIGHTING_REPEAT &&
	    (shedding_until_s <= flow_time_s() || find_like(flow, now_ns) != SIGHTING_REPEAT))
		return 0;

	const __u64 loan = note_key(position, attempt,
				    start.sequence_or_checksum ^ start.checksum_or_connection_id);

	return find_like(loan, now_ns) == SIGHTING_FIRST ? loan : 0;
}

/* Charges the current rule again if the packet is a retransmission. Returns an enum outcome. */
VERIFIED_ALONE int lend(struct xdp_md *ctx, struct cpu_state *cpu, struct hg_counters *counters)
{
	if (!cpu || !counters)
		return LIMITED;

	const __u64 loan = find_retransmission(ctx, &cpu->packet.headers, cpu->args.position);

	if (!loan)
		return LIMITED;

	struct charge_args *args = &cpu->args;
	const struct hg_rule *rule = current_rule(args);

	set_cost(args, rule, tier_at(rule, args->tier));
	args->may_ban = false;
	args->overdraft =
		shedding_until_s > flow_time_s() ? OVERDRAFT_OF_CROWD : OVERDRAFT_OF_RETRY;
	if (follow_bucket(args, counters, TRY_LRU, 0) == LIMITED)
		return LIMITED;
	sight_now(loan);
	return ADMITTED;
}
