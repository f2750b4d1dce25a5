// SPDX-License-Identifier: MIT
/* Writes the metrics that come from the kernel's state, and serves GET /metrics. */
#include "observe/traffic/metrics.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "control/api/http.h"
#include "control/api/prometheus.h"
#include "control/attach/pause.h"
#include "dataplane/counters.h"
#include "dataplane/hooks/pinned_link.h"
#include "dataplane/maps/inspect.h"
#include "dataplane/maps/protect.h"
#include "dataplane/optional.h"

#define RETRY_S 2
/* Scrapers must not use up the file descriptors that the API needs. */
#define MAX_CONNECTIONS 64

struct metrics {
	struct metrics_options options;
	struct sockaddr_storage address;
	struct text address_text;
	struct http_server *http;
	struct event *retry;
	struct error problem; /* why @http is NULL */
};

static const char *const family_names[HG_FAMILIES] = { "ipv4", "ipv6" };

/* A series that can occur is written even at zero, so that rate() sees its first packets. */
static bool can_occur(const struct hg_policy *policy, uint32_t reason, enum hg_verdict verdict)
{
	if (policy->observe)
		return verdict == HG_PASS;
	if (reason == HG_REASON_PROTECT)
		return policy->protect &&
		       verdict == (policy->protect == HG_PROTECT_ON ? HG_DROP : HG_PASS);
	if (reason < HG_REASON_RULE)
		return verdict == hg_verdict_for(reason);

	enum hg_verdict own = policy->rules[reason - HG_REASON_RULE].verdict;

	return verdict == own || (verdict == HG_DROP && own > HG_DROP);
}

static void write_verdicts(struct metric metric, const struct hg_policy *policy,
			   const struct hg_counters *counters, bool bytes)
{
	for (uint32_t reason = 0; reason < HG_REASON_RULE + policy->rule_count; reason++) {
		const struct hg_count *counts = counters_of_reason(counters, policy, reason);

		for (size_t verdict = 0; verdict < HG_VERDICT_COUNT; verdict++)
			if (counts[verdict].packets || can_occur(policy, reason, verdict))
				metric_add(metric,
					   bytes ? counts[verdict].bytes : counts[verdict].packets,
					   "verdict", verdict_names[verdict], "reason",
					   reason_name(policy, reason));
	}
}

static void write_rules(struct evbuffer *out, const struct hg_policy *policy,
			const struct hg_counters *counters)
{
	const struct hg_rule *rule, *end = policy->rules + policy->rule_count;
	struct metric metric =
		metric_begin(out, "rule_packets_total", "Packets that a rule matched.");

	for (rule = policy->rules; rule < end; rule++) {
		const struct hg_rule_counters *own = &counters->rules[rule->id];

		metric_add(metric, own->admitted, "rule", rule->name, "result", "admitted");
		metric_add(metric, own->limited, "rule", rule->name, "result", "limited");
		metric_add(metric, own->spared, "rule", rule->name, "result", "spared");
	}
	metric = metric_begin(out, "rule_bans_total", "Sources that a rule banned.");
	for (rule = policy->rules; rule < end; rule++)
		metric_add(metric, counters->rules[rule->id].bans, "rule", rule->name);
}

static void write_by_family(struct metric metric, const __u64 values[HG_FAMILIES])
{
	for (size_t family = 0; family < HG_FAMILIES; family++)
		metric_add(metric, values[family], "family", family_names[family]);
}

static void write_tables(struct evbuffer *out, const struct dataplane *dataplane,
			 const struct hg_counters *counters)
{
	__u64 capacity[] = { dataplane->globals->sources, dataplane->globals->sources };
	__u64 used[] = { counters_buckets_used(dataplane, counters, HG_IPV4),
			 counters_buckets_used(dataplane, counters, HG_IPV6) };

	write_by_family(metric_begin(out, "table_capacity", "Room for exact buckets."), capacity);
	write_by_family(metric_begin(out, "table_entries",
				     "Exact buckets taken; a full table evicts the idlest."),
			used);
	write_by_family(metric_begin(out, "table_promotions_total",
				     "Sources that were given an exact bucket."),
			counters->tables.promotions);
	write_by_family(metric_begin(out, "table_insert_failures_total",
				     "Packets that passed because no bucket could be made."),
			counters->tables.insert_failures);
	metric_add(
		metric_begin(out, "front_evictions_total",
			     "Light sources forgiven for lack of room in the first-level cache."),
		counters->tables.cache_evictions);
	metric_add(metric_begin(out, "batched_packets_total",
				"Packets that passed at once, and were charged in a batch."),
		   counters->tables.batched_packets);
	metric_add(
		metric_begin(
			out, "longest_refill_seconds",
			"How long the tables must remember a source for every limit to be exact."),
		inspect_longest_refill_s(dataplane_policy(dataplane)));
}

static void write_optional_tables(struct evbuffer *out, const struct dataplane *dataplane,
				  const struct hg_counters *counters)
{
	struct optional_use uses[HG_OPTIONAL_TABLES], *use, *end = uses;
	struct metric metric =
		metric_begin(out, "optional_table_capacity",
			     "Room in the tables that exist only while a rule needs them.");

	for (enum hg_optional_table i = 0; i < HG_OPTIONAL_TABLES; i++)
		if (i != HG_OPTIONAL_NOTES && i != HG_OPTIONAL_PROTECT)
			*end++ = optional_table_use(dataplane, counters, i);
	for (use = uses; use < end; use++)
		metric_add(metric, use->capacity, "table", use->name);
	metric = metric_begin(out, "optional_table_inserts_total",
			      "Entries made; a full table evicts the idlest.");
	for (use = uses; use < end; use++)
		metric_add(metric, use->inserts, "table", use->name);
}

