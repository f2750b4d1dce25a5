/* SPDX-License-Identifier: MIT */
/*
 * An amendment is one setting or one added rule, of this host or of the fleet. All of them are in
 * one list, which only records what was asked for. resolve.h decides which are in force.
 *
 * Each has a slot: its rule, key, sources and origin, and whether it lies beneath another. Of two
 * versions of a slot, the higher wins. Lifting an amendment writes a version that has ended.
 */
#pragma once

#include "config/setting.h"

#define MAX_SETTINGS 4096

/* docs/dev/changes.md has a table of these. */
enum fate {
	FATE_UNRESOLVED, /* This version has just come. */
	FATE_IN_FORCE,
	FATE_SHADOWED,	 /* This host's own, or a timed one, takes precedence. */
	FATE_NO_RULE,	 /* The setting's rule is not here yet. */
	FATE_CONFLICTS,	 /* It does not fit the rules, or there is no room for it. */
	FATE_GUARDED,	 /* It could cut this host off. */
	FATE_FAILED,	 /* This host lacks the means for it, such as memory. */
	FATE_SUPERSEDED, /* The file has changed that value, or has a rule of that name. */
	FATE_ORPHANED,	 /* The setting's rule is gone. */
	FATE_EXPIRED,
	FATE_LIFTED,
	FATES,
};

extern const char *const fate_names[FATES];

struct outcome {
	enum fate fate;
	int rc;	     /* A command that meets this fate fails with it. */
	char *cause; /* NULL if it is in force, expired or lifted */
};

/*
 * A setting is superseded once its rule no longer has the value that the setting replaced. These
 * numbers are in amendments.json, so they must not change.
 */
enum baseline {
	BASELINE_OPEN,	  /* That value is still to be taken from this host's rule. */
	BASELINE_ISSUERS, /* It is the issuer's, since this host was not listening at the time. */
	BASELINE_OWN,	  /* This host's rule has had it. */
};

struct amendment {
	struct setting setting; /* An added rule has only its name here, and the key "". */
	bool fleet;
	bool beneath; /* It is a lasting one that a timed one has covered, and returns after it. */

	int64_t version;	  /* usually the Unix time of its command, in microseconds */
	uint64_t expires_unix_ns; /* or FOREVER_NS */

	/* Only a setting has these. */
	struct text replaced_value;
	enum baseline baseline;

	/* Only an added rule has these. */
	char *text;		  /* as rule_text() prints it */
	char after[HG_NAME_SIZE]; /* the rule that it follows, or "" to come before the file's */
	int64_t order;		  /* the Unix time of its first `rule add`, in microseconds */
	bool forced;

	struct outcome outcome; /* as last resolved */
	bool has_ended;		/* The outcome is final, for this version. */
};

/* They are sorted by slot, so those for one target stand together, in order of precedence. */
struct amendments {
	struct amendment *items;
	size_t count;
};

static inline bool amendment_is_rule(const struct amendment *amendment)
{
	return !*amendment->setting.key;
}

/* Whether it holds for good on the hosts where it has not ended. */
static inline bool amendment_is_lasting(const struct amendment *amendment)
{
	return amendment->expires_unix_ns == FOREVER_NS;
}

/* Whether both are for the same rule, key and sources, of which only one can be in force. */
bool amendment_same_target(const struct amendment *a, const struct amendment *b);

/* Returns the version that lifts @slot. */
struct amendment amendment_lifted(const struct amendment *slot, uint64_t now_unix_ns);

/* Returns words such as "the fleet's setting web rate=5/s". */
struct error amendment_name(const struct amendment *amendment);

void outcome_set(struct outcome *outcome, enum fate fate, int rc, const char *cause);

void cleanup_amendments(struct amendments *all);
struct amendments amendments_copy(const struct amendments *all);

/* These return NULL if the slot is empty. */
struct amendment *amendments_find(const struct amendments *all, const struct amendment *slot);
struct amendment *amendments_find_rule(const struct amendments *all, const char *name, bool fleet,
				       bool beneath);

/* Returns the added rule that has not ended and comes first of that name and origin, or NULL. */
const struct amendment *amendments_live_rule(const struct amendments *all, const char *name,
					     bool fleet);

/* Returns the added rule of that name that was in force when last resolved, or NULL. */
const struct amendment *amendments_rule_in_force(const struct amendments *all, const char *name);

/* Puts a copy of @amendment into its slot, whatever is there. */
struct amendment *amendments_put(struct amendments *all, const struct amendment *amendment);

/* Returns whether amendments_merge() would take @amendment. */
bool amendments_lack(const struct amendments *all, const struct amendment *amendment);

/* Takes each of @others that is newer than its slot. One of version 0 gets a version that is. */
void amendments_merge(struct amendments *all, const struct amendments *others,
		      uint64_t now_unix_ns);

/* Whether those that have not ended differ in what they say, or in when they end. */
bool amendments_differ(const struct amendments *a, const struct amendments *b);

/* Removes those that ended long enough ago for no older version to be on its way. */
void amendments_forget_ended(struct amendments *all, uint64_t now_unix_ns);

/* Returns when the next one expires, or FOREVER_NS. */
uint64_t amendments_next_expiry_unix_ns(const struct amendments *all);
