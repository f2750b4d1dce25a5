/* SPDX-License-Identifier: MIT */
/* Opens a TCP, TLS or Unix stream without blocking. */
#pragma once

#include <event2/bufferevent.h>
#include <sys/socket.h>

#include "fleet/redis/credentials.h"

/*
 * Is called for each TCP connection before its first packet, and after it has closed, so that XDP
 * can exempt the server's packets from the rules.
 */
typedef void redis_conn_observer(void *context, const struct sockaddr_storage *remote,
				 uint16_t local_port, bool open);

/* The settings that all connections of one client have in common. */
struct redis_conn_setup {
	struct event_base *base;
	const struct fleet_config *config;
	struct credentials credentials;
	bool has_credentials;	       /* They have been read at least once. */
	redis_conn_observer *observer; /* or NULL */
	void *observer_context;
};

/* A TCP connection as the wire shows it, after any NAT on this host. */
struct dial {
	struct sockaddr_storage remote;
	uint16_t local_port;
};

/*
 * Starts to connect to @address, or to the Unix socket @endpoint if @address is NULL. Returns a
 * stream that later reports BEV_EVENT_CONNECTED or an error; or NULL, with @err set.
 */
struct bufferevent *dial_start(const struct redis_conn_setup *setup,
			       const struct endpoint *endpoint,
			       const struct sockaddr_storage *address, struct dial *out,
			       struct error *err);

/* Explains why @stream ended, given its event callback's @events and errno as @code. */
struct error dial_explain(struct bufferevent *stream, short events, int code);
