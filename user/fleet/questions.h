/* SPDX-License-Identifier: MIT */
/*
 * Asks every host a question, for `top --fleet` and `stats --fleet`. The question is a short-lived
 * entry (fleet_entry.h), so hosts hear of it with their next heartbeat, and a fleet that nobody
 * asks pays nothing. Each host leaves its answer in Redis, where the asker collects it.
 */
#pragma once

#include <event2/event.h>

#include "fleet/entries/exchanger.h"

#define ANSWER_MAX_BYTES 655360 /* as in answers.lua */

struct questions;

/* Nothing in an answer is to be trusted. */
struct answer {
	struct text host;
	void *data; /* NULL if the host did not answer in time */
	size_t size;
};

/* @answers has each live host, by name. They are freed when this returns. */
typedef void answers_handler(void *context, const struct answer *answers, size_t count, int rc,
			     const struct error *err);

/* Hears the @question of any host, this one included. It may pass @id to questions_answer(). */
typedef void question_handler(void *context, const char *id, const char *question);

/* The arguments must outlive the result. */
struct questions *questions_new(struct event_base *events, struct redis *redis,
				struct exchanger *exchanger, const struct fleet_config *config);

/* Fails the questions that are still open. Call redis_close() and exchanger_free() first. */
void questions_free(struct questions *questions);

/* A NULL @handler ends the listening. */
void questions_listen(struct questions *questions, question_handler *handler, void *context);

/* Gives the listener the new questions among @entries. */
void questions_hear(const struct questions *questions, const struct entry *entries, size_t count);

/* Asks a @question whose answer @takes_ns. On success, @done is called later, exactly once. */
int questions_ask(struct questions *questions, const char *question, uint64_t takes_ns,
		  answers_handler *done, void *context, struct error *err);

/* If Redis fails, the asker lists this host as silent. */
void questions_answer(struct questions *questions, const char *id, const void *data, size_t size);
