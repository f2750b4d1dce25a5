/* SPDX-License-Identifier: MIT */
/* `spare: [returning]`: remembers the sources that have finished a TCP or QUIC handshake. */
#pragma once

#include "connection/proof.h"
#include "lib/clock.h"
#include "limit/seen_key.h"

HG_INLINE __u64 digest_of_source(const struct hg_headers *headers)
{
	const union hg_address source = hg_returning_key(headers->address_kind, &headers->source);

	return hg_returning_digest(&globals.seed, &source);
}

HG_INLINE struct hg_timed_set *set_of_source(__u64 digest)
{
	const __u32 index = hg_line_of(digest, hg_returning_sets(constants.sources));
	void *sets = table_in(&returning_table);

	return sets ? bpf_map_lookup_elem(sets, &index) : NULL;
}

HG_INLINE enum standing standing_of(__u64 digest)
{
	const struct hg_timed_set *set = set_of_source(digest);
	const __u64 entry = set ? hg_timed_get(set, digest) : 0;

	if (hg_timed_until_s(entry) <= flow_time_s())
		return STANDING_STRANGER;
	return entry >= hg_returning_entry(digest, coarse_time_ns()) ? STANDING_RENEWED :
								       STANDING_RETURNING;
}

VERIFIED_ALONE int look_up_standing(const struct hg_headers *headers)
{
	return headers ? standing_of(digest_of_source(headers)) : STANDING_STRANGER;
}

HG_INLINE bool is_returning(struct packet *packet)
{
	if (unlikely(packet->cache.standing == STANDING_UNASKED))
		packet->cache.standing = look_up_standing(&packet->headers);
	return packet->cache.standing > STANDING_STRANGER;
}

/* Call this for a packet that passes and may be connected. It asks for the proof once a second. */
HG_INLINE void note_returning(struct xdp_md *ctx, struct packet *packet,
			      struct hg_counters *counters)
{
	const __u64 digest = digest_of_source(&packet->headers);
	struct hg_timed_set *set = set_of_source(digest);

	if (!set)
		return;

	const __u64 before = hg_timed_get(set, digest);
	const __u64 entry = hg_returning_entry(digest, coarse_time_ns());

	if (before < entry && proof_of(ctx, packet) == PROOF_OF_HANDSHAKE &&
	    hg_timed_put(set, entry) && !before)
		counters->tables.optional_inserts[HG_OPTIONAL_RETURNING]++;
}

HG_INLINE bool is_syn_or_reset(const struct hg_headers *headers)
{
	return headers->protocol == IPPROTO_TCP &&
	       ((headers->traits & HG_TRAIT_NEW) || (headers->tcp_flags & TCP_RST));
}

/* Returns whether note_passing() has anything to do. */
HG_INLINE bool is_worth_noting(const struct packet *packet)
{
	const struct hg_headers *headers = &packet->headers;
	const __u32 notes = policy_at(packet->policy)->notes;
	const bool may_renew =
		(notes & HG_NOTES_RETURNING) && packet->cache.standing != STANDING_RENEWED;

	if (!notes)
		return false;
	if (is_syn_or_reset(headers))
		return true;
	if (is_datagram(headers))
		return may_renew || packet->cache.proof != PROOF_OF_HANDSHAKE;
	return may_renew && may_be_connected(headers);
}

VERIFIED_ALONE int note_passing(struct xdp_md *ctx, struct packet *packet,
				struct hg_counters *counters)
{
	if (!packet || !counters)
		return 0;

	const struct hg_headers *headers = &packet->headers;

	if (is_syn_or_reset(headers))
		note_syn_or_reset(ctx, headers);
	else if (!is_datagram(headers) || proof_of(ctx, packet) == PROOF_OF_HANDSHAKE)
		note_returning(ctx, packet, counters);
	else if (packet->cache.proof == PROOF_NONE)
		note_arrival(ctx, headers);
	return 0;
}
