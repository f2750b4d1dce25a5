// SPDX-License-Identifier: MIT
#include "fleet/entries/send.h"

#include <sys/param.h>

#include "base/memory.h"
#include "fleet/entries/apply.h"
#include "fleet/entries/owners.h"

/*
 * A change is kept at least this long, so that it overrides an older entry which Redis has lost and
 * another host has yet to send again.
 */
#define MIN_KEEP_MS (3600 * INT64_C(1000))

/* A command waits this long for a local fault, such as a locked store, to clear. */
#define LOCAL_PATIENCE_NS (5 * NS_PER_S)

/* One exchange searches at most this many batches of the mirror for entries to refill. */
#define SEARCH_BATCHES 8

void exchanger_publish(struct exchanger *exchanger, const struct change_list *changes)
{
	struct publication *publication = xcalloc(1, sizeof(*publication));

	publication->changes = *changes;
	TAILQ_INSERT_TAIL(&exchanger->publications, publication, queue);
	exchanger->exchange_due_ns = 0;
	if (!exchanger->busy)
		exchanger->hooks.wake(exchanger->hooks.context, 0);
}

static void answer_caller(struct publication *publication, const char *problem)
{
	struct change_list *changes = &publication->changes;

	if (changes->done)
		take_pointer(changes->done)(changes->context, publication->changed, problem);
}

static void release(struct exchanger *exchanger, struct publication *publication, bool unfinished)
{
	TAILQ_REMOVE(&exchanger->publications, publication, queue);
	if (publication->changes.release)
		publication->changes.release(publication->changes.context, unfinished);
	free(publication);
}

static void finish(struct exchanger *exchanger, struct publication *publication,
		   const char *problem)
{
	struct error err = { "" };

	if (problem)
		error_set(&err, "%s; %s", problem,
			  publication->started ?
				  "the change may have reached the fleet, and is safe to repeat" :
				  "nothing was changed");
	else if (*publication->local_problem.text)
		error_set(&err, "Redis has the change, but this host must keep trying: %s",
			  publication->local_problem.text);
	answer_caller(publication, *err.text ? err.text : NULL);
	release(exchanger, publication, false);
}

void exchanger_fail_publications(struct exchanger *exchanger, const char *problem,
				 uint64_t patience_ns)
{
	struct error err;

	error_set(&err,
		  "%s; the fleet may have a part, and this host will send the rest when it can",
		  problem);
	for (struct publication *next, *publication = TAILQ_FIRST(&exchanger->publications);
	     publication; publication = next) {
		next = TAILQ_NEXT(publication, queue);
		if (!publication->changes.done ||
		    (publication->last_taken_ns &&
		     exchanger_now_ns(exchanger) - publication->last_taken_ns < patience_ns))
			continue;
		if (publication->started && publication->changes.issued_us)
			answer_caller(publication, err.text);
		else
			finish(exchanger, publication, problem);
	}
}

void exchanger_stop_publications(struct exchanger *exchanger)
{
	exchanger_fail_publications(exchanger, "the daemon is stopping", 0);
	for (struct publication *next, *publication = TAILQ_FIRST(&exchanger->publications);
	     publication; publication = next) {
		next = TAILQ_NEXT(publication, queue);
		release(exchanger, publication, true);
	}
}

/* Even an empty list takes one exchange. */
static bool is_all_taken(const struct publication *publication)
{
	return publication->last_taken_ns && publication->taken == publication->changes.count;
}

bool exchanger_has_changes_to_send(const struct exchanger *exchanger)
{
	const struct publication *publication;

	TAILQ_FOREACH(publication, &exchanger->publications, queue)
		if (!is_all_taken(publication) || !*publication->local_problem.text)
			return true;
	return exchanger->to_derive.count;
}

/* If they do not all fit, the echo of those that were sent brings the name back. */
static bool choose_derived(struct exchanger *exchanger, struct outgoing *outgoing)
{
	const size_t room = exchanger->batch_size;
	char name[ENTRY_NAME_SIZE];

	for (size_t tried = 0; tried < 2 * room && outgoing->count < room &&
			       name_queue_take(&exchanger->to_derive, name, sizeof(name));
	     tried++)
		outgoing->count +=
			owners_derive(exchanger->mirror, name, exchanger_mirror_ms(exchanger),
				      &outgoing->entries[outgoing->count], room - outgoing->count);
	return outgoing->count;
}

/*
 * Returns whether Redis lost its data so recently that other hosts may still be refilling it. A
 * generation's name is the time at which it began, in microseconds.
 */
