// SPDX-License-Identifier: MIT
/*
 * A connection goes through these steps, each with a deadline: resolve the name, open the stream,
 * log in (the greeting), and then one for each reply. Any failure ends in redis_conn_fail().
 */
#include "fleet/redis/connection.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <netdb.h>
#include <stdarg.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "base/memory.h"
#include "base/timer.h"
#include "fleet/redis/reader.h"
#include "fleet/redis/resolve.h"

#define FIRST_BACKOFF_NS (50 * NS_PER_MS)
#define LAST_BACKOFF_NS NS_PER_S

struct request {
	STAILQ_ENTRY(request) next;
	redis_conn_done *done;
	void *context;
};

struct redis_conn {
	struct redis_conn_setup *setup;
	struct endpoint endpoint;
	enum redis_conn_role role;

	struct lookup *lookup;
	struct addresses addresses;
	size_t address_index; /* advances when a connection fails to open */

	struct bufferevent *stream;
	struct dial dial;
	redisReader *reader;
	size_t reply_bytes;
	unsigned int greetings_due; /* replies still to come for AUTH, and for PING or ROLE */
	bool ready;

	STAILQ_HEAD(, request) requests;
	/*
	 * Commands wait here until the server has answered the greeting. A frozen server thus gets
	 * none that it could run long after they were given up.
	 */
	struct evbuffer *held;
	struct event *timer;
	/* the deadline, which applies while a request waits */
	uint64_t step_began_ns, step_limit_ns;

	uint64_t backoff_ns, retry_ns;
	struct error error;
};

static void begin_step(struct redis_conn *conn, uint64_t limit_ns)
{
	conn->step_began_ns = monotonic_ns();
	conn->step_limit_ns = limit_ns;
}

static uint64_t step_left_ns(const struct redis_conn *conn)
{
	return conn->step_limit_ns - MIN(monotonic_ns() - conn->step_began_ns, conn->step_limit_ns);
}

static void watch_deadline(struct redis_conn *conn)
{
	if (STAILQ_EMPTY(&conn->requests))
		event_del(conn->timer);
	else
		timer_set(conn->timer, step_left_ns(conn));
}

static void finish_oldest(struct redis_conn *conn, const redisReply *reply)
{
	CLEANUP(free) struct request *request = STAILQ_FIRST(&conn->requests);

	STAILQ_REMOVE_HEAD(&conn->requests, next);
	request->done(request->context, reply);
}

static void close_stream(struct redis_conn *conn)
{
	const struct redis_conn_setup *setup = conn->setup;

	if (!conn->stream)
		return;
	bufferevent_free(take_pointer(conn->stream));
	redisReaderFree(conn->reader);
	if (setup->observer && conn->endpoint.port)
		setup->observer(setup->observer_context, &conn->dial.remote, conn->dial.local_port,
				false);
	conn->address_index += !conn->ready;
	conn->ready = false;
}

void redis_conn_fail(struct redis_conn *conn, const char *format, ...)
{
	char cause[512];
	va_list args;

	va_start(args, format);
	vsnprintf(cause, sizeof(cause), format, args);
	va_end(args);
	text_make_printable(cause);
	error_set(&conn->error, "%s %s: %s",
		  conn->role == REDIS_CONN_SENTINEL ? "Sentinel" : "Redis",
		  endpoint_text(&conn->endpoint).s, cause);

	close_stream(conn);
	evbuffer_drain(conn->held, evbuffer_get_length(conn->held));
	event_del(conn->timer);
	conn->backoff_ns = MIN(MAX(2 * conn->backoff_ns, FIRST_BACKOFF_NS), LAST_BACKOFF_NS);
	/* Back off without end for now, so that the callbacks cannot queue another request. */
	conn->retry_ns = UINT64_MAX;
	while (!STAILQ_EMPTY(&conn->requests))
		finish_oldest(conn, NULL);
	conn->retry_ns =
		monotonic_ns() + conn->backoff_ns / 2 + arc4random_uniform(conn->backoff_ns / 2);
}

bool reply_is_error(const redisReply *reply, const char *word)
{
	return reply->type == REDIS_REPLY_ERROR && !strncmp(reply->str, word, strlen(word));
}

static bool says_master(const redisReply *reply)
{
	return reply->type == REDIS_REPLY_ARRAY && reply->elements &&
	       reply->element[0]->type == REDIS_REPLY_STRING &&
	       !strcmp(reply->element[0]->str, "master");
}

