// SPDX-License-Identifier: MIT
#include "control/api/api.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <inttypes.h>
#include <malloc.h>
#include <poll.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "base/keywords.h"
#include "base/log.h"
#include "base/worker.h"

#define MAX_BODY_BYTES (64 << 20) /* lets one request hold a million IPv6 prefixes */
#define MAX_GATEWAY_BODY_BYTES (1 << 20)
#define QUICK_BODY_BYTES (8 << 10) /* longer bodies are parsed on a thread */
#define MAX_CONNECTIONS 256

/* A body that waits for another thread to parse it. */
struct long_body {
	STAILQ_ENTRY(long_body) link;
	struct api_call *call;
	const struct api_route *route;
	struct evbuffer *input;
	size_t size;
	int rc;
	struct error err;
};

/* A parser takes one body at a time, because parsed JSON is several times the size of its text. */
struct parser {
	STAILQ_HEAD(, long_body) bodies;
	struct worker *worker;
	struct long_body *current;
	struct event_base *events;
};

/* The routes of one module. */
struct route_set {
	const struct api_route *routes;
	void *module;
};

struct api {
	struct route_set *route_sets;
	size_t route_set_count;
	struct parser medium, large; /* two, so that a gateway never waits for a huge list */
	struct http_server *http;
	struct sockaddr_un address;
	struct access access;
	const struct hg_nat64 *nat64; /* or NULL */
	struct error problem;	      /* why a group has no access, or "" */
};

static int status_of(int rc)
{
	switch (-rc) {
	case 0:
		return HTTP_OK;
	case EINVAL:
	case ERANGE:
	case E2BIG:
		return HTTP_BADREQUEST;
	case EACCES:
		return 403;
	case ENOENT:
		return HTTP_NOTFOUND;
	case EOPNOTSUPP:
		return HTTP_BADMETHOD;
	case EBUSY:
	case EPERM:
		return 409;
	case ENOSPC:
		return 507;
	default:
		return HTTP_INTERNAL;
	}
}

void api_reserve(struct api_call *call, uint64_t *total, uint64_t amount)
{
	call->reserved_in = total;
	call->reserved = amount;
	*total += amount;
}

void api_finish(struct api_call *call, int rc, const struct error *err)
{
	struct evbuffer *out = evhttp_request_get_output_buffer(call->request);
	CLEANUP(json_decref)
	json_t *failure = rc ? json_pack("{s:o}", "error", json_text(err->text)) : NULL;
	CLEANUP(free) char *text = json_dumps(failure ?: call->reply, JSON_FORMAT);

	if (text)
		evbuffer_add(out, text, strlen(text));
	evbuffer_add(out, "\n", 1);
	http_reply(call->request, status_of(rc), "application/json");
	if (call->reserved_in)
		*call->reserved_in -= call->reserved;
	evhttp_clear_headers(&call->query);
	cleanup_prefixes(&call->prefixes);
	json_decref(call->body);
	json_decref(call->reply);
	free(call);
}

static int socket_of(const struct api_call *call)
{
	struct evhttp_connection *connection = evhttp_request_get_connection(call->request);

	return bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
}

/*
 * Refuses a change whose caller has hung up. That caller timed out, and has reported a failure or,
 * for `pause`, written to the pins itself; a late change would contradict it. Shutting only the
 * sending half does not count, and a gateway may send a ban and not wait.
 */
static int check_caller_waits(const struct api_call *call, const struct api_route *route,
			      struct error *err)
{
	struct pollfd socket = { .fd = socket_of(call) };

	if (route->role == ROLE_GATEWAY || route->method != EVHTTP_REQ_POST ||
	    poll(&socket, 1, 0) <= 0 || !(socket.revents & POLLHUP))
		return 0;
	log_warning("ignoring a request to %s whose caller did not wait (by %s)", route->path,
		    call->caller.s);
	return fail(err, ECANCELED, "the caller has left");
}

