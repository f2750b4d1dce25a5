// SPDX-License-Identifier: MIT
#include "actions/respond/respond.h"

#include <errno.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "actions/respond/process.h"
#include "actions/respond/retry_after.h"
#include "base/clock.h"
#include "base/log.h"
#include "control/api/prometheus.h"
#include "control/rules/rules_file.h"
#include "dataplane/maps/respond.h"

#define PERIOD_US 500000

/* A SYN-ACK is repeated once, so a handshake ends within 3 s and a forged one reflects little. */
#define SYN_ACK_RETRIES 1
#define ENTRY_LIFETIME_S 6

_Static_assert(HG_RESPONSES_PER_S *(RESPONDER_CONNECTION_S + 1) <= RESPONDER_MAX_CONNECTIONS &&
		       HG_RESPONSES_PER_S * 2 <= RESPONDER_HANDSHAKES_PER_S,
	       "XDP admits no more connections than the responder can serve");
_Static_assert(HG_RESPONSES_PER_S *(ENTRY_LIFETIME_S + 2) <= HG_MAX_RESPOND_ENTRIES,
	       "every respond entry has room");

struct respond {
	struct event_base *events;
	struct dataplane *dataplane;
	const struct rules_in_force *rules;
	const struct explainer *explainer;

	struct certificate *certificate, *next_certificate;
	struct error certificate_fault,
		next_certificate_fault; /* why it could not be read, or "" */
	struct responder_process *process, *next_process;

	int link; /* -1 until a rule first responds; then kept for handshakes in flight */
	struct evconnlistener *listeners[HG_FAMILIES];
	struct event *timer, *counts_ready;

	struct error problem; /* why XDP has no listener although a rule responds, or "" */
	struct response_counts response_counts;
	uint64_t restarts;
};

static bool is_needed(const struct respond *respond, const struct config *config)
{
	for (size_t i = 0; i < config->rule_count; i++)
		if (config->rules[i].action == ACTION_RESPOND)
			return !respond->rules->observe && !config->observe;
	return false;
}

static bool is_needed_now(const struct respond *respond)
{
	return is_needed(respond, respond->rules->ruleset->config);
}

/*
 * Takes the listeners away from XDP, which then drops these connections until on_timer() finds that
 * the responder works again.
 */
static void withdraw_listeners(struct respond *respond, const char *why)
{
	if (strcmp(respond->problem.text, why) != 0)
		log_warning("the responder is out, so its connections are dropped: %s", why);
	error_set(&respond->problem, "%s", why);
	for (size_t family = 0; family < HG_FAMILIES; family++) {
		respond_map_offer(respond->dataplane, family, -1, NULL);
		if (respond->listeners[family])
			evconnlistener_disable(respond->listeners[family]);
	}
}

static int offer_listeners(struct respond *respond, struct error *err)
{
	int rc = 0;

	for (size_t family = 0; !rc && family < HG_FAMILIES; family++) {
		struct evconnlistener *listener = respond->listeners[family];

		if (!listener)
			continue;
		evconnlistener_enable(listener);
		rc = respond_map_offer(respond->dataplane, family, evconnlistener_get_fd(listener),
				       err);
	}
	return rc;
}

static void on_connection(struct evconnlistener *listener, evutil_socket_t fd,
			  struct sockaddr *peer, int peer_size, void *argument)
{
	struct respond *respond = argument;
	struct response response = { 0 };
	struct sockaddr_storage local;

	if (!getsockname(fd, (void *)&local, &(socklen_t){ sizeof(local) }) &&
	    response_for(respond->explainer, peer, (void *)&local, &response) &&
	    responder_process_hand_over(respond->process, fd, &response)) {
		respond->response_counts.by_ending[ENDING_BUSY]++;
		withdraw_listeners(respond, "it does not keep up");
	}
	close(fd);
}

static void on_accept_error(struct evconnlistener *listener, void *respond)
{
	withdraw_listeners(respond,
			   text_format("cannot accept a connection: %s", strerror(errno)).s);
}

static int set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value));
}

/*
 * sk_lookup ignores a listener's address, so this one binds to loopback, which no other host can
 * reach. Its connections occupy the gateway's port, and without SO_REUSEADDR they would keep the
 * gateway from restarting.
 */
