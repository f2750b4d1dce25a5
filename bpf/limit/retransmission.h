/* SPDX-License-Identifier: MIT */
/*
 * A source's tokens can be spent without any use to it: by SYNs that are forged from its address,
 * or by its own that were shed in a flood. A real client then retransmits, which a forger does not.
 * So a retransmission may borrow tokens, which the source's first attempts then repay.
 */
#pragma once

#include "connection/seen.h"
#include "limit/bucket.h"

/*
 * The CPUs together record at most 200,000 refused attempts a second, in equal shares. So a large
 * flood from one source stays cheap, and cannot fill the rings.
 */
#define ATTEMPT_PERIOD_SHIFT 26
#define MOST_ATTEMPTS_PER_PERIOD ((1U << ATTEMPT_PERIOD_SHIFT) / 5000)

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

/* Call this when a tick begins. After a period with far too many attempts, none is recorded. */
HG_INLINE void renew_attempts(struct cpu_state *cpu)
{
	const __u32 period = coarse_time_ns() >> ATTEMPT_PERIOD_SHIFT;

	if (cpu->attempt_period == period)
		return;

	const bool is_flooded = cpu->attempt_period + 1 == period &&
				cpu->attempt_load >= 2 * MOST_ATTEMPTS_PER_PERIOD;

	cpu->attempt_load = is_flooded ? MOST_ATTEMPTS_PER_PERIOD : 0;
	cpu->attempt_period = period;
}

/* Takes a packet that the rule at @position has refused. */
HG_INLINE bool may_borrow(struct cpu_state *cpu, __u32 position)
{
	if (!is_connection_attempt(&cpu->packet.headers) || !lends(&cpu->packet, position))
		return false;
	cpu->attempt_load += constants.online_cpus;
	return unlikely(cpu->attempt_load <= MOST_ATTEMPTS_PER_PERIOD) &&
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
 * Records a refused attempt, and sets the overdraft that it may have. Returns the key under which
 * its loan from the current rule is to be recorded, or 0 if it gets none or has had it.
 *
 * A forger's random ports soon repeat, so the sequence number or connection ID must repeat too. But
 * an attempt that was shed has left only its ports. The checksum tells an attempt's packets apart.
 */
VERIFIED_ALONE __u64 find_retransmission(struct xdp_md *ctx, struct cpu_state *cpu)
{
	struct attempt_start start;

	if (!cpu ||
	    bpf_xdp_load_bytes(ctx, cpu->packet.headers.transport_offset, &start, sizeof(start)))
		return 0;

	const struct hg_headers *headers = &cpu->packet.headers;
	const __u64 flow = key_of_incoming(headers), now_ns = coarse_time_ns();
	const __u64 attempt =
		note_key(0, flow,
			 headers->protocol == IPPROTO_TCP ? start.sequence_or_checksum :
							    start.checksum_or_connection_id);
	const bool is_retry = sight_now(attempt) == SIGHTING_REPEAT;
	const bool is_shedding = shedding_until_s > flow_time_s();

	if (!is_retry && !(is_shedding && find_like(flow, now_ns) == SIGHTING_REPEAT))
		return 0;
	cpu->args.overdraft = is_retry * OVERDRAFT_OF_RETRY | is_shedding * OVERDRAFT_OF_CROWD;

	const __u64 loan = note_key(cpu->args.position, attempt,
				    start.sequence_or_checksum ^ start.checksum_or_connection_id);

	return find_like(loan, now_ns) == SIGHTING_FIRST ? loan : 0;
}

/* Charges the current rule again if the packet is a retransmission. Returns an enum outcome. */
VERIFIED_ALONE int lend(struct xdp_md *ctx, struct cpu_state *cpu, struct hg_counters *counters)
{
	if (!cpu || !counters)
		return LIMITED;

	const __u64 loan = find_retransmission(ctx, cpu);

	if (!loan)
		return LIMITED;

	struct charge_args *args = &cpu->args;
	const struct hg_rule *rule = current_rule(args);

	set_cost(args, rule, tier_at(rule, args->tier));
	args->may_ban = false;
	if (follow_bucket(args, counters, TRY_LRU, 0) == LIMITED)
		return LIMITED;
	sight_now(loan);
	return ADMITTED;
}
