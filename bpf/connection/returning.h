/* SPDX-License-Identifier: MIT */
/* `spare: [returning]`: remembers the sources that have finished a TCP or QUIC handshake. */
#pragma once

#include "abi/sources/returning.h"
#include "connection/proof.h"
#include "lib/clock.h"

/* The difference is signed, since another CPU may have written a later time. */
HG_INLINE bool is_within(const __u64 *seen_ns, __s64 span_ns)
{
	return seen_ns && (__s64)(precise_time_ns() - *seen_ns) < span_ns;
}

VERIFIED_ALONE int is_returning(const struct hg_headers *headers)
{
	void *table = table_in(&returning_table);

	if (!headers || !table)
		return false;

	union hg_address key = hg_returning_key(headers->address_kind, &headers->source);

	return is_within(bpf_map_lookup_elem(table, &key), HG_RETURNING_NS);
}

/*
 * Call this for a packet that passes and may be connected. It asks for the proof once a second.
 * Returns whether the source has had a connection within that time.
 */
VERIFIED_ALONE int note_returning(struct xdp_md *ctx, const struct hg_headers *headers,
				  struct hg_counters *counters)
{
	if (!headers || !counters)
		return false;

	void *table = table_in(&returning_table);

	if (!table)
		return false;

	union hg_address key = hg_returning_key(headers->address_kind, &headers->source);
	__u64 *seen_ns = bpf_map_lookup_elem(table, &key);

	if (is_within(seen_ns, HG_RETURNING_REFRESH_NS))
		return true;
	if (prove(ctx, headers) != PROOF_OF_HANDSHAKE)
		return false;

	__u64 now_ns = precise_time_ns();

	if (seen_ns)
		*seen_ns = now_ns;
	else if (!bpf_map_update_elem(table, &key, &now_ns, BPF_NOEXIST))
		counters->tables.optional_inserts[HG_OPTIONAL_RETURNING]++;
	return true;
}

HG_INLINE bool is_syn_or_reset(const struct hg_headers *headers)
{
	return headers->protocol == IPPROTO_TCP &&
	       ((headers->traits & HG_TRAIT_NEW) || (headers->tcp_flags & TCP_RST));
}

/* Returns whether note_passing() has anything to do for such a packet. */
HG_INLINE bool is_worth_noting(const struct hg_policy *policy, const struct hg_headers *headers)
{
	return unlikely(policy->notes) &&
	       (is_datagram(headers) || is_syn_or_reset(headers) ||
		((policy->notes & HG_NOTES_RETURNING) && may_be_connected(headers)));
}

VERIFIED_ALONE int note_passing(struct xdp_md *ctx, struct packet *packet,
				struct hg_counters *counters)
{
	if (!packet)
		return 0;

	const struct hg_headers *headers = &packet->headers;

	if (is_syn_or_reset(headers))
		return note_syn_or_reset(ctx, headers);
	if (!is_datagram(headers) || proof_of(ctx, packet) == PROOF_OF_HANDSHAKE)
		return note_returning(ctx, headers, counters);
	return packet->cache.proof == PROOF_NONE ? note_arrival(ctx, headers) : 0;
}
