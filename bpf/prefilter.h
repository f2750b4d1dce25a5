/* SPDX-License-Identifier: MIT */
/* What decides a packet before any rule: a pause, its form, essential traffic, lists and bans. */
#pragma once

#include "lib/deadline.h"
#include "lib/pace.h"
#include "lib/scratch.h"
#include "match/ban_trust.h"
#include "match/classify.h"
#include "match/redis_peers.h"
#include "unwrap.h"

/* Returns HG_REASON_UNMATCHED for a sound IP packet. */
HG_INLINE enum hg_reason parse_packet(struct xdp_md *ctx, struct packet *packet)
{
	const bool is_plain = hg_parse_plain(frame_of(ctx), &packet->headers);
	int parsed;

	in_memory(packet);
	if (unlikely(may_be_wrapped(policy_at(packet->policy))))
		parsed = unwrap(ctx, packet, is_plain);
	else if (likely(is_plain))
		return HG_REASON_UNMATCHED;
	else
		parsed = parse(ctx, &packet->headers, TYPE_ETHERNET, 0, 0);
	switch ((enum hg_parsed)parsed) {
	case HG_PARSED_IP:
		return HG_REASON_UNMATCHED;
	case HG_PARSED_NOT_IP:
		return HG_REASON_NOT_IP;
	case HG_PARSED_MALFORMED:
		break;
	}
	return HG_REASON_MALFORMED;
}

/* XDP ends a timed pause itself, since the daemon may be dead. A newer pause wins the race. */
HG_INLINE bool is_paused(void)
{
	__u64 until_ns = READ_ONCE(globals.paused_until_ns);

	if (likely(!until_ns))
		return false;
	if (until_ns > precise_time_ns())
		return true;
	__sync_val_compare_and_swap(&globals.paused_until_ns, until_ns, 0);
	return false;
}

HG_INLINE bool essential_admit(enum hg_essential kind)
{
	__u64 now_ns = precise_time_ns();
	__u64 *full_ns = &budgets.essential_full_ns[bounded(kind, HG_ESSENTIAL_KINDS)];

	if (!pace_has_room(full_ns, now_ns, HG_ESSENTIAL_PER_S))
		return false;
	pace_spend(full_ns, now_ns, HG_ESSENTIAL_PER_S);
	return true;
}

/* Returns HG_REASON_ALLOW, HG_REASON_DENY or HG_REASON_UNMATCHED. */
VERIFIED_ALONE int look_up_lists(const struct packet *packet)
{
	if (!packet)
		return HG_REASON_UNMATCHED;
	return consult_lists(&packet->headers.source, packet->headers.address_kind, packet->policy);
}

VERIFIED_ALONE int look_up_bans(const struct hg_headers *headers)
{
	return headers && is_banned(&headers->source, headers->address_kind);
}

/* Returns HG_REASON_ALLOW, HG_REASON_DENY or HG_REASON_BAN, or else HG_REASON_UNMATCHED. */
HG_INLINE enum hg_reason screen_source(struct packet *packet)
{
	if (policy_at(packet->policy)->has_lists && may_be_listed(packet, HG_TABLE_LISTS)) {
		const enum hg_reason reason = look_up_lists(packet);

		if (reason != HG_REASON_UNMATCHED)
			return reason;
	}
	if (likely(!globals.lookups)) {
		packet->cache.trust = HG_COVER_NONE;
		return HG_REASON_UNMATCHED;
	}
	if ((globals.lookups & BAN_LOOKUPS) && may_be_marked(packet, HG_BANNED) &&
	    look_up_bans(&packet->headers))
		return HG_REASON_BAN;
	if (!(globals.lookups & TRUST_LOOKUPS) || !may_be_marked(packet, HG_TRUSTED))
		packet->cache.trust = HG_COVER_NONE;
	return HG_REASON_UNMATCHED;
}

/* Parses the frame. Returns HG_REASON_UNMATCHED if the rules are to decide. */
HG_INLINE enum hg_reason prefilter(struct xdp_md *ctx, struct packet *packet)
{
	const struct hg_headers *headers = &packet->headers;
	const enum hg_reason reason = parse_packet(ctx, packet);

	if (unlikely(is_paused()))
		return HG_REASON_PAUSED;
	if (unlikely(reason != HG_REASON_UNMATCHED))
		return reason;
	if (unlikely(headers->essential) && essential_admit(headers->essential))
		return HG_REASON_ESSENTIAL;
	if (constants.first_seen_entries && unlikely(is_from_a_redis_port(headers)) &&
	    is_from_redis(headers))
		return HG_REASON_ALLOW;

	const enum hg_reason screened = screen_source(packet);

	if (likely(screened == HG_REASON_UNMATCHED) ||
	    has_passed(policy_at(packet->policy)->reverts_ns))
		return HG_REASON_UNMATCHED;
	return screened;
}
