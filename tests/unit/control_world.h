/* SPDX-License-Identifier: MIT */
/*
 * Simulates fleet/entries on several hosts, in steps of a millisecond. The exchanger, the
 * mirror with its file, and the Lua script are the shipped code. The network, the disk's free space
 * and the kernel's table of bans are models.
 */
#pragma once

#include <errno.h>

#include "base/log.h"
#include "control_redis.h"
#include "fleet/entries/exchanger.h"
#include "fleet/entries/mirror_db.h"
#include "support.h"

#define HOSTS 3
#define PREFIXES 260 /* over one batch */
#define OWNERS 3     /* the first stands for the unowned ban */
#define TIMEOUT_MS 1000
#define UNIX_START_MS INT64_C(1800000000000) /* as in fleet_redis.h */

/* A host's connection, and the one call that it has under way. */
struct redis {
	redis_done *done;
	void *context;
	struct script_call call;
	struct blob *words;
	redisReply *reply;
	int64_t runs_ms, returns_ms;
};

struct host {
	struct redis redis;
	struct fleet_config config;
	struct mirror *mirror;
	struct exchanger *exchanger; /* NULL while the host is down */
	int64_t wakes_ms, wall_offset_ms;
	bool disk_full, table_full;
	bool dies_applying, dead; /* it is killed between storing entries and applying them */
	int64_t banned_until_ms[PREFIXES][OWNERS];
};

static struct world {
	lua_State *redis;
	int64_t ms, redis_offset_ms;
	unsigned int loss_percent; /* of calls; half of the lost ones have already run */
	unsigned short random[3];
	struct host hosts[HOSTS];
} world;

static unsigned int draw(unsigned int count)
{
	return nrand48(world.random) % count;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(mirror_db_store) __real_mirror_db_store, __wrap_mirror_db_store;

int __wrap_mirror_db_store(struct mirror_db *db, const struct entry *entries, size_t count,
			   const struct saved_clock *clock)
{
	for (struct host *host = world.hosts; host < world.hosts + HOSTS; host++)
		if (db->namespace == host->config.namespace && (host->disk_full || host->dead) &&
		    *sqlite3_db_filename(db->sqlite, "main"))
			return SQLITE_FULL;
	return __real_mirror_db_store(db, entries, count, clock);
}

__typeof__(log_line) __wrap_log_line;

void __wrap_log_line(const char *level, const char *format, ...)
{
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

int redis_call(struct redis *redis, const struct script_call *call, redis_done *done, void *context)
{
	const bool lost = draw(100) < world.loss_percent;

	assert_null(redis->done);
	*redis = (struct redis){ .done = done, .context = context, .call = *call };
	redis->call.words = redis->words = xcalloc(call->word_count, sizeof(*redis->words));
	for (size_t i = 0; i < call->word_count; i++) {
		const size_t size = call->words[i].size;

		redis->words[i] =
			(struct blob){ memcpy(xcalloc(1, size + 1), call->words[i].data, size),
				       size };
	}
	redis->runs_ms = lost && draw(2) ? -1 : world.ms + 1 + draw(5);
	redis->returns_ms = lost ? world.ms + TIMEOUT_MS : redis->runs_ms + 1 + draw(5);
	return 0;
}

const char *redis_error(const struct redis *redis)
{
	return "timed out";
}

static void end_call(struct redis *redis, bool answered)
{
	struct redis call = TAKE(*redis, (struct redis){ 0 });

	call.done(call.context, answered ? 0 : -EIO, call.reply);
	for (size_t i = 0; i < call.call.word_count; i++)
		free((void *)call.words[i].data);
	free(call.words);
	freeReplyObject(call.reply);
}

static uint64_t read_clock(void *host, clockid_t clock)
{
	if (clock == CLOCK_REALTIME)
		return (UNIX_START_MS + world.ms + ((struct host *)host)->wall_offset_ms) *
		       NS_PER_MS;
	return clock == CLOCK_MONOTONIC ? world.ms * NS_PER_MS : 0;
}

static void wake(void *host, uint64_t delay_ns)
{
	((struct host *)host)->wakes_ms = world.ms + (int64_t)(delay_ns / NS_PER_MS);
}

static struct text digest(void *host)
{
	return (struct text){ "digest" };
}

static void apply(void *context, struct entry *entries, size_t count, int64_t now_ms,
		  struct error *err)
{
	struct host *host = context;

	host->dead |= host->dies_applying;
	for (struct entry *entry = entries; !host->dead && entry < entries + count; entry++) {
		if (strncmp(entry->name, "ban ", strlen("ban ")) != 0)
			continue;

		const bool live = entry->expires_ms > now_ms;
		char *end;
		const long prefix = strtol(entry->name + strlen("ban "), &end, 10);

		entry->failed = host->disk_full || (host->table_full && live);
		if (entry->failed)
			error_set(err, "no room");
		else
			host->banned_until_ms[prefix][strtol(end, NULL, 10)] =
				live ? world.ms + entry->expires_ms - now_ms : 0;
	}
}

static void heard(void *host, uint32_t hosts, const char *problem)
{
}

static void host_start(struct host *host)
{
	const struct exchanger_hooks hooks = { host, read_clock, wake, digest, apply, heard };

	if (host->exchanger)
		return;
	host->dead = host->dies_applying = false;
	host->mirror = mirror_open(host->config.host, host->config.namespace);
	host->exchanger = exchanger_start(&host->redis, host->mirror, &host->config, &hooks);
}

/* Stops a host as a kill would: nothing more reaches its disk. */
static void host_kill(struct host *host)
{
	if (!host->exchanger)
		return;
	host->dead = true;
	if (host->redis.done)
		end_call(&host->redis, false);
	exchanger_free(take_pointer(host->exchanger));
	mirror_close(take_pointer(host->mirror));
}

static void host_step(struct host *host)
{
	struct redis *redis = &host->redis;

	if (redis->done && redis->runs_ms == world.ms)
		redis->reply = control_redis_run(world.redis, &redis->call,
						 (world.ms + world.redis_offset_ms) * NS_PER_MS);
	if (redis->done && redis->returns_ms == world.ms)
		end_call(redis, redis->reply && world.ms - redis->runs_ms < TIMEOUT_MS / 2);
	if (host->exchanger && !host->dead && host->wakes_ms <= world.ms)
		exchanger_run(host->exchanger);
	if (host->dead)
		host_kill(host);
}

static void world_run(int64_t ms)
{
	while (ms--) {
		world.ms++;
		for (struct host *host = world.hosts; host < world.hosts + HOSTS; host++)
			host_step(host);
	}
}

static void world_start(uint16_t seed)
{
	world = (struct world){ .redis = control_redis_new(),
				.ms = NS_PER_DAY / NS_PER_MS,
				.random = { 1, seed, seed } };
	for (unsigned int i = 0; i < HOSTS; i++) {
		struct host *host = &world.hosts[i];

		host->config = (struct fleet_config){ .namespace = "test" };
		snprintf(host->config.host, sizeof(host->config.host), "host-%u", i);
		host_start(host);
	}
	world_run(100);
}

static void world_stop(void)
{
	for (struct host *host = world.hosts; host < world.hosts + HOSTS; host++) {
		host_kill(host);
		unlink(host->config.host);
	}
	lua_close(world.redis);
}
