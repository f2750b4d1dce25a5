// SPDX-License-Identifier: MIT
/* The fleet's part of `status` and the metrics, and the list of hosts. */
#include "fleet/report.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/keywords.h"
#include "control/api/prometheus.h"
#include "control/rules/report.h"
#include "control/status/hosts.h"
#include "control/status/sync_state.h"

#define LISTED_ENTRIES 20

static double seconds_since(uint64_t then_ns)
{
	return (double)(monotonic_ns() - then_ns) / NS_PER_S;
}

static size_t unapplied_count(const struct fleet *fleet)
{
	return exchanger_health(fleet->exchanger).unapplied +
	       report_unapplied(fleet->receiver.reconciler);
}

/* Each of the first few gets its own cause. A full table could leave a million to list. */
static void report_unapplied_bans(const struct exchanger_health *health, struct status *status)
{
	const struct queued_name *item = health->first_unapplied;
	const char *cause = health->unapplied_cause;
	size_t left = health->unapplied;

	for (size_t i = 0; item && i < LISTED_ENTRIES; i++, item = item->next) {
		if (item->note)
			status_problem(status, "the fleet's %s is not in force: %s", item->name,
				       item->note);
		left -= !!item->note;
	}
	if (item && item->note)
		cause = item->note;
	if (left)
		status_problem(status,
			       "cannot apply %zu of the fleet's entries, and keeps trying: %s",
			       left, cause);
}

static void report_exchanger(const struct fleet *fleet, struct status *status)
{
	const struct exchanger_health health = exchanger_health(fleet->exchanger);

	status->fleet->unread_entries = health.unread;
	status->fleet->unapplied_entries = unapplied_count(fleet);
	if (health.unread)
		status_problem(
			status,
			"behind the fleet: %llu of its bans, trust and settings are still to be read from Redis",
			(unsigned long long)health.unread);
	report_unapplied_bans(&health, status);
	if (health.redis_forgets)
		status_problem(
			status,
			"Redis keeps losing the fleet's entries, so changes arrive late; raise its maxmemory, or stop what deletes its keys");
	if (health.has_namesake)
		status_problem(
			status,
			"another running host has the same name, %s, so the fleet counts too few hosts and `on_outage: share` admits too much; give each its own `fleet.host`, and restart",
			quoted(fleet->config.host).s);
}

static void exchanger_metrics(const struct fleet *fleet, struct evbuffer *out)
{
	const struct exchanger_health health = exchanger_health(fleet->exchanger);

	metric_add(metric_begin(out, "fleet_unread_entries",
				"Fleet-wide bans, trust and settings still to be read from Redis."),
		   health.unread);
	metric_add(metric_begin(out, "fleet_unapplied_entries",
				"Those that this host has read, and cannot put in force."),
		   unapplied_count(fleet));
	metric_add(metric_begin(out, "fleet_duplicate_name",
				"1 while another running host has this host's name."),
		   health.has_namesake);
}

void fleet_report(const struct fleet *fleet, struct status *status)
{
	if (!fleet || !status->fleet)
		return;
	status->fleet->host = xstrdup(fleet->config.host);
	status->fleet->namespace = xstrdup(fleet->config.namespace);
	status->fleet->tracked_sources = sync_stats(fleet->sync)->tracked;
	if (*fleet->problem.text)
		status_problem(status, "%s", fleet->problem.text);
	if (mirror_problem(fleet->mirror))
		status_problem(status, "%s", mirror_problem(fleet->mirror));
	report_exchanger(fleet, status);
}

void fleet_metrics(const struct fleet *fleet, const struct hg_counters *counters,
		   struct evbuffer *out)
{
	if (!fleet)
		return;

	const struct hg_fleet *shared = &fleet->dataplane->globals->fleet;
	const struct hg_sync_validity *validity = &shared->validity;
	const struct sync_stats *stats = sync_stats(fleet->sync);
	const enum hg_fleet_state state = sync_state_worst(shared);
	struct metric metric = metric_begin(
		out, "fleet_state", "Whether fleet rules are shared, local, or under on_outage.");

