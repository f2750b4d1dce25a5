/* SPDX-License-Identifier: MIT */
/* Serves one client: reads the head of its request, sends the 429 response, and closes. */
#pragma once

#include <event2/event.h>
#include <openssl/ssl.h>

#include "actions/responder/protocol.h"

struct server {
	struct event_base *events;
	SSL_CTX *tls; /* or NULL */
	unsigned int connections;
	unsigned int handshakes; /* TLS handshakes begun during the second @handshake_s */
	uint64_t handshake_s;
	struct response_counts response_counts;
	struct event *report; /* a timer that sends @response_counts to the daemon */
};

/* Serves the client on @fd, and closes it in the end. An @fd of -1 is only counted as busy. */
void connection_serve(struct server *server, int fd, const struct response *response);

/* Schedules a report of the counts. The delay lets one message cover many connections. */
void server_report_soon(struct server *server);
