/* SPDX-License-Identifier: MIT */
/*
 * The Redis client. It runs Lua scripts on whichever server holds their keys: a single server, the
 * master that Sentinel names, or a node of a cluster. It never blocks the event loop.
 *
 *   redis.c        routes each call, and follows redirections and failovers
 *   connection.c   one pipelined connection, with its login, deadlines and backoff
 *   resolve.c      looks up a server's name
 *   dial.c         opens the socket, with TLS if the file asks for it
 *   credentials.c  loads the password and the certificates
 *   reader.c       bounds what a reply can make hiredis allocate
 *   script.c       embeds buckets.lua (for fleet/sync), control.lua (for fleet/entries),
 *                  answers.lua (for fleet/questions.c), pages.lua (for observe/incidents/pager.c)
 * and check.lua (which tests the Redis user's permissions)
 */
#pragma once

#include "fleet/redis/connection.h"
#include "fleet/redis/script.h"

struct redis;

/*
 * Receives the result of a call. @code is one of:
 *
 *   0        @reply is the script's result.
 *   -EAGAIN  The script did not run, because its keys are migrating between two nodes.
 *   -EIO     The call failed, but the script may have run. redis_error() says why.
 */
typedef void redis_done(void *context, int code, const redisReply *reply);

/* It neither connects nor reads the password yet. @config must outlive it. */
struct redis *redis_open(struct event_base *base, const struct fleet_config *config,
			 redis_conn_observer *observer, void *observer_context);

/* Fails the calls that are still waiting, through their callbacks, and frees @redis. */
void redis_close(struct redis *redis);

/*
 * Starts @call and returns 0, in which case @done is called later, exactly once. Otherwise returns
 * -EIO, or -EINPROGRESS before Sentinel's first answer. A script never runs twice: a call is sent
 * again only if Redis has answered that it did not run it.
 */
int redis_call(struct redis *redis, const struct script_call *call, redis_done *done,
	       void *context);

/* Returns a bit for each shard whose calls now go to the same server as those of @shard. */
uint64_t redis_shards_of_master(const struct redis *redis, unsigned int shard);

/* Returns the cause of the latest failure. */
const char *redis_error(const struct redis *redis);