static bool may_miss_entries(const struct exchanger *exchanger)
{
	const int64_t began_us = strtoll(exchanger->position.generation.s, NULL, 10);

	return began_us > exchanger->last_answer.redis_us - 1000 * MIN_KEEP_MS;
}

/* @out comes with the mirror's entry of that name, or zeroed. */
static void entry_from_change(struct exchanger *exchanger, const struct entry_change *change,
			      struct entry *out)
{
	const int64_t now_ms = exchanger_mirror_ms(exchanger);

	out->only_extends = change->only_extends;
	out->extends_from = 0;
	out->version = -MAX(out->version, owners_version_floor(exchanger->mirror, change->name));
	out->expires_ms = now_ms + change->lasts_ms;
	if (!change->lasts_ms || may_miss_entries(exchanger))
		out->keep_ms = MAX(out->keep_ms, now_ms + MIN_KEEP_MS);
	memcpy(out->name, change->name, sizeof(out->name));

	/* A leading space keeps an operator's text from being taken for a reserved one. */
	const int indent = strstr(change->text, ENTRY_RESERVED_TEXT) == change->text;

	snprintf(out->text, sizeof(out->text), "%*s%.*s", indent, "", ENTRY_TEXT_SIZE - 1 - indent,
		 change->lasts_ms || change->only_ends ? change->text : ENTRY_LIFTED_TEXT);
}

/* A long command takes effect as of its beginning, however late a part of it is sent. */
static void backdate(const struct exchanger *exchanger, int64_t issued_us, struct entry *entry)
{
	const uint64_t since_answer_ns =
		exchanger_now_ns(exchanger) - exchanger->last_answer.received_ns;
	const int64_t redis_us =
		exchanger->last_answer.redis_us + (int64_t)(since_answer_ns / NS_PER_US);

	entry->version = issued_us;
	entry->expires_ms -= MAX(redis_us - issued_us, 0) / 1000;
	entry->keep_ms = MAX(entry->keep_ms, entry->expires_ms);
}

static void add_change(struct exchanger *exchanger, const struct entry_change *change,
		       int64_t issued_us, struct outgoing *outgoing)
{
	struct entry entry = { 0 };

	mirror_find(exchanger->mirror, change->name, &entry);
	/* Redis may just have lost a longer entry, or the lift of one. So that goes first. */
	if (change->only_extends &&
	    entry.keep_ms > exchanger_mirror_ms(exchanger) + change->lasts_ms)
		outgoing->entries[outgoing->count++] = entry;
	entry_from_change(exchanger, change, &entry);
	if (issued_us)
		backdate(exchanger, issued_us, &entry);
	outgoing->entries[outgoing->count++] = entry;
}

static bool choose_changes(struct exchanger *exchanger, struct outgoing *outgoing)
{
	struct publication *publication;

	TAILQ_FOREACH(publication, &exchanger->publications, queue)
		if (!is_all_taken(publication))
			break;
	if (!publication)
		return false;
	outgoing->publication = publication;
	outgoing->change_count =
		MIN(publication->changes.count - publication->taken, CONTROL_BATCH);
	/*
	 * A long list cannot be given up once it has begun, so first send an empty batch to see
	 * that Redis answers, and to learn its time.
	 */
	if (publication->changes.begin)
		outgoing->change_count = 0;
	for (size_t i = 0; i < outgoing->change_count; i++) {
		struct entry_change change = { 0 };

		publication->changes.get(publication->changes.context, publication->taken + i,
					 &change);
		add_change(exchanger, &change, publication->changes.issued_us, outgoing);
	}
	return true;
}

/*
 * Chooses the next unconfirmed entries of the mirror. One that has ended is not sent, but is
 * applied once more: after a start with the wall clock set back, the daemon's store may have
 * revived it.
 */
static bool choose_refill(struct exchanger *exchanger, struct outgoing *outgoing)
{
	const size_t room = exchanger->batch_size;
	const int64_t now_ms = exchanger_mirror_ms(exchanger);
	struct refill *refill = &outgoing->refill;
	size_t ended = 0;

	/* Read the log first: what another host has refilled need not be sent again. */
	if (exchanger->unread || !exchanger->refill.passes_left)
		return false;

	CLEANUP(free) struct entry *rows = xreallocarray(NULL, room, sizeof(*rows));

	*refill = exchanger->refill;
	for (int batch = 0;
	     batch < SEARCH_BATCHES && refill->passes_left && !outgoing->count && !ended; batch++) {
		const size_t count =
			mirror_scan(exchanger->mirror, refill->after, NULL, rows, room);

		snprintf(refill->after, sizeof(refill->after), "%s",
			 count == room ? rows[count - 1].name : "");
		refill->passes_left -= count < room;
		for (size_t i = 0; i < count; i++) {
			rows[i].seen_before = true;
			if (!rows[i].confirmed && rows[i].keep_ms > now_ms)
				outgoing->entries[outgoing->count++] = rows[i];
			else if (!rows[i].confirmed)
				rows[ended++] = rows[i];
		}
	}
	exchanger_apply(exchanger, rows, ended);
	return true;
}