static int listen_on_loopback(struct respond *respond, enum hg_family family, struct error *err)
{
	struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	struct sockaddr_in ipv4 = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	const struct sockaddr *address = family == HG_IPV4 ? (void *)&ipv4 : (void *)&ipv6;
	CLEANUP(close)
	int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 && errno == EAFNOSUPPORT)
		return 0;
	if (fd < 0 || set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
	    set_option(fd, IPPROTO_IP, IP_FREEBIND, 1) ||
	    set_option(fd, IPPROTO_TCP, TCP_SYNCNT, SYN_ACK_RETRIES) ||
	    bind(fd, address, family == HG_IPV4 ? sizeof(ipv4) : sizeof(ipv6)) ||
	    listen(fd, SOMAXCONN))
		return fail(err, errno, "cannot listen on a loopback port: %m");
	respond->listeners[family] = evconnlistener_new(
		respond->events, on_connection, respond,
		LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_DISABLED, 0, take_fd(fd));
	evconnlistener_set_error_cb(respond->listeners[family], on_accept_error);
	return 0;
}

static void close_listeners(struct respond *respond)
{
	for (size_t family = 0; family < HG_FAMILIES; family++)
		if (respond->listeners[family])
			evconnlistener_free(take_pointer(respond->listeners[family]));
}

static struct text stop_process(struct respond *respond)
{
	if (respond->counts_ready)
		event_free(take_pointer(respond->counts_ready));
	return responder_process_stop(take_pointer(respond->process));
}

static void on_counts(evutil_socket_t fd, short what, void *argument)
{
	struct respond *respond = argument;

	if (responder_process_read_counts(respond->process, &respond->response_counts))
		return;
	respond->restarts++;
	withdraw_listeners(respond, text_format("it died (%s)", stop_process(respond).s).s);
}

/* Creates whichever of the link, the listeners and the process is missing, without telling XDP. */
static int create_missing(struct respond *respond, struct error *err)
{
	int rc = 0;

	if (respond->link < 0)
		respond->link = respond_map_attach(respond->dataplane, err);
	if (respond->link < 0)
		return respond->link;
	for (size_t family = 0; !rc && family < HG_FAMILIES; family++)
		if (!respond->listeners[family])
			rc = listen_on_loopback(respond, family, err);
	if (!rc && !respond->next_process && (!respond->process || respond->next_certificate))
		rc = responder_process_start(respond->next_certificate ?: respond->certificate,
					     &respond->next_process, err);
	return rc;
}

/* Switches to the prepared process, if there is one, and gives XDP the listeners. */
static void serve(struct respond *respond)
{
	struct error err;
	int rc = create_missing(respond, &err);

	if (respond->next_process) {
		stop_process(respond);
		respond->process = take_pointer(respond->next_process);
		respond->counts_ready = event_new(respond->events, respond->process->channel,
						  EV_READ | EV_PERSIST, on_counts, respond);
		event_add(respond->counts_ready, NULL);
	}
	if (!rc && !responder_process_has_room(respond->process))
		rc = fail(&err, EAGAIN, "it does not keep up");
	rc = rc ?: respond_map_pin(respond->dataplane, respond->link, &err);
	rc = rc ?: offer_listeners(respond, &err);
	if (rc)
		withdraw_listeners(respond, err.text);
	else if (*respond->problem.text)
		log_info("the responder is back");
	if (!rc)
		respond->problem.text[0] = '\0';
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
	struct respond *respond = argument;

	respond_map_sweep(respond->dataplane, monotonic_ns(), ENTRY_LIFETIME_S * NS_PER_S);
	if (*respond->problem.text)
		serve(respond);
}

struct respond *respond_new(struct event_base *events, struct dataplane *dataplane,
			    const struct rules_in_force *rules, const struct explainer *explainer)
{
	struct respond *respond = xcalloc(1, sizeof(*respond));

	respond->events = events;
	respond->dataplane = dataplane;
	respond->rules = rules;
	respond->explainer = explainer;
	respond->link = -1;
	respond->timer = event_new(events, -1, EV_PERSIST, on_timer, respond);
	return respond;
}

