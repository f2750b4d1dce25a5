/* SPDX-License-Identifier: MIT */
/*
 * The result of `headgate status` and GET /v1/status, as plain data.
 *
 * status_from_kernel() fills the part that needs no daemon, and then each of the daemon's modules
 * adds its own. A status owns all that it points to: fill it with xstrdup(), xcalloc() and
 * array_append().
 */
#pragma once

#include "abi/quota.h"
#include "control/status/codec.h"

#define FLEET_STATES (HG_FLEET_OUTAGE + 1)

extern const char *const fleet_state_names[FLEET_STATES];

struct status_interface {
	char *name;
	bool attached;
	char *mode; /* "native" or "generic"; NULL if it is not attached, or the mode is unknown */
};

struct status_rule {
	char *name;
	char *summary;
};

/* Under `observe` a first contact is answered, so nothing shows whether it would have come back. */
#define PROTECT_RETRY_NOTE "real clients among first contacts would get in at their retry"

/* A service that `protect` sheds, or at which far more than its floor passes. */
struct status_service {
	char *name;   /* such as "tcp/443" */
	char *state;  /* see service_state_text() */
	bool is_busy; /* Far more than the floor passes, whatever the state. */
	uint64_t refused_per_second, passed_per_second;
};

struct status_protect {
	char *mode; /* "on" or "observe" */
	uint64_t floor_per_second;
	struct status_service *services;
	size_t service_count;
};

/* How full a table of per-source state is. Only the tables of buckets have the two counters. */
struct status_table {
	char *name;
	uint64_t used, capacity;
	struct optional_integer promotions, insert_failures;
};

struct status_ban_table {
	char *name;
	uint64_t used, capacity;
	uint64_t failures; /* entries that could not be added */
};

/* A value that `headgate set` holds over the file's. */
struct status_setting {
	char *rule, *key, *value;
	char *from;			      /* the sources that it is for, or NULL for all */
	char *file_value;		      /* NULL if the file leaves it at the default */
	char *origin;			      /* "host" or "fleet" */
	struct optional_integer seconds_left; /* unset if it does not expire */
};

struct status_settings {
	struct status_setting *items;
	size_t count;
};

/* A rule of `headgate rule add`. */
struct status_added_rule {
	char *name;
	char *rule;			      /* all of it, as one line of YAML */
	char *after;			      /* the rule that it follows, or NULL */
	char *origin;			      /* "host" or "fleet" */
	struct optional_integer seconds_left; /* unset if it does not expire */
};

struct status_added_rules {
	struct status_added_rule *items;
	size_t count;
};

/* A setting or an added rule that is not in force. */
struct status_fate {
	char *rule;
	char *key;    /* NULL for an added rule */
	char *value;  /* for an added rule, all of it */
	char *from;   /* the sources that it is for, or NULL for all */
	char *origin; /* "host" or "fleet" */
	char *fate, *cause;
	bool ended; /* It cannot come back. */
};

/* Whether this host is in sync with the fleet. `explain` shows the same for a single shard. */
struct sync_health {
	enum hg_fleet_state state;
	uint64_t hosts;
	struct optional_real last_sync_seconds; /* unset if it has never synced */
};

struct shard_counts {
	uint64_t in_state[FLEET_STATES];
};

struct status_fleet {
	struct sync_health sync;
	struct shard_counts *shards;

	/* Only the daemon knows the rest. Without it, @host is NULL. */
	char *host, *namespace;
	uint64_t tracked_sources;
	uint64_t unread_entries, unapplied_entries;
};

/* An interface that a rule redirects packets to. */
struct status_target {
	char *name;
	bool up;
};

struct status_responder {
	bool up;
	uint64_t pid; /* 0 if there is no process */
	bool tls;
	uint64_t answered;
};

struct status {
	bool enforcing; /* it is attached, and neither paused nor observing */
	bool daemon;	/* the daemon gave this status */
	bool busy;	/* a daemon runs, but did not answer in time */
	bool degraded;	/* there are problems */
	bool attached;	/* there are interfaces, and the program is attached to all of them */
	bool paused, observing;
	struct optional_integer resume_in_seconds; /* unset if only `resume` ends the pause */
	struct strings problems, warnings;
	struct status_interface *interfaces;
	size_t interface_count;
	struct status_rule *rules;
	size_t rule_count;
	struct status_protect *protect; /* NULL while it is off */
	struct status_table *tables;
	size_t table_count;
	struct status_fleet *fleet; /* NULL if this host is in no fleet */

	/* Only the daemon knows the rest. */
	char *file; /* NULL if the built-in rules are in force */
	struct status_settings settings;
	struct status_added_rules added_rules;
	struct status_fate *not_in_force;
	size_t not_in_force_count;
	bool reverted;				   /* a reload was not confirmed in time */
	struct optional_integer revert_in_seconds; /* set while a reload waits for `confirm` */
	char *reload_failure;			   /* NULL unless the last reload failed */
	struct strings stale_lists;		   /* paths whose last good copy is in force */
	struct strings shrunk_lists;		   /* those of them that lost most addresses */
	struct status_ban_table *ban_tables;
	size_t ban_table_count;
	struct status_target *targets;
	size_t target_count;
	struct status_responder *responder; /* NULL unless a rule responds */
	char *incident;			    /* the id of the open one, or NULL */
	char *metrics_address;		    /* NULL unless metrics are served */
};

/* Adds a problem, which makes the status degraded. */
void status_problem(struct status *status, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Adds a warning, which does not make the status degraded. */
void status_warning(struct status *status, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

json_t *status_encode(const struct status *status);

/* Fills @status, which must be zeroed. The caller frees it whether or not this succeeds. */
int status_decode(const json_t *json, struct status *status, struct error *err);

/* Frees what @status owns. Use it as `CLEANUP(status) struct status status = { 0 }`. */
void cleanup_status(struct status *status);

/*
 * The replies to `set`, `unset` and `reload` list the settings too, in a member `changes` that is
 * left out if there are none. The first function adds that member to @reply.
 */
void status_settings_encode(const struct status_settings *settings, json_t *reply);
int status_settings_decode(const json_t *reply, struct status_settings *settings,
			   struct error *err);
void cleanup_status_settings(struct status_settings *settings);

/* The same for the member `added_rules`, in the replies to `rule`. */
void status_added_rules_encode(const struct status_added_rules *rules, json_t *reply);
int status_added_rules_decode(const json_t *reply, struct status_added_rules *rules,
			      struct error *err);
void cleanup_status_added_rules(struct status_added_rules *rules);

void status_protect_members(struct codec *codec, void *object);

/* Lists the members of a struct sync_health, for the results that contain one. */
void sync_health_members(struct codec *codec, void *object);
