/* SPDX-License-Identifier: MIT */
/*
 * A pipelined connection to one Redis server or sentinel. It connects when it is first used. After
 * a failure it refuses commands for a while (it backs off), and then connects again on use.
 */
#pragma once

#include <event2/event.h>
#include <hiredis/hiredis.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/text.h"
#include "fleet/redis/dial.h"

/*
 * Each step has a deadline of its own, so that the round trips to a distant server do not add up to
 * a failure. Opening takes three with TLS, or a second SYN; DNS and each answer take one.
 */
#define REDIS_CONN_OPEN_DEADLINE_NS (2 * NS_PER_S)
#define REDIS_CONN_DEADLINE_NS NS_PER_S
#define REDIS_MAX_REPLY_BYTES (2 << 20)

enum redis_conn_role {
	REDIS_CONN_ANY,
	REDIS_CONN_MASTER, /* confirmed with ROLE before anything is sent */
	REDIS_CONN_SENTINEL,
};

/*
 * @reply is NULL if the connection failed. The command may then have run or not, and
 * redis_conn_error() gives the cause.
 */
typedef void redis_conn_done(void *context, const redisReply *reply);

struct redis_conn *redis_conn_new(struct redis_conn_setup *setup, const struct endpoint *endpoint,
				  enum redis_conn_role role);

/* Fails the waiting commands and frees @conn. Its own callbacks must not call this. */
void redis_conn_free(struct redis_conn *conn);

/*
 * Queues @command, which is in Redis's wire format, and calls @done later, exactly once. While the
 * connection is backing off, it returns false and does neither.
 */
bool redis_conn_send(struct redis_conn *conn, const char *command, size_t size,
		     redis_conn_done *done, void *context);

/* Closes the connection as if it had broken. Its own callbacks may call this. */
void redis_conn_fail(struct redis_conn *conn, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

bool redis_conn_is_backing_off(const struct redis_conn *conn);
bool redis_conn_is_closed(const struct redis_conn *conn);
const struct endpoint *redis_conn_endpoint(const struct redis_conn *conn);

/* Returns the cause of the last failure, which starts with the server's name. */
const char *redis_conn_error(const struct redis_conn *conn);

/* Returns whether @reply is an error whose text starts with @word. */
bool reply_is_error(const redisReply *reply, const char *word);
