/* SPDX-License-Identifier: MIT */
/*
 * Runs the verdicts that do more than pass or drop. validate_action() comes first, and may turn the
 * verdict into a drop. carry_out() comes last, since it changes the frame that others read.
 *
 * Neither switch has a default, so the compiler names a new verdict that one of them lacks.
 */
#pragma once

#include "action/redirect.h"
#include "action/reject.h"
#include "action/respond.h"
#include "action/syncookie.h"

/* @position is that of the rule. */
HG_INLINE enum hg_action_result try_action(struct xdp_md *ctx, struct packet *packet,
					   enum hg_verdict verdict, __u32 position)
{
	const struct hg_headers *headers = &packet->headers;

	switch (verdict) {
	case HG_REJECT:
		return reject_validate(ctx, headers);
	case HG_REDIRECT:
		return redirect_validate(ctx, headers, hg_target_slot(packet->policy, position));
	case HG_RESPOND:
		return respond_validate(ctx, headers, rule_at(policy_at(packet->policy), position));
	case HG_SYNCOOKIE:
		return syncookie_validate(ctx, packet);
	case HG_PASS:
	case HG_DROP:
	case HG_VERDICT_COUNT:
		break;
	}
	return HG_ACTION_UNANSWERABLE;
}

/* Returns the action's verdict, or the one to fall back on if it cannot be carried out. */
VERIFIED_ALONE int validate_action(struct xdp_md *ctx, struct packet *packet, __u32 verdict,
				   __u32 position, struct hg_counters *counters)
{
	if (!packet || !counters)
		return HG_DROP;

	const enum hg_action_result result = try_action(ctx, packet, verdict, position);

	if (verdict == HG_RESPOND && result == HG_ACTION_DONE && !constants.replay)
		return HG_RESPOND; /* count_responded() counts it. */
	counters->actions[bounded(verdict, HG_VERDICT_COUNT)]
			 [bounded(result, HG_ACTION_RESULT_COUNT)]++;
	if (result == HG_ACTION_QUEUED)
		return HG_PASS;
	return result == HG_ACTION_DONE ? (int)verdict : HG_DROP;
}

/* Returns the XDP action. A replay needs only the verdict, and may have only part of the frame. */
HG_INLINE int carry_out(struct xdp_md *ctx, const struct packet *packet, enum hg_verdict verdict,
			__u32 position)
{
	if (constants.replay || likely(verdict == HG_DROP))
		return XDP_DROP;
	/* Answers resize the frame, which a member must not even have a call for. */
	switch (verdict) {
	case HG_PASS:
		return XDP_PASS;
	case HG_REJECT:
		return IS_MEMBER ? XDP_DROP : reject(ctx, &packet->headers);
	case HG_REDIRECT:
		return redirect(ctx, hg_target_slot(packet->policy, position));
	case HG_RESPOND:
		return respond(ctx, &packet->headers);
	case HG_SYNCOOKIE:
		return IS_MEMBER ? XDP_DROP : send_cookie(ctx, &packet->headers);
	case HG_DROP:
	case HG_VERDICT_COUNT:
		break;
	}
	return XDP_DROP;
}