static void on_greeting(struct redis_conn *conn, const redisReply *reply)
{
	/* A server that turns the connection away says so before it reads any command. */
	if (reply_is_error(reply, "ERR max number of clients")) {
		redis_conn_fail(conn, "max number of clients reached: raise its `maxclients`");
	} else if (reply_is_error(reply, "DENIED")) {
		redis_conn_fail(conn,
				"is in protected mode: give it a password, and set password_file");
	} else if (--conn->greetings_due) {
		/*
		 * This is the reply to AUTH. A sentinel often has no password, so it may refuse
		 * ours. The reply is not shown, because it may quote the password.
		 */
		if (reply->type == REDIS_REPLY_ERROR && conn->role != REDIS_CONN_SENTINEL)
			redis_conn_fail(conn,
					"authentication failed: check username and password_file");
	} else if (reply_is_error(reply, "NOAUTH")) {
		redis_conn_fail(conn, "authentication required: check username and password_file");
	} else if (reply->type == REDIS_REPLY_ERROR) {
		redis_conn_fail(conn, "%s", reply->str);
	} else if (conn->role == REDIS_CONN_MASTER && !says_master(reply)) {
		redis_conn_fail(conn, "not a master, though Sentinel named it");
	} else {
		conn->ready = true;
		bufferevent_write_buffer(conn->stream, conn->held);
	}
}

static void on_reply(struct redis_conn *conn, const redisReply *reply)
{
	conn->reply_bytes = 0;
	begin_step(conn, REDIS_CONN_DEADLINE_NS);
	if (!conn->ready) {
		on_greeting(conn, reply);
	} else if (STAILQ_EMPTY(&conn->requests)) {
		redis_conn_fail(conn, "sent an answer to no command");
	} else {
		if (reply->type != REDIS_REPLY_ERROR)
			conn->backoff_ns = 0;
		finish_oldest(conn, reply);
	}
}

static void feed_reader(struct redis_conn *conn, const char *bytes, size_t size)
{
	void *reply;

	conn->reply_bytes += size;
	if (conn->reply_bytes > REDIS_MAX_REPLY_BYTES)
		return redis_conn_fail(conn, "sent an answer of more than %s",
				       text_bytes(REDIS_MAX_REPLY_BYTES).s);
	redisReaderFeed(conn->reader, bytes, size);
	while (conn->stream) {
		if (redisReaderGetReply(conn->reader, &reply) != REDIS_OK)
			return redis_conn_fail(conn, "sent an unreadable answer: check the port");
		if (!reply)
			break;
		on_reply(conn, reply);
		freeReplyObject(reply);
	}
}

static void on_readable(struct bufferevent *stream, void *context)
{
	struct redis_conn *conn = context;
	char chunk[16384];
	size_t size;

	while (conn->stream && (size = bufferevent_read(stream, chunk, sizeof(chunk))))
		feed_reader(conn, chunk, size);
	watch_deadline(conn);
}

static void send_greeting(struct redis_conn *conn, int count, const char **words)
{
	CLEANUP(free) char *command = NULL;
	size_t size = redisFormatCommandArgv(&command, count, words, NULL);

	bufferevent_write(conn->stream, command, size);
	explicit_bzero(command, size);
	conn->greetings_due++;
}

static void on_connected(struct redis_conn *conn)
{
	const struct fleet_config *config = conn->setup->config;
	const char *password = conn->setup->credentials.password;

	if (config->tls && !credentials_name_matches(bufferevent_openssl_get_ssl(conn->stream),
						     config, &conn->endpoint))
		return redis_conn_fail(
			conn, "its certificate is for another host name: use the name in it");
	if (*config->username)
		send_greeting(conn, 3, (const char *[]){ "AUTH", config->username, password });
	else if (*password)
		send_greeting(conn, 2, (const char *[]){ "AUTH", password });
	send_greeting(conn, 1,
		      (const char *[]){ conn->role == REDIS_CONN_MASTER ? "ROLE" : "PING" });
	begin_step(conn, REDIS_CONN_DEADLINE_NS);
	watch_deadline(conn);
}

/*
 * Writing the greeting can fail before the server's reason for closing has been read, so this looks
 * for one in the socket.
 */
static void on_broken(struct redis_conn *conn, short events)
{
	const struct error why = dial_explain(conn->stream, events, errno);

	if (conn->greetings_due && !conn->setup->config->tls) {
		char reason[2048];
		ssize_t size = recv(bufferevent_getfd(conn->stream), reason, sizeof(reason), 0);

		if (size > 0)
			feed_reader(conn, reason, size);
	}
	if (conn->stream)
		redis_conn_fail(conn, "%s", why.text);
}

static void on_event(struct bufferevent *stream, short events, void *context)
{
	struct redis_conn *conn = context;

	if (events & BEV_EVENT_CONNECTED)
		on_connected(conn);
	else
		on_broken(conn, events);
}

