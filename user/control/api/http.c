// SPDX-License-Identifier: MIT
#include "control/api/http.h"

#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "base/log.h"
#include "base/memory.h"

#define MAX_HEADER_BYTES 8192
#define MAX_HELD_BYTES (128 << 20)     /* for all unanswered requests together */
#define SMALL_REQUEST_BYTES (64 << 10) /* a request this small is served even beyond that */

/*
 * The time that a client has to read a reply and to send the whole of its next request. libevent's
 * own timeout restarts with each byte, so it would never end a client that sends one byte at a
 * time.
 */
static const struct timeval client_timeout = { .tv_sec = 10 };

struct client {
	TAILQ_ENTRY(client) link;
	struct http_server *server;
	struct bufferevent *stream;
	struct evhttp_connection *connection;
	struct event *deadline; /* not pending while a handler owes a reply */
	size_t held_bytes;	/* received since its last reply */
	bool refused;
};

struct http_server {
	struct evhttp *http;
	struct evconnlistener *listener;
	struct http_service service;
	TAILQ_HEAD(, client) clients; /* the most recently answered is last */
	size_t client_count, held_bytes;
	struct event *admit;
	struct bufferevent *new_stream;
};

static void on_deadline(evutil_socket_t fd, short what, void *client)
{
	evhttp_connection_free(((struct client *)client)->connection);
}

/* The request is unfinished, so libevent has nothing to send this reply through. */
static void refuse(struct client *client)
{
	static const char reply[] =
		"HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\n"
		"Retry-After: 1\r\nConnection: close\r\n\r\n"
		"{\"error\": \"other large requests fill the daemon's room for them; try again when they are answered\"}\n";

	client->refused = true;
	send(bufferevent_getfd(client->stream), reply, sizeof(reply) - 1,
	     MSG_DONTWAIT | MSG_NOSIGNAL);
	event_active(client->deadline, EV_TIMEOUT, 0);
}

static void release_bytes(struct client *client)
{
	client->server->held_bytes -= TAKE(client->held_bytes, 0);
}

/* Only the client that crosses the limit is refused, so one of a crowd always gets through. */
static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *argument)
{
	struct client *client = argument;
	struct http_server *server = client->server;

	if (!change->n_added || client->refused)
		return;
	client->held_bytes += change->n_added;
	server->held_bytes += change->n_added;
	if (client->held_bytes > SMALL_REQUEST_BYTES && server->held_bytes > MAX_HELD_BYTES) {
		release_bytes(client);
		refuse(client);
	}
}

static void on_output(struct evbuffer *output, const struct evbuffer_cb_info *change,
		      void *argument)
{
	struct client *client = argument;

	if (!change->n_added || client->refused)
		return;
	release_bytes(client);
	/* Pipelined requests in the input buffer still count as held. */
	client->held_bytes = evbuffer_get_length(bufferevent_get_input(client->stream));
	client->server->held_bytes += client->held_bytes;
	event_base_update_cache_time(event_get_base(client->deadline)); /* the handler took time */
	evtimer_add(client->deadline, &client_timeout);
	TAILQ_REMOVE(&client->server->clients, client, link);
	TAILQ_INSERT_TAIL(&client->server->clients, client, link);
}

static void on_close(struct evhttp_connection *connection, void *argument)
{
	struct client *client = argument;

	evbuffer_remove_cb(bufferevent_get_output(client->stream), on_output, client);
	evbuffer_remove_cb(bufferevent_get_input(client->stream), on_input, client);
	release_bytes(client);
	TAILQ_REMOVE(&client->server->clients, client, link);
	client->server->client_count--;
	event_free(client->deadline);
	free(client);
}

static void close_longest_waiting(struct http_server *server)
{
	struct client *client;

	TAILQ_FOREACH(client, &server->clients, link) {
		if (evtimer_pending(client->deadline, NULL)) {
			evhttp_connection_free(client->connection);
			return;
		}
	}
}