static int identify(const struct api *api, struct api_call *call, struct error *err)
{
	int fd = socket_of(call);

	call->caller = access_caller(fd);
	call->role = access_role(&api->access, fd);
	if (call->role == ROLE_NONE)
		return fail(err, EACCES,
			    "permission denied; run this as root, or as a member of `api.group`");
	return 0;
}

void api_add_routes(struct api *api, const struct api_route *routes, void *module)
{
	*array_append(api->route_sets, api->route_set_count) = (struct route_set){ routes, module };
}

void api_follow_nat64(struct api *api, const struct hg_nat64 *nat64)
{
	api->nat64 = nat64;
}

/* Looks only among the routes that the caller's role allows. Sets call->module. */
static int find_route(const struct api *api, struct api_call *call, const struct api_route **out,
		      struct error *err)
{
	const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(call->request)) ?: "";
	bool path_exists = false;

	for (size_t i = 0; i < api->route_set_count; i++) {
		const struct route_set *set = &api->route_sets[i];

		for (const struct api_route *route = set->routes; route->path; route++) {
			if (call->role < route->role || strcmp(route->path, path) != 0)
				continue;
			path_exists = true;
			if (route->method == evhttp_request_get_command(call->request)) {
				call->module = set->module;
				*out = route;
				return 0;
			}
		}
	}
	if (path_exists)
		return fail(err, EOPNOTSUPP, "%s does not take this method", path);
	if (call->role != ROLE_OPERATOR)
		return fail(
			err, EACCES,
			"permission denied: `api.gateway_group` may only ban and trust; run this as root, or as a member of `api.group`");
	return fail(err, ENOENT, "there is no route \"%.200s\"; routes start with /v1/", path);
}

static int read_query(struct api_call *call, struct error *err)
{
	const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(call->request));

	if (evhttp_parse_query_str(query ?: "", &call->query))
		return fail(err, EINVAL, "the query is not KEY=VALUE&KEY=VALUE");
	return 0;
}

static void dispatch(struct api_call *call, const struct api_route *route, int rc,
		     struct error *err)
{
	rc = rc ?: route->handler(call, err);
	if (rc != API_LATER)
		api_finish(call, rc, err);
}

static void parse(void *argument)
{
	struct long_body *body = ((struct parser *)argument)->current;

	body->rc = api_read_body(body->call, body->input, &body->err);
	evbuffer_free(take_pointer(body->input));
	if (body->size > MAX_GATEWAY_BODY_BYTES)
		malloc_trim(0);
}

static void parse_next(struct parser *parser);

static void on_parsed(void *argument)
{
	struct parser *parser = argument;
	CLEANUP(free) struct long_body *body = take_pointer(parser->current);

	STAILQ_REMOVE_HEAD(&parser->bodies, link);
	parser->worker = NULL;
	dispatch(body->call, body->route, body->rc, &body->err);
	parse_next(parser);
}

static void parse_next(struct parser *parser)
{
	if (parser->worker || STAILQ_EMPTY(&parser->bodies))
		return;
	parser->current = STAILQ_FIRST(&parser->bodies);
	parser->worker = worker_start(parser->events, parse, on_parsed, parser);
}

static void parse_later(struct api *api, struct api_call *call, const struct api_route *route,
			struct evbuffer *input)
{
	struct long_body *body = xcalloc(1, sizeof(*body));
	size_t size = evbuffer_get_length(input);
	struct parser *parser = size > MAX_GATEWAY_BODY_BYTES ? &api->large : &api->medium;

	*body = (struct long_body){
		.call = call, .route = route, .input = evbuffer_new(), .size = size
	};
	evbuffer_add_buffer(body->input, input);
	STAILQ_INSERT_TAIL(&parser->bodies, body, link);
	parse_next(parser);
}

