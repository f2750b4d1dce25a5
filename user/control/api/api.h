/* SPDX-License-Identifier: MIT */
/*
 * The HTTP and JSON API on the Unix socket. It identifies the caller, parses the request, and calls
 * the handler of the route. Each module declares its own routes, and its handlers run on the event
 * loop.
 */
#pragma once

#include <event2/event.h>
#include <event2/keyvalq_struct.h>

#include "base/json.h"
#include "base/paths.h"
#include "config/prefix/prefixes.h"
#include "control/api/access.h"
#include "control/api/http.h"

struct api_call {
	void *module; /* the instance that was given to api_add_routes() with this route */
	struct evhttp_request *request;
	struct text caller; /* for the log */
	enum role role;
	struct evkeyvalq query;
	json_t *body;  /* an object; empty if none was sent */
	json_t *reply; /* the handler sets it on success, or writes the request's output */

	/* The member "prefixes" can be long, so it is read with the body, off the event loop. */
	struct hg_nat64 nat64; /* as in force when the request came */
	struct prefixes prefixes;
	struct error prefixes_error; /* empty if they are well formed */
	uint64_t only_host; /* the last half of the address, if they are one bare IPv6 address */

	uint64_t *reserved_in, reserved; /* see api_reserve() */
};

/* A handler returns this to keep the call, which it ends later with api_finish(). */
#define API_LATER 1

/* Returns 0, API_LATER, or a negative errno, which picks the HTTP status. */
typedef int api_handler(struct api_call *call, struct error *err);

struct api_route {
	enum evhttp_cmd_type method;
	const char *path;
	api_handler *handler;
	enum role role; /* the least role that may call it */
};

struct api;

/* Serves @routes, which end with an empty one. Their handlers find @module in call->module. */
void api_add_routes(struct api *api, const struct api_route *routes, void *module);

/* Makes bare addresses in "prefixes" follow *@nat64, which must last while requests come. */
void api_follow_nat64(struct api *api, const struct hg_nat64 *nat64);

/* Reads the number in the query's @key. If there is no such key, @out stays as it is. */
int query_number(const struct evkeyvalq *query, const char *key, uint64_t min, uint64_t max,
		 uint64_t *out, struct error *err);

/* Reads the query's boolean @key. A missing one reads as false. */
int query_flag(const struct evkeyvalq *query, const char *key, bool *out, struct error *err);

/* Returns why a group that the file names has no access, or NULL. */
const char *api_problem(const struct api *api);

/*
 * Replies, and frees @call. It may be called after the client has gone, but not after api_stop().
 */
void api_finish(struct api_call *call, int rc, const struct error *err);

/* Adds @amount to *@total until @call is answered. A call can reserve once. */
void api_reserve(struct api_call *call, uint64_t *total, uint64_t amount);

/* Fails if @body has a member that is not in @keys, a list separated by spaces. */
int api_check_keys(const json_t *body, const char *keys, struct error *err);

/* Parses @input, and drains it, into the call's body and prefixes. Any thread may call it. */
int api_read_body(struct api_call *call, struct evbuffer *input, struct error *err);

/* Moves the sorted member "prefixes" to @out. It fails if that member is missing or malformed. */
int api_take_prefixes(struct api_call *call, struct prefixes *out, struct error *err);

/* Reads the boolean member @key. A missing member reads as false. */
int api_flag(const json_t *body, const char *key, bool *out, struct error *err);

/* Adds the duration in the member @key to @now_ns. A missing member gives FOREVER_NS. */
int api_deadline(const json_t *body, const char *key, uint64_t now_ns, uint64_t *out_ns,
		 struct error *err);

/* Listens on the socket in @paths, for the groups that @config names. It has no routes yet. */
int api_start(struct event_base *events, const struct paths *paths, const struct config *config,
	      struct api **out, struct error *err);

/* Fails the calls that are still being parsed, and removes the socket. Takes NULL. */
void api_stop(struct api *api);