static void on_admit(evutil_socket_t fd, short what, void *argument)
{
	struct http_server *server = argument;
	const struct http_service *service = &server->service;
	struct client *client = xcalloc(1, sizeof(*client));
	size_t max_body_bytes = 0;
	void *connection;

	client->server = server;
	client->stream = server->new_stream;
	bufferevent_getcb(client->stream, NULL, NULL, NULL, &connection);
	client->connection = connection;
	client->deadline = evtimer_new(bufferevent_get_base(client->stream), on_deadline, client);
	evtimer_add(client->deadline, &client_timeout);
	evbuffer_add_cb(bufferevent_get_output(client->stream), on_output, client);
	evbuffer_add_cb(bufferevent_get_input(client->stream), on_input, client);
	evhttp_connection_set_closecb(connection, on_close, client);

	if (service->max_body_bytes)
		max_body_bytes = service->max_body_bytes(bufferevent_getfd(client->stream),
							 service->argument);
	evhttp_connection_set_max_body_size(connection, (ev_ssize_t)max_body_bytes);
	/* If a client pipelines requests and reads no reply, the excess stays in the socket. */
	bufferevent_setwatermark(client->stream, EV_READ, 0, max_body_bytes + 2 * MAX_HEADER_BYTES);

	TAILQ_INSERT_TAIL(&server->clients, client, link);
	if (++server->client_count > service->max_connections)
		close_longest_waiting(server);
	evconnlistener_enable(server->listener);
}

/*
 * libevent 2.1 has no callback for a new connection: it only asks for a bufferevent, and makes the
 * connection that bufferevent's argument after this returns. So on_admit() finishes the job, and
 * nobody else is accepted until then. That also limits a flood of clients to one accept for each
 * turn of the loop.
 */
static struct bufferevent *on_accept(struct event_base *events, void *argument)
{
	struct http_server *server = argument;

	evconnlistener_disable(server->listener);
	event_active(server->admit, EV_TIMEOUT, 0);
	server->new_stream = bufferevent_socket_new(events, -1, BEV_OPT_CLOSE_ON_FREE);
	return server->new_stream;
}

static void on_request(struct evhttp_request *request, void *argument)
{
	struct http_server *server = argument;
	struct client *client;

	TAILQ_FOREACH(client, &server->clients, link) {
		if (client->connection != evhttp_request_get_connection(request))
			continue;
		if (client->refused)
			return; /* its last bytes crossed the limit, and it is about to be closed */
		evtimer_del(client->deadline);
	}
	server->service.handle(request, server->service.argument);
}

static void resume_accepting(evutil_socket_t fd, short what, void *listener)
{
	evconnlistener_enable(listener);
}

/* When descriptors run out, the socket stays readable. Pause accepting, or the loop would spin. */
static void on_accept_error(struct evconnlistener *listener, void *argument)
{
	log_warning("cannot accept a connection: %m");
	evconnlistener_disable(listener);
	event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting,
			listener, &(struct timeval){ .tv_sec = 1 });
}

struct http_server *http_listen(struct event_base *events, const void *address,
				socklen_t address_size, const struct http_service *service)
{
	struct evconnlistener *listener = evconnlistener_new_bind(
		events, NULL, NULL,
		LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE, SOMAXCONN,
		address, (int)address_size);

	if (!listener)
		return NULL;

	struct http_server *server = xcalloc(1, sizeof(*server));

	server->http = evhttp_new(events);
	server->listener = listener;
	server->service = *service;
	server->admit = evtimer_new(events, on_admit, server);
	TAILQ_INIT(&server->clients);
	evhttp_set_max_headers_size(server->http, MAX_HEADER_BYTES);
	evhttp_set_bevcb(server->http, on_accept, server);
	evhttp_set_gencb(server->http, on_request, server);
	evhttp_bind_listener(server->http, listener);
	evconnlistener_set_error_cb(listener, on_accept_error);
	return server;
}

void http_close(struct http_server *server)
{
	if (!server)
		return;
	evhttp_free(server->http);
	event_free(server->admit);
	free(server);
}

void http_reply(struct evhttp_request *request, int status, const char *content_type)
{
	evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", content_type);
	evhttp_send_reply(request, status, NULL, NULL);
}