static void stop_parser(struct parser *parser)
{
	worker_cancel(parser->worker);
	for (struct long_body *body = STAILQ_FIRST(&parser->bodies), *next; body; body = next) {
		next = STAILQ_NEXT(body, link);
		api_finish(body->call, fail(&body->err, ECANCELED, "the daemon is stopping"),
			   &body->err);
		if (body->input)
			evbuffer_free(body->input);
		free(body);
	}
}

int query_number(const struct evkeyvalq *query, const char *key, uint64_t min, uint64_t max,
		 uint64_t *out, struct error *err)
{
	const char *text = evhttp_find_header(query, key);
	uint64_t number;

	if (!text)
		return 0;
	if (!number_parse(text, max, &number) || number < min)
		return fail(err, EINVAL,
			    "%s takes a number from %" PRIu64 " to %" PRIu64 ", not %s", key, min,
			    max, quoted(text).s);
	*out = number;
	return 0;
}

int query_flag(const struct evkeyvalq *query, const char *key, bool *out, struct error *err)
{
	const char *text = evhttp_find_header(query, key) ?: "false";

	*out = !strcmp(text, "true") || !strcmp(text, "1");
	if (*out || !strcmp(text, "false") || !strcmp(text, "0"))
		return 0;
	return fail(err, EINVAL, "%s takes true or false, not %s", key, quoted(text).s);
}

static void on_request(struct evhttp_request *request, void *argument)
{
	struct api *api = argument;
	struct api_call *call = xcalloc(1, sizeof(*call));
	struct evbuffer *input = evhttp_request_get_input_buffer(request);
	const struct api_route *route = NULL;
	struct error err;

	*call = (struct api_call){ .request = request };
	if (api->nat64)
		call->nat64 = *api->nat64;

	int rc = identify(api, call, &err);

	rc = rc ?: find_route(api, call, &route, &err);
	rc = rc ?: check_caller_waits(call, route, &err);
	rc = rc ?: read_query(call, &err);
	if (!rc && evbuffer_get_length(input) > QUICK_BODY_BYTES)
		parse_later(api, call, route, input);
	else
		dispatch(call, route, rc ?: api_read_body(call, input, &err), &err);
}

static size_t max_body_bytes(int connection, void *api)
{
	enum role role = access_role(&((struct api *)api)->access, connection);

	return role == ROLE_OPERATOR ? MAX_BODY_BYTES : MAX_GATEWAY_BODY_BYTES;
}

const char *api_problem(const struct api *api)
{
	return *api->problem.text ? api->problem.text : NULL;
}

int api_start(struct event_base *events, const struct paths *paths, const struct config *config,
	      struct api **out, struct error *err)
{
	CLEANUP(free) struct api *api = xcalloc(1, sizeof(*api));
	const struct http_service service = { on_request, max_body_bytes, MAX_CONNECTIONS, api };
	int rc = paths_socket(paths, &api->address, err);

	if (rc)
		return rc;
	if (access_resolve(config, &api->access, &api->problem))
		log_warning("%s", api->problem.text);
	api->medium.events = api->large.events = events;
	STAILQ_INIT(&api->medium.bodies);
	STAILQ_INIT(&api->large.bodies);
	/* The caller holds the run folder's lock, so a socket there can only be a dead daemon's. */
	unlink(api->address.sun_path);

	mode_t mask = umask(0177);

	api->http = http_listen(events, &api->address, sizeof(api->address), &service);
	umask(mask);
	if (!api->http)
		return fail(err, errno, "cannot listen on %s: %m", api->address.sun_path);
	rc = access_grant(&api->access, api->address.sun_path, err);
	if (rc)
		api_stop(take_pointer(api));
	else
		*out = take_pointer(api);
	return rc;
}

void api_stop(struct api *api)
{
	if (!api)
		return;
	stop_parser(&api->medium);
	stop_parser(&api->large);
	http_close(api->http);
	unlink(api->address.sun_path);
	free(api->route_sets);
	free(api);
}