static void write_protect(struct evbuffer *out, const struct dataplane *dataplane)
{
	const struct watched_services services = protect_services(dataplane);
	struct metric metric = metric_begin(
		out, "protect_service",
		"A service that protect sheds, would shed, has backed off from, or finds busy.");

	for_each_in(service, services.items, services.count) {
		metric_add(metric, 1, "service", service->name.s, "state",
			   service_state_text(service->state));
		if (service->is_busy && service->state != SERVICE_BUSY)
			metric_add(metric, 1, "service", service->name.s, "state",
				   service_state_text(SERVICE_BUSY));
	}
	free(services.items);
}

static void write_state(struct evbuffer *out, const struct dataplane *dataplane)
{
	const struct hg_globals *globals = dataplane->globals;
	struct metric metric =
		metric_begin(out, "attached", "Whether the program is on the interface.");
	CLEANUP(interfaces) struct interfaces all = { 0 };
	struct error ignored;

	interfaces_read(&all, &ignored);
	for (size_t i = 0; i < globals->interface_count; i++) {
		const struct hg_interface *interface = &globals->interfaces[i];
		struct link_status link =
			link_status(&all, dataplane->pin_dir, dataplane->programs[PROGRAM_XDP],
				    interface->name);

		metric_add(metric, link.attached, "interface", interface->name, "mode",
			   interface->generic ? "generic" : "native");
	}
	metric_add(metric_begin(out, "paused", "Whether `pause` lets everything pass."),
		   pause_is_on(dataplane));
	metric_add(metric_begin(out, "observing", "Whether --observe lets everything pass."),
		   dataplane_policy(dataplane)->observe);
	metric_add(metric_begin(out, "build_info", "The daemon's version."), 1, "version",
		   HEADGATE_VERSION);
}

static void write_metrics(struct evbuffer *out, const struct metrics_options *options)
{
	const struct dataplane *dataplane = options->dataplane;
	const struct hg_policy *policy = dataplane_policy(dataplane);
	struct hg_counters counters;

	counters_read(dataplane, &counters);
	write_verdicts(metric_begin(out, "packets_total", "Packets by verdict and reason."), policy,
		       &counters, false);
	write_verdicts(
		metric_begin(out, "bytes_total", "Bytes, as IP length, by verdict and reason."),
		policy, &counters, true);
	write_rules(out, policy, &counters);
	write_tables(out, dataplane, &counters);
	write_optional_tables(out, dataplane, &counters);
	write_state(out, dataplane);
	write_protect(out, dataplane);
	options->write_modules(options->context, &counters, out);
}

static void on_request(struct evhttp_request *request, void *context)
{
	const struct metrics *metrics = context;
	const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)) ?: "";
	enum evhttp_cmd_type method = evhttp_request_get_command(request);

	if (strcmp(path, "/metrics") != 0) {
		evhttp_send_error(request, HTTP_NOTFOUND, NULL);
	} else if (method != EVHTTP_REQ_GET && method != EVHTTP_REQ_HEAD) {
		evhttp_send_error(request, HTTP_BADMETHOD, NULL);
	} else {
		if (method == EVHTTP_REQ_GET)
			write_metrics(evhttp_request_get_output_buffer(request), &metrics->options);
		http_reply(request, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8");
	}
}

static void try_to_listen(evutil_socket_t fd, short what, void *argument)
{
	struct metrics *metrics = argument;
	const struct http_service service = { on_request, NULL, MAX_CONNECTIONS, metrics };

	metrics->http = http_listen(metrics->options.events, &metrics->address,
				    sizeof(metrics->address), &service);
	if (metrics->http)
		return;

	int code = errno;

	error_set(&metrics->problem,
		  "no metrics: cannot listen on %s: %s; free it, or change `metrics`",
		  metrics->address_text.s, strerror(code));
	evtimer_add(metrics->retry, &(struct timeval){ .tv_sec = RETRY_S });
}

struct metrics *metrics_start(const struct metrics_options *options, const struct config *file)
{
	if (file->metrics.ss_family == AF_UNSPEC)
		return NULL;

	struct metrics *metrics = xcalloc(1, sizeof(*metrics));

	metrics->options = *options;
	metrics->address = file->metrics;
	metrics->address_text = config_metrics_text(file);
	metrics->retry = evtimer_new(options->events, try_to_listen, metrics);
	try_to_listen(-1, 0, metrics);
	if (!metrics->http)
		log_warning("%s", metrics->problem.text);
	return metrics;
}

void metrics_stop(struct metrics *metrics)
{
	if (!metrics)
		return;
	http_close(metrics->http);
	event_free(metrics->retry);
	free(metrics);
}

void metrics_report(const struct metrics *metrics, struct status *status)
{
	if (metrics && metrics->http)
		status->metrics_address = xstrdup(metrics->address_text.s);
	else if (metrics)
		status_problem(status, "%s", metrics->problem.text);
}
