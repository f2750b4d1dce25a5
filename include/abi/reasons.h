/* SPDX-License-Identifier: MIT */
/* Why a packet got its verdict, where no rule decided: the enum, the CLI's words, metric labels. */
#pragma once

#define HG_REASONS(X)               \
	X(NOT_IP, "not-ip")         \
	X(MALFORMED, "malformed")   \
	X(ESSENTIAL, "essential")   \
	X(ALLOW, "allow")           \
	X(DENY, "deny")             \
	X(BAN, "ban")               \
	X(PAUSED, "paused")         \
	X(ADMITTED, "admitted")     \
	X(UNMATCHED, "unmatched")   \
	X(TABLE_FULL, "table-full") \
	X(PROTECT, "(protect)")

/* Those after HG_DROP are the actions, which send the packet or an answer somewhere. */
#define HG_VERDICTS(X)          \
	X(PASS, "pass")         \
	X(DROP, "drop")         \
	X(REJECT, "reject")     \
	X(REDIRECT, "redirect") \
	X(RESPOND, "respond")   \
	X(SYNCOOKIE, "syncookie")

#define HG_REASON_ENUM(name, word) HG_REASON_##name,
#define HG_NAME_OF(name, word) word,
#define HG_VERDICT_ENUM(name, word) HG_##name,

/* Reasons from HG_REASON_RULE up are rules: HG_REASON_RULE + the rule's position in the file. */
enum hg_reason {
	HG_REASONS(HG_REASON_ENUM) HG_REASON_RULE
};

enum hg_verdict {
	HG_VERDICTS(HG_VERDICT_ENUM) HG_VERDICT_COUNT
};

static inline enum hg_verdict hg_verdict_for(enum hg_reason reason)
{
	return reason == HG_REASON_MALFORMED || reason == HG_REASON_DENY ||
			       reason == HG_REASON_BAN || reason == HG_REASON_PROTECT ?
		       HG_DROP :
		       HG_PASS;
}
