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
HG_INLINE enum hg_reason parse_packet(struct xdp_md *ctx, struct packet *packet, int parsed)
{
	if (parsed == UNPARSED)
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

HG_INLINE bool has_lists_or_bans(const struct hg_policy *policy)
{
	return policy->has_lists | (globals.lookups & BAN_LOOKUPS);
}

/* Returns HG_REASON_ALLOW, HG_REASON_DENY or HG_REASON_BAN, or else HG_REASON_UNMATCHED. */
VERIFIED_ALONE int look_up_source(const union hg_address *source, __u32 address_kind, __u32 policy)
{
	enum hg_reason reason = HG_REASON_UNMATCHED;

	if (!source)
		return reason;
	if (policy_at(policy)->has_lists)
		reason = consult_lists(source, address_kind, policy);
	if (reason == HG_REASON_UNMATCHED && (globals.lookups & BAN_LOOKUPS) &&
	    is_banned(source, address_kind))
		reason = HG_REASON_BAN;
	if (reason != HG_REASON_UNMATCHED && has_passed(policy_at(policy)->reverts_ns))
		return HG_REASON_UNMATCHED;
	return reason;
}

/* @reason is the parser's. Returns HG_REASON_UNMATCHED if the rules are to decide. */
HG_INLINE enum hg_reason prefilter(const struct hg_policy *policy, const struct packet *packet,
				   enum hg_reason reason)
{
	const struct hg_headers *headers = &packet->headers;

	if (is_paused())
		return HG_REASON_PAUSED;
	if (reason != HG_REASON_UNMATCHED)
		return reason;
	if (unlikely(headers->essential) && essential_admit(headers->essential))
		return HG_REASON_ESSENTIAL;
	if (constants.first_seen_entries && is_from_a_redis_port(headers) && is_from_redis(headers))
		return HG_REASON_ALLOW;
	if (!has_lists_or_bans(policy))
		return HG_REASON_UNMATCHED;
	return look_up_source(&headers->source, headers->address_kind, packet->policy);
}
