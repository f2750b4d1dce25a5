/* SPDX-License-Identifier: MIT */
/* The state of schedule.c, and of send.c and apply.c, which it calls. */
#pragma once

#include <sys/queue.h>

#include "fleet/entries/exchanger.h"
#include "fleet/entries/name_queue.h"

/* One command's changes on their way to Redis. */
struct publication {
	TAILQ_ENTRY(publication) queue;
	struct change_list changes;
	size_t taken; /* how many of the changes Redis has taken */
	size_t changed;
	bool started;		    /* a batch was sent, so Redis may have some of the changes */
	uint64_t last_taken_ns;	    /* when Redis last took a batch, or 0 */
	struct error local_problem; /* why this host could not store or apply a part, or "" */
};

/*
 * The progress of a pass over the mirror, in order of name, that sends the entries which Redis
 * lacks.
 */
struct refill {
	unsigned int passes_left; /* 0 when no refill is needed */
	char after[ENTRY_NAME_SIZE];
};

/* What the current exchange sends. */
struct outgoing {
	enum {
		SENDS_NOTHING,
		SENDS_DERIVED,
		SENDS_CHANGES,
		SENDS_REFILL
	} kind;
	struct entry *entries;
	size_t count;
	struct publication *publication;
	size_t change_count;  /* how many of its changes are among the entries */
	struct refill refill; /* becomes exchanger->refill if the exchange succeeds */
};

/* Counts events that follow each other closely. The count starts over after @ends_ns. */
struct streak {
	unsigned int count;
	uint64_t ends_ns;
};

struct exchanger {
	struct redis *redis;
	struct mirror *mirror;
	const struct fleet_config *config;
	struct exchanger_hooks hooks;
	uint64_t instance;

	bool busy; /* an exchange awaits its answer */
	uint64_t exchange_due_ns, upkeep_due_ns;
	uint64_t sent_ns; /* when the current exchange was sent */
	size_t batch_size;
	struct outgoing outgoing;

	struct log_position position;
	uint64_t unread;
	bool caught_up_once; /* this daemon has read the whole log at least once */
	bool reopened;	     /* the mirror has a new file, which must be compared with Redis */
	uint32_t hosts;
	struct {
		int64_t redis_us;
		uint64_t sent_ns, received_ns;
	} last_answer;
	struct streak losses;	 /* Redis began a new generation */
	struct streak namesakes; /* another daemon used this host's name */

	TAILQ_HEAD(publications, publication) publications;
	struct refill refill;
	struct name_queue to_derive;  /* names that may need derived entries, see owners.h */
	struct name_queue unapplied;  /* Each one's note is its own cause, if it has one. */
	struct error unapplied_cause; /* of the others */
	size_t retries_left;	      /* in this round */
	uint64_t retry_due_ns;	      /* when the next round begins */
};

static inline uint64_t exchanger_now_ns(const struct exchanger *exchanger)
{
	return exchanger->hooks.clock_ns(exchanger->hooks.context, CLOCK_MONOTONIC);
}

/* Returns the time on the mirror's clock. */
static inline int64_t exchanger_mirror_ms(const struct exchanger *exchanger)
{
	return mirror_clock_now_ms(mirror_clock(exchanger->mirror),
				   (int64_t)(exchanger_now_ns(exchanger) / NS_PER_MS));
}