void respond_free(struct respond *respond)
{
	if (!respond)
		return;
	respond_discard(respond);
	close_listeners(respond);
	stop_process(respond);
	cleanup_close(&respond->link);
	certificate_free(respond->certificate);
	event_free(respond->timer);
	free(respond);
}

/* Unless the change is @requested, a bad certificate costs only HTTPS, or leaves the old one. */
static int read_certificate(struct respond *respond, const struct config *config, bool requested,
			    struct error *err)
{
	if (!rules_file_certificate(config, &respond->next_certificate, err)) {
		*respond->next_certificate_fault.text = '\0';
		return 0;
	}
	if (requested)
		return -EINVAL;
	log_warning("%s", err->text);
	respond->next_certificate_fault = *err;
	return respond->certificate ? 0 :
				      certificate_read(NULL, NULL, &respond->next_certificate, err);
}

/*
 * Configs that derive from one file share its strings, so the comparison of pointers tells a `set`,
 * which must not read the disk, from a reload.
 */
int respond_prepare(struct respond *respond, const struct config *config, bool requested,
		    struct error *err)
{
	const struct responder_tls *tls = &config->responder_tls;
	struct certificate **next = &respond->next_certificate;

	respond->next_certificate_fault = respond->certificate_fault;
	if ((!respond->certificate ||
	     tls->cert != respond->rules->ruleset->config->responder_tls.cert) &&
	    read_certificate(respond, config, requested, err))
		return -EINVAL;
	if (*next && respond->certificate && !memcmp(*next, respond->certificate, sizeof(**next)))
		certificate_free(take_pointer(*next));
	if (is_needed(respond, config) && create_missing(respond, err))
		return fail(err, ECHILD, "the responder cannot start: %s", err->text);
	return 0;
}

void respond_discard(struct respond *respond)
{
	certificate_free(take_pointer(respond->next_certificate));
	responder_process_stop(take_pointer(respond->next_process));
}

bool respond_commit(struct respond *respond)
{
	bool renewed = respond->next_certificate;

	respond->certificate_fault = respond->next_certificate_fault;
	if (renewed) {
		certificate_free(respond->certificate);
		respond->certificate = take_pointer(respond->next_certificate);
	}
	if (is_needed_now(respond)) {
		serve(respond);
		event_add(respond->timer, &(struct timeval){ .tv_usec = PERIOD_US });
		return renewed;
	}
	event_del(respond->timer);
	close_listeners(respond);
	stop_process(respond);
	respond->problem.text[0] = '\0';
	if (respond->link < 0)
		respond_map_pin(respond->dataplane, -1, NULL);
	return renewed;
}

void respond_report(const struct respond *respond, struct status *status)
{
	if (*respond->certificate_fault.text)
		status_problem(status,
			       "the responder has no new certificate until a reload reads one: %s",
			       respond->certificate_fault.text);
	if (!is_needed_now(respond))
		return;
	status->responder = xcalloc(1, sizeof(*status->responder));
	*status->responder = (struct status_responder){
		.up = !*respond->problem.text,
		.pid = respond->process ? respond->process->pid : 0,
		.tls = respond->certificate->chain[0],
		.answered = respond->response_counts.by_ending[ENDING_ANSWERED],
	};
	if (*respond->problem.text)
		status_problem(status, "the responder is out, so its connections are dropped: %s",
			       respond->problem.text);
}

void respond_metrics(const struct respond *respond, struct evbuffer *out)
{
	static const char *const results[ENDING_COUNT] = {
		[ENDING_ANSWERED] = "answered",
		[ENDING_BAD_REQUEST] = "bad-request",
		[ENDING_TIMED_OUT] = "timed-out",
		[ENDING_BUSY] = "busy",
	};

	if (!is_needed_now(respond))
		return;
	metric_add(metric_begin(out, "responder_up", "Whether the responder can take connections."),
		   !*respond->problem.text);
	metric_add(metric_begin(out, "responder_restarts_total", "Times that the responder died."),
		   respond->restarts);

	struct metric metric = metric_begin(out, "responder_connections_total",
					    "Connections to the responder, by what came of them.");

	for (size_t i = 0; i < ENDING_COUNT; i++)
		metric_add(metric, respond->response_counts.by_ending[i], "result", results[i]);
}
