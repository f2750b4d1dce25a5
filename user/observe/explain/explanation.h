/* SPDX-License-Identifier: MIT */
/*
 * The result of `headgate explain` and GET /v1/explain, as plain data. An explanation owns all that
 * it points to.
 */
#pragma once

#include "control/status/status.h"

/* The entry of an address list that holds the address. */
struct explained_entry {
	char *entry; /* a prefix or a range; or "trusted", for an override with `from: trusted` */
	bool set;    /* It came from `headgate set`. */
	char *file;  /* NULL unless it came from a file */
	char *value; /* such as "country AQ", which a MaxMind DB has instead of a line; or NULL */
	uint64_t line;
};

struct time_left {
	struct optional_integer seconds; /* unset if there is no end */
};

struct explained_ban_trust {
	char *prefix, *origin;
	struct time_left left;
	char *reason; /* NULL for trust */
	char *owner;  /* or NULL */
	char *rule;   /* NULL unless a rule made the ban */
};

/* The fleet's side of a limit with `scope: fleet`. */
struct explained_fleet {
	struct sync_health sync;       /* of the shard that the source belongs to */
	struct optional_integer shard; /* set only with a Redis cluster */
	char *on_outage;
	/* These two are set if Redis answered. A negative count of tokens is a debt. */
	struct optional_integer tokens, hosts_refusing;
};

/* The limit that applies to the address under one rule, and what is left of it. */
struct explained_limit {
	struct explained_entry *override; /* NULL for the rule's own limit */
	char *source;			  /* the prefix that shares the bucket, or "all" */
	char *with; /* the values of `per.with` that chose the bucket, such as "port 53"; or NULL */
	char *needs; /* the fields that must be given to choose one; or NULL. Then no tokens are
			known. */
	char *algorithm, *rate;
	uint64_t burst;
	char *unit; /* of @burst and @tokens: "packets" or "bytes" */
	/* In a fleet, these describe the lower of the host's bucket and the shared one. */
	uint64_t tokens;
	double next_token_seconds, full_seconds;
	bool exhausted;
	struct explained_fleet *fleet; /* NULL unless the fleet shares the limit */
};

/* A protocol and port to which the address has come back. */
struct explained_visit {
	char *service; /* such as "udp/53" */
	struct time_left left;
};

/* What `protect` is refusing of the address right now, or would be but for `observe`. */
struct explained_shedding {
	char *service; /* such as "udp/53" */
	char *why;     /* the end of a sentence */
};

struct explained_rule {
	char *name;
	char *match;		      /* a summary of all but `from`; it may be "" */
	bool applies;		      /* Neither `from` nor `not` rules the address out. */
	struct explained_entry *from; /* or NULL */
	bool spared;		      /* The rule skips every packet of this address. */
	bool spared_as_returning, spared_as_seen;
	bool unreached; /* An earlier rule passes all that it matches. This is not in the JSON. */
	bool names_other_ports, names_the_port; /* set if the caller gave a port; not in the JSON */
	bool spares_established, spares_seen;
	struct time_left *banned; /* from this rule's traffic; or NULL */
	bool always;
	char *action;		      /* a verdict, or "observe" */
	struct explained_limit limit; /* valid only if explained_rule_has_limit() */
};

struct explanation {
	char *address;
	uint16_t port; /* that the caller gave, or 0; not in the JSON */
	bool observing;
	/* Each of these is NULL if it does not apply. */
	struct time_left *pause, *returning;
	struct explained_entry *allow, *deny;
	struct explained_ban_trust *ban, *trust;

	struct explained_visit *seen;
	size_t seen_count;
	struct status_protect *protect;	 /* NULL while it is off */
	struct explained_shedding *shed; /* or NULL */
	struct explained_rule *rules;	 /* all of them, in the file's order */
	size_t rule_count;

	/* explain_conclude() derives these from the facts above. */
	char *verdict, *reason;
	char *answer; /* one sentence */
};

static inline bool explained_rule_has_limit(const struct explained_rule *rule)
{
	return rule->applies && !rule->spared && !rule->always;
}

json_t *explanation_encode(const struct explanation *explanation);

/* Fills @explanation, which must be zeroed. The caller frees it whether or not this succeeds. */
int explanation_decode(const json_t *json, struct explanation *explanation, struct error *err);

/* Frees what @explanation owns. */
void cleanup_explanation(struct explanation *explanation);
