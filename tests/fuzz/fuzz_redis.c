// SPDX-License-Identifier: MIT
/*
 * The Redis client, against a server that answers whatever it likes. The input is a byte that picks
 * the mode, and then the answers to successive writes, each ended by a "~".
 *
 * The linker puts the __wrap_ functions in place of the real ones, so that an address in a
 * redirection is never looked up or connected to.
 */
#include <event2/buffer.h>
#include <math.h>

#include "fleet/entries/exchanger.h"
#include "fleet/redis/dial.h"
#include "fleet/sync/report.h"
#include "fleet/redis/resolve.h"
#include "fuzz.h"

#define LOOP_ROUNDS 8

static struct {
	const uint8_t *next, *end;
	struct bufferevent **streams;
	size_t stream_count;
} server;

struct lookup {
	struct event *timer;
	resolve_done *done;
	void *context;
};

void __wrap_resolve_cancel(struct lookup *lookup)
{
	event_free(lookup->timer);
	free(lookup);
}

static void on_resolved(evutil_socket_t fd, short events, void *context)
{
	const struct lookup lookup = *(struct lookup *)context;

	__wrap_resolve_cancel(context);
	lookup.done(lookup.context, &(struct addresses){ .count = 1 });
}

struct lookup *__wrap_resolve_start(struct event_base *base, const struct endpoint *endpoint,
				    resolve_done *done, void *context)
{
	struct lookup *lookup = xcalloc(1, sizeof(*lookup));

	*lookup = (struct lookup){ evtimer_new(base, on_resolved, lookup), done, context };
	event_active(lookup->timer, EV_TIMEOUT, 0);
	return lookup;
}

static void on_command(struct bufferevent *stream, void *unused)
{
	const uint8_t *end = memchr(server.next, '~', server.end - server.next);

	evbuffer_drain(bufferevent_get_input(stream), SIZE_MAX);
	if (!end)
		return;
	bufferevent_write(stream, server.next, end - server.next);
	server.next = end + 1;
}

static void on_connected(evutil_socket_t fd, short events, void *stream)
{
	bufferevent_trigger_event(stream, BEV_EVENT_CONNECTED, 0);
	bufferevent_decref(stream);
}

struct bufferevent *__wrap_dial_start(const struct redis_conn_setup *setup,
				      const struct endpoint *endpoint,
				      const struct sockaddr_storage *address, struct dial *out,
				      struct error *err)
{
	struct bufferevent *pair[2];

	bufferevent_pair_new(setup->base, 0, pair);
	bufferevent_setcb(pair[1], on_command, NULL, NULL, NULL);
	bufferevent_enable(pair[1], EV_READ);
	*array_append(server.streams, server.stream_count) = pair[1];
	bufferevent_incref(pair[0]);
	event_base_once(setup->base, -1, EV_TIMEOUT, on_connected, pair[0], NULL);
	return pair[0];
}

static struct text digest(void *unused)
{
	return (struct text){ "digest" };
}

static void apply(void *unused, struct entry *entries, size_t count, int64_t now_ms,
		  struct error *err)
{
	for (const struct entry *entry = entries; entry < entries + count; entry++) {
		assert(memchr(entry->name, 0, sizeof(entry->name)) && !strchr(entry->name, '\n'));
		assert(memchr(entry->text, 0, sizeof(entry->text)) && !strchr(entry->text, '\n'));
		assert(entry->expires_ms >= 0 && entry->keep_ms >= 0);
	}
}

static void on_heard(void *unused, uint32_t hosts, const char *problem)
{
	assert(!problem || !strchr(problem, '\n'));
}

static uint64_t read_clock(void *unused, clockid_t clock)
{
	return clock_ns(clock);
}

static void wake(void *unused, uint64_t delay_ns)
{
}

static void get_change(void *unused, size_t index, struct entry_change *out)
{
	*out = (struct entry_change){ .name = "ban prefix owner",
				      .text = "text",
				      .lasts_ms = 1000 };
}

static void on_published(void *answers, size_t changed, const char *problem)
{
	++*(int *)answers;
}

static void on_balance(void *answers, int code, const redisReply *reply)
{
	const struct shared_limit limit = { .rate = 100, .burst = 100, .packet = 1 };

	++*(int *)answers;
	if (code || reply->type != REDIS_REPLY_STRING ||
	    reply->len != sizeof(struct shared_balance))
		return;

	const struct shared_balance balance = balance_read(reply->str, &limit);

	assert(isfinite(balance.level) && balance.level <= limit.burst &&
	       isfinite(balance.throttled));
	quota_make(&limit, balance, 0, NS_PER_S, NS_PER_S, 0.5);
}

static void run_loop(struct event_base *base, struct exchanger *exchanger)
{
	for (int round = 0; round < LOOP_ROUNDS; round++) {
		if (exchanger)
			exchanger_run(exchanger);
		event_base_loop(base, EVLOOP_NONBLOCK);
	}
}

/* Every call must be answered exactly once, if only by the shutdown. */
static void converse(struct event_base *base, const struct fleet_config *config)
{
	const struct exchanger_hooks hooks = { NULL, read_clock, wake, digest, apply, on_heard };
	const struct script_call charge = { SCRIPT_BUCKETS, 0, &(struct blob){ "key", 3 }, 1, 1 };
	struct mirror *mirror = mirror_open(":memory:", config->namespace);
	int calls = 1, answers = 0;
	struct redis *redis = redis_open(base, config, NULL, NULL);
	struct exchanger *exchanger = exchanger_start(redis, mirror, config, &hooks);

	run_loop(base, exchanger);
	calls += !redis_call(redis, &charge, on_balance, &answers);
	run_loop(base, exchanger);
	exchanger_publish(exchanger, &(struct change_list){ .context = &answers,
							    .count = 1,
							    .get = get_change,
							    .done = on_published });
	run_loop(base, exchanger);

	redis_close(redis);
	exchanger_free(exchanger);
	mirror_close(mirror);
	assert(answers == calls);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct fleet_config config = { .servers = { { "redis.invalid", 6379 } },
					      .server_count = 1,
					      .master = "master",
					      .namespace = "fuzz",
					      .host = "host" };

	if (!size)
		return 0;

	struct event_base *base = event_base_new();

	config.mode = data[0] % (REDIS_CLUSTER + 1);
	server = (__typeof__(server)){ .next = data + 1, .end = data + size };
	converse(base, &config);
	for (size_t i = 0; i < server.stream_count; i++)
		bufferevent_free(server.streams[i]);
	free(server.streams);
	run_loop(base, NULL);
	event_base_free(base);
	return 0;
}