	for (size_t i = 0; i < FLEET_STATES; i++)
		metric_add(metric, i == state, "state", fleet_state_names[i]);
	shared_bans_metrics(fleet->shared_bans, out);
	metric = metric_begin(out, "fleet_shards", "Shards of the sources in each state, of 64.");
	for (enum hg_fleet_state i = 0; i < FLEET_STATES; i++)
		metric_add(metric, sync_state_shards(shared, i), "state", fleet_state_names[i]);
	metric_add(metric_begin(out, "fleet_sync_age_seconds",
				"Time since the last sync, or since the start if there was none."),
		   seconds_since(validity->synced_ns ?: validity->since_ns));
	metric_add(metric_begin(out, "fleet_hosts", "Hosts seen at the last sync."),
		   validity->hosts);
	metric_add(metric_begin(out, "fleet_sources", "Active sources being reported."),
		   stats->tracked);
	metric_add(metric_begin(out, "fleet_reports_total", "Reports of one source's usage."),
		   stats->reports);
	metric_add(metric_begin(out, "fleet_reports_left_out_total",
				"Reports put off by max_reports."),
		   stats->left_out);
	metric_add(metric_begin(out, "fleet_unreported_packets_total",
				"Packets of sources that the daemon had no room to follow."),
		   counters->tables.untracked_packets);
	metric_add(metric_begin(out, "fleet_calls_total", "Script calls that carry reports."),
		   stats->calls);
	metric_add(metric_begin(out, "fleet_failed_calls_total",
				"Those that failed; their usage is not sent again."),
		   stats->failed_calls);
	exchanger_metrics(fleet, out);
}

/* A row holds a host's name, the milliseconds since its last sync, and the digest of its rules. */
static bool is_host_row(const redisReply *row)
{
	return row->type == REDIS_REPLY_ARRAY && row->elements == 3 &&
	       row->element[0]->type == REDIS_REPLY_STRING &&
	       row->element[1]->type == REDIS_REPLY_INTEGER &&
	       row->element[2]->type == REDIS_REPLY_STRING;
}

static void add_host(struct fleet_hosts *hosts, const struct fleet *fleet, const redisReply *row)
{
	const char *name = row->element[0]->str, *digest = row->element[2]->str;
	const long long age_ms = MAX(row->element[1]->integer, 0);
	struct fleet_host *host = array_append(hosts->items, hosts->count);

	*host = (struct fleet_host){
		.name = xstrdup(text_format("%s", name).s),
		.self = !strcmp(name, fleet->config.host),
		.live = age_ms < HOST_COUNTS_FOR_MS,
		.last_sync_seconds = (double)age_ms / 1000,
		.rules_digest = xasprintf("%.8s", digest),
		.rules_agree = !strcmp(digest, fleet->digest.s),
	};
	hosts->rules_agree &= !host->live || host->rules_agree;
}

static int fail_unreachable(const struct fleet *fleet, struct error *err)
{
	return fail(err, EIO, "cannot list the fleet: %s", redis_error(fleet->redis));
}

static void on_hosts(void *context, int code, const redisReply *reply)
{
	struct api_call *call = context;
	const struct fleet *fleet = call->module;
	struct error err;
	CLEANUP(fleet_hosts) struct fleet_hosts hosts = { .rules_agree = true };

	if (code)
		return api_finish(call, fail_unreachable(fleet, &err), &err);
	hosts.namespace = xstrdup(fleet->config.namespace);
	for (size_t i = 0; reply->type == REDIS_REPLY_ARRAY && i < reply->elements; i++)
		if (is_host_row(reply->element[i]))
			add_host(&hosts, fleet, reply->element[i]);
	call->reply = fleet_hosts_encode(&hosts);
	api_finish(call, 0, NULL);
}

static int get_fleet(struct api_call *call, struct error *err)
{
	struct fleet *fleet = call->module;

	if (fleet_required(fleet, err))
		return -EINVAL;
	return exchanger_list_hosts(fleet->exchanger, on_hosts, call) ?
		       fail_unreachable(fleet, err) :
		       API_LATER;
}

const struct api_route fleet_routes[] = {
	{ EVHTTP_REQ_GET, "/v1/fleet", get_fleet, ROLE_OPERATOR },
	{ 0 },
};
