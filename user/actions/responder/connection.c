// SPDX-License-Identifier: MIT
/* Every connection is bounded in time and in bytes read, because its client may be hostile. */
#include "actions/responder/connection.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/util.h>
#include <inttypes.h>
#include <openssl/err.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

#define REPORT_DELAY_US 50000

struct connection {
	struct server *server;
	struct response response;
	struct bufferevent *socket;
	struct event *deadline;
	/*
	 * NULL without TLS. It uses memory BIOs, so that every byte it sees counts in @bytes_read.
	 */
	SSL *tls;
	struct evbuffer *request; /* the part of the head not yet parsed, decrypted */
	size_t bytes_read;
	bool has_request_line, wants_body;
	bool answered, client_closed;
};

void server_report_soon(struct server *server)
{
	if (!evtimer_pending(server->report, NULL))
		evtimer_add(server->report, &(struct timeval){ .tv_usec = REPORT_DELAY_US });
}

static void count_ending(struct server *server, enum ending ending)
{
	server->response_counts.by_ending[ending]++;
	server_report_soon(server);
}

/* Frees @connection, and counts it under @ending unless it was counted as answered. */
static void close_connection(struct connection *connection, enum ending ending)
{
	if (!connection->answered)
		count_ending(connection->server, ending);
	connection->server->connections--;
	bufferevent_free(connection->socket);
	event_free(connection->deadline);
	evbuffer_free(connection->request);
	SSL_free(connection->tls);
	free(connection);
}

/* The RateLimit fields are those of draft-ietf-httpapi-ratelimit-headers-11. */
static char *format_response(const struct response *response, bool with_body)
{
	uint64_t now_ns = monotonic_ns();
	uint64_t wait_s =
		response->retry_ns > now_ns ? (response->retry_ns - now_ns - 1) / NS_PER_S + 1 : 1;
	struct text body = text_format("Too many requests. Try again in %" PRIu64 " s.\n", wait_s);
	char date[32];

	evutil_date_rfc1123(date, sizeof(date), NULL);
	return xasprintf("HTTP/1.1 429 Too Many Requests\r\n"
			 "Date: %s\r\n"
			 "Retry-After: %" PRIu64 "\r\n"
			 "RateLimit-Policy: \"%s\";q=%" PRIu64 ";w=%" PRIu64 "\r\n"
			 "RateLimit: \"%s\";r=0;t=%" PRIu64 "\r\n"
			 "X-RateLimit-Limit: %" PRIu64 "\r\n"
			 "X-RateLimit-Remaining: 0\r\n"
			 "X-RateLimit-Reset: %" PRIu64 "\r\n"
			 "Cache-Control: no-store\r\n"
			 "Connection: close\r\n"
			 "Content-Type: text/plain\r\n"
			 "Content-Length: %zu\r\n"
			 "\r\n%s",
			 date, wait_s, response->rule, response->quota, response->window_s,
			 response->rule, wait_s, response->quota, wait_s, strlen(body.s),
			 with_body ? body.s : "");
}

static void send_tls_records(struct connection *connection)
{
	char records[4096];

	for (int size;
	     (size = BIO_read(SSL_get_wbio(connection->tls), records, sizeof(records))) > 0;)
		bufferevent_write(connection->socket, records, size);
}

static void send_response(struct connection *connection)
{
	CLEANUP(free)
	char *response = format_response(&connection->response, connection->wants_body);

	if (connection->tls) {
		SSL_write(connection->tls, response, (int)strlen(response));
		SSL_shutdown(connection->tls);
		send_tls_records(connection);
	} else {
		bufferevent_write(connection->socket, response, strlen(response));
	}
	connection->answered = true;
	count_ending(connection->server, ENDING_ANSWERED);
}

/* Moves @input to connection->request, through TLS if that is on. Returns false if TLS fails. */
static bool receive(struct connection *connection, struct evbuffer *input)
{
	SSL *tls = connection->tls;
	char text[4096];
	int size;

	if (!tls)
		return !evbuffer_add_buffer(connection->request, input);
	while ((size = evbuffer_remove(input, text, sizeof(text))) > 0)
		BIO_write(SSL_get_rbio(tls), text, size);
	ERR_clear_error();
	while ((size = SSL_read(tls, text, sizeof(text))) > 0)
		evbuffer_add(connection->request, text, size);

	int state = SSL_get_error(tls, size);

	send_tls_records(connection);
	return state == SSL_ERROR_WANT_READ || state == SSL_ERROR_ZERO_RETURN;
}