static void open_stream(struct redis_conn *conn, const struct sockaddr_storage *address)
{
	struct redis_conn_setup *setup = conn->setup;
	struct error err;

	/* The credentials are read each time, since they may be rotated. If that fails, old ones
	 * stay. */
	setup->has_credentials |= !credentials_load(&setup->credentials, setup->config, &err);
	if (!setup->has_credentials)
		return redis_conn_fail(conn, "%s", err.text);
	conn->stream = dial_start(setup, &conn->endpoint, address, &conn->dial, &err);
	if (!conn->stream) {
		conn->address_index++;
		return redis_conn_fail(conn, "%s", err.text);
	}
	conn->reader = reader_new();
	conn->reply_bytes = conn->greetings_due = 0;
	bufferevent_setcb(conn->stream, on_readable, NULL, on_event, conn);
	bufferevent_enable(conn->stream, EV_READ | EV_WRITE);
	begin_step(conn, REDIS_CONN_OPEN_DEADLINE_NS);
	watch_deadline(conn);
}

static void open_next_address(struct redis_conn *conn)
{
	open_stream(conn, &conn->addresses.items[conn->address_index % conn->addresses.count]);
}

static void on_resolved(void *context, const struct addresses *addresses)
{
	struct redis_conn *conn = context;

	conn->lookup = NULL;
	if (addresses->count)
		conn->addresses = *addresses;
	if (conn->stream || STAILQ_EMPTY(&conn->requests))
		return;
	/* DNS may be down because of the same attack, so fall back on the last known addresses. */
	if (conn->addresses.count)
		open_next_address(conn);
	else
		redis_conn_fail(conn, "cannot resolve the name: %s",
				gai_strerror(addresses->error));
}

static void start_connecting(struct redis_conn *conn)
{
	if (!conn->endpoint.port) {
		open_stream(conn, NULL);
	} else if (!conn->lookup) {
		conn->lookup = resolve_start(conn->setup->base, &conn->endpoint, on_resolved, conn);
		if (!conn->lookup)
			redis_conn_fail(conn, "cannot resolve the name: %s", strerror(errno));
	} else if (conn->addresses.count) {
		open_next_address(conn); /* an earlier lookup is stuck, so do not wait for it */
	}
}

static void on_timer(evutil_socket_t fd, short events, void *context)
{
	struct redis_conn *conn = context;

	/* The deadline starts when connecting does: a busy event loop is not the server's fault. */
	if (!conn->stream && !conn->lookup)
		begin_step(conn, REDIS_CONN_DEADLINE_NS);
	if (!step_left_ns(conn))
		return redis_conn_fail(conn, "no answer%s within %s",
				       conn->lookup && !conn->stream ? " from DNS" : "",
				       text_rough_time(conn->step_limit_ns).s);
	watch_deadline(conn);
	if (!conn->stream)
		start_connecting(conn);
}

bool redis_conn_send(struct redis_conn *conn, const char *command, size_t size,
		     redis_conn_done *done, void *context)
{
	bool first = STAILQ_EMPTY(&conn->requests);
	struct request *request;

	if (redis_conn_is_backing_off(conn))
		return false;
	request = xcalloc(1, sizeof(*request));
	*request = (struct request){ .done = done, .context = context };
	STAILQ_INSERT_TAIL(&conn->requests, request, next);
	evbuffer_add(conn->ready ? bufferevent_get_output(conn->stream) : conn->held, command,
		     size);
	/*
	 * The timer does the connecting, because that can fail at once and @done must not be called
	 * from here.
	 */
	if (first) {
		begin_step(conn, REDIS_CONN_DEADLINE_NS);
		timer_set(conn->timer, conn->stream ? REDIS_CONN_DEADLINE_NS : 0);
	}
	return true;
}

struct redis_conn *redis_conn_new(struct redis_conn_setup *setup, const struct endpoint *endpoint,
				  enum redis_conn_role role)
{
	struct redis_conn *conn = xcalloc(1, sizeof(*conn));

	conn->setup = setup;
	conn->endpoint = *endpoint;
	conn->role = role;
	conn->held = evbuffer_new();
	conn->timer = evtimer_new(setup->base, on_timer, conn);
	STAILQ_INIT(&conn->requests);
	return conn;
}

void redis_conn_free(struct redis_conn *conn)
{
	redis_conn_fail(conn, "no longer in use");
	if (conn->lookup)
		resolve_cancel(conn->lookup);
	event_free(conn->timer);
	evbuffer_free(conn->held);
	free(conn);
}

bool redis_conn_is_backing_off(const struct redis_conn *conn)
{
	return monotonic_ns() < conn->retry_ns;
}

bool redis_conn_is_closed(const struct redis_conn *conn)
{
	return !conn->stream && STAILQ_EMPTY(&conn->requests);
}

const struct endpoint *redis_conn_endpoint(const struct redis_conn *conn)
{
	return &conn->endpoint;
}

const char *redis_conn_error(const struct redis_conn *conn)
{
	return conn->error.text;
}
