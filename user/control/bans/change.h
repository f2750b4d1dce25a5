/* SPDX-License-Identifier: MIT */
/* The types that describe a ban or trust entry, a change of such entries, and its outcome. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "config/prefix/prefixes.h"
#include "control/bans/fleet_entry.h"
#include "layout.h"

#define BAN_REASON_SIZE 256
#define BAN_OWNER_SIZE 65
#define GATEWAY_OWNER "gateway" /* of what `api.gateway_group` bans or trusts */
#define BANS_AT_ONCE 1024 /* the most prefixes that can be changed without holding up the loop */

enum ban_trust_kind {
	KIND_BAN = HG_BANNED,
	KIND_TRUST = HG_TRUSTED,
};

/* A prefix can have an entry from each origin. It is banned or trusted until the last one ends. */
enum origin {
	ORIGIN_LOCAL,
	ORIGIN_FLEET,
	ORIGIN_AUTO, /* made by the XDP program, for a rule's `ban` */
};

extern const char *const ban_trust_kind_names[], *const origin_names[];

struct ban_trust_entry {
	struct prefix prefix;
	enum origin origin;
	uint64_t left_ns;	 /* or FOREVER_NS */
	bool blocks_rule;	 /* It drops only what @rule matches. */
	bool suspended;		 /* It does not apply, since it covers this host or its router. */
	char rule[HG_NAME_SIZE]; /* of an automatic ban; empty if the rule is gone */
	char reason[BAN_REASON_SIZE]; /* printable */
	char owner[BAN_OWNER_SIZE];   /* empty if it has none */
};

/* One `ban`, `unban`, `trust` or `untrust`. */
struct ban_trust_change {
	enum ban_trust_kind kind;
	enum origin origin;	  /* local or fleet */
	struct prefixes prefixes; /* after prefixes_sort() */
	uint64_t for_ns;	  /* a duration, FOREVER_NS, or 0 to lift the entries */
	const char *reason;	  /* of a ban, or NULL */
	const char *owner;	  /* of a ban; see ban_trust_change_owner() */
	/*
	 * The last half of the IPv6 address that the owner named, if it named just one; or 0. The
	 * ban is on its /64, and lasts until the owner has lifted the ban of each such address.
	 */
	uint64_t host;
	bool lifts_all;	      /* of the owner's bans; @prefixes is then filled in later */
	bool by_gateway;      /* it leaves firm trust alone, and gives none */
	bool lifts_automatic; /* a lift also ends the automatic bans on these prefixes */
	bool force;	      /* the ban is made even if it could cut this host off */
	const char *caller;   /* for the log */
};

struct ban_trust_outcome {
	size_t changed; /* entries that are new, gone, or end at another time */
	size_t renewed; /* those of them that were in force, and still are */
	size_t kept;	/* entries that already lasted longer than was asked */
	struct prefix first_kept;
	uint64_t kept_left_ns; /* the time that the entry on @first_kept has left */
};

/* Counts an entry on @prefix that keeps its @left_ns. */
void ban_trust_outcome_keep(struct ban_trust_outcome *outcome, const struct prefix *prefix,
			    uint64_t left_ns);

/* Receives the result of a queued change. @change and @outcome are freed when it returns. */
typedef void ban_trust_handler(void *argument, const struct ban_trust_change *change,
			       const struct ban_trust_outcome *outcome, int rc,
			       const struct error *err);

/*
 * Returns whose ban @change extends or lifts: an owner's name, "" for the ban without an owner, or
 * NULL for every owner's. Only a lift that names no owner gives NULL.
 */
const char *ban_trust_change_owner(const struct ban_trust_change *change);

/* Writes the log line that says who changed what. */
void ban_trust_change_log(const struct ban_trust_change *change);

/* Returns -EINVAL unless @owner is 1 to 64 printable ASCII characters, with no space. */
int ban_owner_check(const char *owner, struct error *err);

bool ban_owner_is_a_rule(const char *owner);