/*
 * Sends the response once the head has ended. Every request gets the same one, so only the first
 * line is looked at. Returns false if that is not HTTP/1.
 */
static bool read_head(struct connection *connection)
{
	while (!connection->answered) {
		size_t length;
		CLEANUP(free)
		char *line = evbuffer_readln(connection->request, &length, EVBUFFER_EOL_CRLF);

		if (!line)
			break;
		if (connection->has_request_line && !length) {
			send_response(connection);
		} else if (!connection->has_request_line && length) {
			if (!strstr(line, " HTTP/1."))
				return false;
			connection->has_request_line = true;
			connection->wants_body = strncmp(line, "HEAD ", strlen("HEAD ")) != 0;
		}
	}
	return true;
}

/*
 * Closing with the body unread would send a reset, which can overtake the response. So the body is
 * discarded up to RESPONDER_MAX_BYTES, and after that the connection idles until its deadline.
 */
static void on_readable(struct bufferevent *socket, void *argument)
{
	struct connection *connection = argument;
	struct evbuffer *input = bufferevent_get_input(socket);

	connection->bytes_read += evbuffer_get_length(input);

	bool at_limit = connection->bytes_read >= RESPONDER_MAX_BYTES;

	if (connection->answered) {
		evbuffer_drain(input, evbuffer_get_length(input));
	} else if (!receive(connection, input) || !read_head(connection) ||
		   (at_limit && !connection->answered)) {
		close_connection(connection, ENDING_BAD_REQUEST);
		return;
	}
	if (at_limit)
		bufferevent_disable(socket, EV_READ);
}

static void on_sent(struct bufferevent *socket, void *argument)
{
	struct connection *connection = argument;

	if (connection->client_closed)
		close_connection(connection, ENDING_ANSWERED);
	else if (connection->answered)
		shutdown(bufferevent_getfd(socket), SHUT_WR);
}

/* A client that has shut down only its sending side still gets the response. */
static void on_closed(struct bufferevent *socket, short what, void *argument)
{
	struct connection *connection = argument;

	connection->client_closed = true;
	if (what != (BEV_EVENT_READING | BEV_EVENT_EOF) || !connection->answered ||
	    !evbuffer_get_length(bufferevent_get_output(socket)))
		close_connection(connection, ENDING_BAD_REQUEST);
}

static void on_deadline(evutil_socket_t fd, short what, void *connection)
{
	close_connection(connection, ENDING_TIMED_OUT);
}

/* Returns a new TLS session, or NULL if this second has had its limit of handshakes. */
static SSL *begin_tls(struct server *server)
{
	uint64_t now_s = monotonic_ns() / NS_PER_S;

	if (server->handshake_s != now_s)
		server->handshakes = 0;
	server->handshake_s = now_s;

	SSL *tls = server->handshakes++ < RESPONDER_HANDSHAKES_PER_S ? SSL_new(server->tls) : NULL;

	if (tls) {
		SSL_set_bio(tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
		SSL_set_accept_state(tls);
	}
	return tls;
}

void connection_serve(struct server *server, int fd, const struct response *response)
{
	bool has_room = fd >= 0 && server->connections < RESPONDER_MAX_CONNECTIONS;
	SSL *tls = has_room && response->tls ? begin_tls(server) : NULL;

	if (!has_room || (response->tls && !tls)) {
		count_ending(server, ENDING_BUSY);
		cleanup_close(&fd);
		return;
	}

	struct connection *connection = xcalloc(1, sizeof(*connection));

	*connection = (struct connection){
		.server = server,
		.response = *response,
		.socket = bufferevent_socket_new(server->events, fd, BEV_OPT_CLOSE_ON_FREE),
		.deadline = evtimer_new(server->events, on_deadline, connection),
		.tls = tls,
		.request = evbuffer_new(),
	};
	server->connections++;
	evtimer_add(connection->deadline, &(struct timeval){ .tv_sec = RESPONDER_CONNECTION_S });
	bufferevent_setcb(connection->socket, on_readable, on_sent, on_closed, connection);
	bufferevent_enable(connection->socket, EV_READ);
}