void exchanger_choose_outgoing(struct exchanger *exchanger)
{
	struct outgoing *outgoing = &exchanger->outgoing;

	*outgoing = (struct outgoing){ .kind = SENDS_NOTHING };
	/* The mirror's clock is not set until Redis has answered once. */
	if (!mirror_clock(exchanger->mirror)->is_set ||
	    !(exchanger_has_changes_to_send(exchanger) || exchanger->refill.passes_left))
		return;
	outgoing->entries = xcalloc(CONTROL_MOST_SENT, sizeof(*outgoing->entries));
	if (choose_derived(exchanger, outgoing))
		outgoing->kind = SENDS_DERIVED;
	else if (choose_changes(exchanger, outgoing))
		outgoing->kind = SENDS_CHANGES;
	else if (choose_refill(exchanger, outgoing))
		outgoing->kind = SENDS_REFILL;
}

void exchanger_outgoing_failed(struct exchanger *exchanger)
{
	struct outgoing *outgoing = &exchanger->outgoing;
	char name[ENTRY_NAME_SIZE];

	for (size_t i = 0; outgoing->kind == SENDS_DERIVED && i < outgoing->count; i++)
		if (owners_need_deriving(exchanger->mirror, &outgoing->entries[i], name))
			name_queue_add(&exchanger->to_derive, name, NULL);
	free(take_pointer(outgoing->entries));
}

static void note_batch_taken(struct exchanger *exchanger, struct publication *publication,
			     const struct wire_answer *answer, const char *local_problem)
{
	struct change_list *changes = &publication->changes;
	struct error err;

	/* Only one exchange runs at a time, so this time is later than all that was sent before. */
	if (changes->begin) {
		changes->issued_us = answer->redis_us;
		if (take_pointer(changes->begin)(changes->context, changes->issued_us, &err)) {
			answer_caller(publication, err.text);
			return release(exchanger, publication, false);
		}
	}
	publication->taken += exchanger->outgoing.change_count;
	publication->changed += answer->changed;
	publication->last_taken_ns = exchanger_now_ns(exchanger);
	if (local_problem)
		error_set(&publication->local_problem, "%s", local_problem);
	/* Commands take turns, so that one ban need not wait for a million. */
	TAILQ_REMOVE(&exchanger->publications, publication, queue);
	TAILQ_INSERT_TAIL(&exchanger->publications, publication, queue);
	if (answer->refused)
		finish(exchanger, publication, "the fleet's list is full: lift some entries");
}

void exchanger_outgoing_taken(struct exchanger *exchanger, const struct wire_answer *answer,
			      const char *local_problem)
{
	struct outgoing *outgoing = &exchanger->outgoing;

	if (outgoing->kind == SENDS_CHANGES)
		note_batch_taken(exchanger, outgoing->publication, answer, local_problem);
	if (outgoing->kind == SENDS_REFILL)
		exchanger->refill = outgoing->refill;
	free(take_pointer(outgoing->entries));

	/*
	 * Finish the commands whose changes are all taken. One that needs derived entries waits for
	 * the next exchange, which sends them.
	 */
	for (struct publication *next, *publication = TAILQ_FIRST(&exchanger->publications);
	     publication; publication = next) {
		next = TAILQ_NEXT(publication, queue);
		if (!is_all_taken(publication))
			continue;
		if (outgoing->kind == SENDS_DERIVED)
			publication->changed += answer->changed;
		if (outgoing->kind == SENDS_DERIVED && local_problem)
			error_set(&publication->local_problem, "%s", local_problem);
		if (!exchanger->unapplied.count && mirror_is_stored(exchanger->mirror))
			*publication->local_problem.text = '\0';
		if (*publication->local_problem.text &&
		    exchanger_now_ns(exchanger) - publication->last_taken_ns < LOCAL_PATIENCE_NS)
			continue;
		if (!exchanger->to_derive.count || outgoing->publication != publication)
			finish(exchanger, publication, NULL);
	}
}
