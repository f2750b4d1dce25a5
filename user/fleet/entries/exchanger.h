/* SPDX-License-Identifier: MIT */
/*
 * Shares bans, trust and settings with the fleet, and tells Redis that this host is alive.
 *
 * Each host runs one exchange with control.lua at a time, at least every HEARTBEAT_NS. It sends
 * this host's changes, and brings back the entries (control/bans/fleet_entry.h) that this host has
 * not read. Those are stored in the mirror, this host's copy of all entries, and are then put in
 * force.
 *
 * A change is acknowledged once it is in Redis, in the mirror, and in force here. Whenever Redis
 * may have lost anything, every host reads all that it has, and sends what is missing (a refill).
 * So an acknowledged change reaches every host as long as one mirror has it.
 *
 *   schedule.c      schedules the exchanges, and handles their answers
 *   send.c          chooses what to send, and answers the commands that wait for it
 *   apply.c         puts entries in force, and retries the bans and trust that fail
 *   wire.c          encodes the script's arguments, and decodes its answer
 *   mirror.c        the mirror; mirror_db.c is its SQL, and mirror_clock.c its clock
 *   ban_name.c      the names of bans and trust
 *   owners.c        the tombstones that a lift gives to bans with an owner
 *   name_queue.c    a queue of entries' names
 *
 * The clocks and the timer are hooks, so the tests run this code on a simulated clock.
 */
#pragma once

#include "fleet/entries/mirror.h"
#include "fleet/entries/name_queue.h"
#include "fleet/entries/wire.h"

#define HEARTBEAT_NS (250 * NS_PER_MS)
#define HOST_COUNTS_FOR_MS 10000 /* as in control.lua */

struct exchanger;

struct exchanger_hooks {
	void *context;
	uint64_t (*clock_ns)(void *context, clockid_t clock);
	/* Asks for one call of exchanger_run() after @delay_ns, and cancels any earlier request. */
	void (*wake)(void *context, uint64_t delay_ns);
	/* Returns the digest of this host's rules, by which hosts see whether theirs differ. */
	struct text (*digest)(void *context);
	/*
	 * Puts entries in force, in order. It sets `failed` on those to try again, with the cause
	 * in their `own_cause` or else in @err.
	 */
	void (*apply)(void *context, struct entry *entries, size_t count, int64_t now_ms,
		      struct error *err);
	/* Is called after every exchange. @problem is NULL unless Redis is failing. */
	void (*heard)(void *context, uint32_t hosts, const char *problem);
};

/* @redis, @mirror and @config must outlive the result. */
struct exchanger *exchanger_start(struct redis *redis, struct mirror *mirror,
				  const struct fleet_config *config,
				  const struct exchanger_hooks *hooks);

/* Does the work that is due. Call it when the `wake` hook has asked for that. */
void exchanger_run(struct exchanger *exchanger);

/* Fails the changes that are still waiting, and frees @exchanger. Call redis_close() first. */
void exchanger_free(struct exchanger *exchanger);

struct entry_change {
	char name[ENTRY_NAME_SIZE];
	char text[ENTRY_TEXT_SIZE];
	int64_t lasts_ms;  /* 0 lifts it */
	bool only_extends; /* An entry in force keeps a later end, and loses no reason. */
	bool only_ends;	   /* The lift is like an expiry, and so covers no other; see owners.h. */
};

/* The changes of one command. There can be a million, so @get fetches them as they are sent. */
struct change_list {
	void *context;
	size_t count;
	void (*get)(void *context, size_t index, struct entry_change *out);
	/*
	 * Is called later, once. @problem is NULL if the changes are acknowledged, and @changed
	 * counts those that made a difference.
	 */
	void (*done)(void *context, size_t changed, const char *problem);

	/*
	 * For a list longer than CONTROL_BATCH, which Redis cannot take in one step. It is called
	 * once Redis has answered and before any change is sent, so that the list can be saved with
	 * Redis's time @issued_us. If it fails, nothing is sent.
	 *
	 * If Redis fails after a part has gone out, @done reports that, and the rest is still sent
	 * later. All of it has that time as its version, so that it undoes no later change.
	 */
	int (*begin)(void *context, int64_t issued_us, struct error *err);
	/* That time, for a saved list that is published again. Its @begin and @done are NULL. */
	int64_t issued_us;
	/*
	 * The last callback, or NULL. @unfinished means that the daemon is stopping, and must
	 * publish the list again when it starts.
	 */
	void (*release)(void *context, bool unfinished);
};

/* Returns the time on the mirror's clock. */
int64_t exchanger_now_ms(const struct exchanger *exchanger);

/*
 * Queues @changes for the next exchanges. The struct is copied, but not its context. An empty list
 * is done once this host has read what is new in Redis.
 */
void exchanger_publish(struct exchanger *exchanger, const struct change_list *changes);

struct exchanger_health {
	uint64_t unread;  /* entries in Redis that this host has yet to read */
	size_t unapplied; /* entries that it has read, and cannot put in force */
	const struct queued_name *first_unapplied; /* with its own cause as its note, if any */
	const char *unapplied_cause;		   /* of those without */
	bool refilling;				   /* this host may have entries that Redis lacks */
	bool redis_forgets; /* Redis has lost the entries several times in a row */
	bool has_namesake;  /* another running host has this one's name */
};

struct exchanger_health exchanger_health(const struct exchanger *exchanger);

/*
 * Asks Redis for [name, milliseconds since its heartbeat, digest] of each host. Returns as
 * redis_call() does.
 */
int exchanger_list_hosts(struct exchanger *exchanger, redis_done *done, void *context);
