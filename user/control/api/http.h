/* SPDX-License-Identifier: MIT */
/*
 * The HTTP server behind the API and the metrics port. It bounds the time, memory and connections
 * that clients can take, so that none of them can hold up the daemon.
 */
#pragma once

#include <event2/buffer.h>
#include <event2/http.h>
#include <sys/socket.h>

struct http_service {
	void (*handle)(struct evhttp_request *request, void *argument);
	size_t (*max_body_bytes)(int connection, void *argument); /* NULL refuses any body */
	size_t max_connections; /* beyond it, the longest idle connection is closed */
	void *argument;
};

/* Returns NULL and sets errno if it cannot listen. */
struct http_server *http_listen(struct event_base *events, const void *address,
				socklen_t address_size, const struct http_service *service);
void http_close(struct http_server *server);

/* Sends what is in the request's output buffer. */
void http_reply(struct evhttp_request *request, int status, const char *content_type);
