// SPDX-License-Identifier: MIT
/* The table of modules, and the adapters that give each module only what it needs. */
#include "daemon/modules.h"

#include "actions/actions.h"
#include "control/attach/connections.h"
#include "control/attach/ingress_watch.h"
#include "control/attach/pause.h"
#include "control/attach/reattach.h"
#include "control/attach/wall_clock.h"
#include "control/bans/bans.h"
#include "control/bans/routes.h"
#include "control/rules/routes.h"
#include "control/status/from_kernel.h"
#include "control/store/store.h"
#include "fleet/amendment_entries.h"
#include "fleet/fleet.h"
#include "fleet/leaving.h"
#include "fleet/report.h"
#include "observe/explain/explain.h"
#include "observe/floods/live.h"
#include "observe/history/history.h"
#include "observe/incidents/incidents.h"
#include "observe/traffic/metrics.h"
#include "observe/traffic/observers.h"

/* Each function is optional. It adapts the module's own, which knows nothing of the daemon. */
struct module {
	/* Does all that can fail, and adds the routes. It must not disturb a running program. */
	int (*open)(struct daemon *daemon, struct error *err);
	void (*start)(struct daemon *daemon);
	/* It is called even if open() failed or was never reached. */
	void (*close)(struct daemon *daemon);
	void (*report)(const struct daemon *daemon, struct status *status);
	void (*metrics)(const struct daemon *daemon, const struct hg_counters *counters,
			struct evbuffer *out);
};

static void write_metrics(void *context, const struct hg_counters *counters, struct evbuffer *out);

static void on_interface_change(void *context)
{
	const struct daemon *daemon = context;

	actions_interfaces_changed(daemon->actions);
}

static int open_attach(struct daemon *daemon, struct error *err)
{
	const struct reattach_options options = {
		.events = daemon->events,
		.dataplane = daemon->dataplane,
		.rules = &daemon->rules,
		.on_change = on_interface_change,
		.context = daemon,
	};

	daemon->pause = xcalloc(1, sizeof(*daemon->pause));
	daemon->pause->dataplane = daemon->dataplane;
	api_add_routes(daemon->api, pause_routes, daemon->pause);
	return wall_clock_start(daemon->events, daemon->dataplane, &daemon->clock_stepped, err) ?:
		       reattach_open(&options, &daemon->reattach, err);
}

static void close_attach(struct daemon *daemon)
{
	reattach_close(daemon->reattach);
	wall_clock_stop(daemon->clock_stepped);
	free(daemon->pause);
}

static void report_attach(const struct daemon *daemon, struct status *status)
{
	reattach_report(daemon->reattach, status);
}

static int prepare_switch(void *context, const struct config *config, bool requested,
			  struct error *err)
{
	const struct daemon *daemon = context;

	if (connections_prepare(daemon->connections, config, err) && requested) {
		connections_refresh(daemon->connections);
		return -EINVAL;
	}
	bans_prepare(daemon->bans, config);

	int rc = actions_prepare(daemon->actions, config, requested, err);

	if (rc)
		connections_refresh(daemon->connections);
	return rc;
}

static void discard_switch(void *context)
{
	const struct daemon *daemon = context;

	actions_discard(daemon->actions);
	connections_refresh(daemon->connections);
}

static bool commit_switch(void *context, uint64_t undone)
{
	const struct daemon *daemon = context;

	bans_follow_switch(daemon->bans, undone);
	fleet_rules_changed(daemon->fleet);
	connections_refresh(daemon->connections);
	return actions_commit(daemon->actions);
}

static int send_to_fleet(void *context, const struct amendments *edits, fleet_sent *sent,
			 void *argument, struct error *err)
{
	const struct fleet *fleet = ((const struct daemon *)context)->fleet;

	return fleet_required(fleet, err) ?:
		       amendments_publish(fleet->control, edits, sent, argument, err);
}

int modules_read_rules(struct daemon *daemon, struct error *err)
{
	const struct changes_options options = {
		.events = daemon->events,
		.source = &daemon->options->source,
		.state_dir = daemon->options->paths.state_dir,
		.rules = &daemon->rules,
		.hooks = { .context = daemon,
			   .prepare = prepare_switch,
			   .discard = discard_switch,
			   .commit = commit_switch },
		.to_fleet = send_to_fleet,
	};

	return changes_open(&options, &daemon->changes, err);
}

static int open_reload(struct daemon *daemon, struct error *err)
{
	api_add_routes(daemon->api, changes_routes, daemon->changes);
	return 0;
}

static void start_reload(struct daemon *daemon)
{
	changes_start(daemon->changes, daemon->dataplane);
}

static void close_reload(struct daemon *daemon)
{
	changes_close(daemon->changes);
}

static void report_reload(const struct daemon *daemon, struct status *status)
{
	changes_report(daemon->changes, status);
}

static void measure_reload(const struct daemon *daemon, const struct hg_counters *counters,
			   struct evbuffer *out)
{
	changes_metrics(daemon->changes, out);
}

static void report_store(const struct daemon *daemon, struct status *status)
{
	store_report(daemon->store, status);
}

static int open_ingress(struct daemon *daemon, struct error *err)
{
	return ingress_watch_open(daemon->events, daemon->dataplane, &daemon->ingress_watch, err);
}

static void close_ingress(struct daemon *daemon)
{
	ingress_watch_close(daemon->ingress_watch);
}

static void report_ingress(const struct daemon *daemon, struct status *status)
{
	ingress_watch_report(daemon->ingress_watch, status);
}

static void measure_ingress(const struct daemon *daemon, const struct hg_counters *counters,
			    struct evbuffer *out)
{
	ingress_watch_metrics(daemon->ingress_watch, out);
}

static int open_connections(struct daemon *daemon, struct error *err)
{
	daemon->connections = connections_new(daemon->events, daemon->dataplane, &daemon->rules);
	return 0;
}

static void start_connections(struct daemon *daemon)
{
	connections_refresh(daemon->connections);
}

static void close_connections(struct daemon *daemon)
{
	connections_free(daemon->connections);
}

static void report_connections(const struct daemon *daemon, struct status *status)
{
	connections_report(daemon->connections, status);
}

static int open_actions(struct daemon *daemon, struct error *err)
{
	daemon->actions =
		actions_open(daemon->events, daemon->dataplane, &daemon->rules, daemon->explainer);
	return 0;
}

static void start_actions(struct daemon *daemon)
{
	actions_commit(daemon->actions);
}

static void close_actions(struct daemon *daemon)
{
	actions_close(daemon->actions);
}

static void report_actions(const struct daemon *daemon, struct status *status)
{
	actions_report(daemon->actions, status);
}

static void measure_actions(const struct daemon *daemon, const struct hg_counters *counters,
			    struct evbuffer *out)
{
	actions_metrics(daemon->actions, counters, out);
}

static int open_explain(struct daemon *daemon, struct error *err)
{
	daemon->explainer = xcalloc(1, sizeof(*daemon->explainer));
	api_add_routes(daemon->api, explain_routes, daemon->explainer);
	return 0;
}

/* What it reads opens later than this module, so it is filled in only now. */
static void start_explain(struct daemon *daemon)
{
	*daemon->explainer = (struct explainer){
		.dataplane = daemon->dataplane,
		.rules = &daemon->rules,
		.bans = daemon->bans,
		.fleet = daemon->fleet,
		.recall_refusal = history_recall_refusal,
		.context = daemon->history,
	};
}

static void close_explain(struct daemon *daemon)
{
	free(daemon->explainer);
}

static int open_observe(struct daemon *daemon, struct error *err)
{
	daemon->observers = observers_open(daemon->events, daemon->dataplane, &daemon->rules,
					   daemon->fleet, daemon->api);
	return 0;
}

static void start_observe(struct daemon *daemon)
{
	const struct metrics_options options = {
		.events = daemon->events,
		.dataplane = daemon->dataplane,
		.write_modules = write_metrics,
		.context = daemon,
	};

	observers_start(daemon->observers, daemon->events);
	daemon->metrics = metrics_start(&options, daemon->rules.file);
}

static void close_observe(struct daemon *daemon)
{
	metrics_stop(daemon->metrics);
	observers_close(daemon->observers);
}

static void report_observe(const struct daemon *daemon, struct status *status)
{
	metrics_report(daemon->metrics, status);
}

static int open_history(struct daemon *daemon, struct error *err)
{
	const struct history_options options = { daemon->events, daemon->dataplane, &daemon->rules,
						 daemon->observers->sampling,
						 daemon->options->paths.state_dir };

	daemon->history = history_open(&options, daemon->api);
	return 0;
}

static void start_history(struct daemon *daemon)
{
	history_start(daemon->history, daemon->bans);
}

static void close_history(struct daemon *daemon)
{
	history_close(daemon->history);
}

static void report_history(const struct daemon *daemon, struct status *status)
{
	history_report(daemon->history, status);
}

static void measure_history(const struct daemon *daemon, const struct hg_counters *counters,
			    struct evbuffer *out)
{
	history_metrics(daemon->history, out);
}

static int open_advice(struct daemon *daemon, struct error *err)
{
	const struct live_advice_options options = { daemon->events, daemon->dataplane,
						     &daemon->rules, daemon->observers->sampling,
						     daemon->options->paths.state_dir };

	daemon->live_advice = live_advice_open(&options, daemon->api);
	return 0;
}

static void start_advice(struct daemon *daemon)
{
	live_advice_start(daemon->live_advice);
}

static void close_advice(struct daemon *daemon)
{
	live_advice_close(daemon->live_advice);
}

static void measure_advice(const struct daemon *daemon, const struct hg_counters *counters,
			   struct evbuffer *out)
{
	live_advice_metrics(daemon->live_advice, out);
}

static int open_incidents(struct daemon *daemon, struct error *err)
{
	const struct incidents_options options = {
		.events = daemon->events,
		.dataplane = daemon->dataplane,
		.rules = &daemon->rules,
		.sampling = daemon->observers->sampling,
		.calm = daemon->live_advice,
		.archive = history_archive(daemon->history),
		.fleet = daemon->fleet,
	};

	daemon->incidents = incidents_open(&options, daemon->api);
	daemon->observers->other_listener = incidents_answer;
	daemon->observers->other_context = daemon->incidents;
	return 0;
}

static void start_incidents(struct daemon *daemon)
{
	incidents_start(daemon->incidents);
}

static void stop_incidents(struct daemon *daemon)
{
	incidents_stop(daemon->incidents);
}

/* Closing the history and the fleet ends calls that the incidents have made, so this comes later.
 */
static void free_incidents(struct daemon *daemon)
{
	incidents_free(daemon->incidents);
}

static void report_incidents(const struct daemon *daemon, struct status *status)
{
	incidents_report(daemon->incidents, status);
}

static void measure_incidents(const struct daemon *daemon, const struct hg_counters *counters,
			      struct evbuffer *out)
{
	incidents_metrics(daemon->incidents, out);
}

static int open_fleet(struct daemon *daemon, struct error *err)
{
	int rc = fleet_open(daemon->events, daemon->dataplane, &daemon->rules, &daemon->fleet, err);

	api_add_routes(daemon->api, fleet_routes, daemon->fleet);
	return rc;
}

static void start_fleet(struct daemon *daemon)
{
	const struct fleet_receiver receiver = {
		.dataplane = daemon->dataplane,
		.rules = &daemon->rules,
		.store = daemon->store,
		.bans = daemon->bans,
		.reconciler = &daemon->changes->reconciler,
	};

	fleet_start(daemon->fleet, &receiver, daemon->options->paths.state_dir);
	daemon->leaving = leaving_start(daemon->events, &receiver,
					daemon->fleet ? daemon->fleet->mirror : NULL,
					daemon->options->paths.state_dir);
}

static void close_fleet(struct daemon *daemon)
{
	leaving_free(daemon->leaving);
	fleet_close(daemon->fleet);
}

static void report_fleet(const struct daemon *daemon, struct status *status)
{
	fleet_report(daemon->fleet, status);
}

static void measure_fleet(const struct daemon *daemon, const struct hg_counters *counters,
			  struct evbuffer *out)
{
	fleet_metrics(daemon->fleet, counters, out);
}

static int publish_ban_trust(void *context, struct api_call *call,
			     const struct ban_trust_change *change, json_t *warnings,
			     struct error *err)
{
	const struct daemon *daemon = context;

	return fleet_publish_ban_trust(daemon->fleet, call, change, warnings, err);
}

static int open_bans(struct daemon *daemon, struct error *err)
{
	const struct bans_options options = {
		.events = daemon->events,
		.dataplane = daemon->dataplane,
		.store = daemon->store,
		.rules = &daemon->rules,
	};
	int rc = bans_start(&options, &daemon->bans, err);

	if (rc)
		return rc;
	bans_prepare(daemon->bans, daemon->rules.ruleset->config);
	daemon->bans_api = xcalloc(1, sizeof(*daemon->bans_api));
	*daemon->bans_api = (struct bans_api){
		.bans = daemon->bans,
		.dataplane = daemon->dataplane,
		.rules = &daemon->rules,
		.publish = publish_ban_trust,
		.context = daemon,
	};
	api_follow_nat64(daemon->api, daemon->dataplane->nat64);
	api_add_routes(daemon->api, bans_routes, daemon->bans_api);
	return 0;
}

/* A deadline that the start has moved was not moved by `confirm`, so it lengthens no ban. */
static void start_bans(struct daemon *daemon)
{
	const struct hg_policies *policies = daemon->dataplane->policies;

	bans_follow_switch(daemon->bans, policies->slots[!policies->active].timed_rules);
}

static void close_bans(struct daemon *daemon)
{
	bans_stop(daemon->bans);
	free(daemon->bans_api);
}

static void report_bans(const struct daemon *daemon, struct status *status)
{
	bans_report(daemon->bans, status);
}

static void measure_bans(const struct daemon *daemon, const struct hg_counters *counters,
			 struct evbuffer *out)
{
	bans_metrics(daemon->bans, counters, out);
}

/*
 * Modules open, start and report in this order, and close in the reverse. Bans come last, because
 * they alone write to maps that a running program uses when they open: no other module may fail
 * after that. The fleet queues changes of the rules, so it must close before reload does.
 */
static const struct module modules[] = {
	{ open_attach, NULL, close_attach, report_attach, NULL },
	{ open_connections, start_connections, close_connections, report_connections, NULL },
	{ open_reload, start_reload, close_reload, report_reload, measure_reload },
	{ NULL, NULL, NULL, report_store, NULL },
	{ open_ingress, NULL, close_ingress, report_ingress, measure_ingress },
	{ open_explain, start_explain, close_explain, NULL, NULL },
	{ open_actions, start_actions, close_actions, report_actions, measure_actions },
	{ NULL, NULL, free_incidents, NULL, NULL },
	{ open_fleet, start_fleet, close_fleet, report_fleet, measure_fleet },
	{ open_observe, start_observe, close_observe, report_observe, NULL },
	{ open_history, start_history, close_history, report_history, measure_history },
	{ open_advice, start_advice, close_advice, NULL, measure_advice },
	{ open_incidents, start_incidents, stop_incidents, report_incidents, measure_incidents },
	{ open_bans, start_bans, close_bans, report_bans, measure_bans },
};

static int get_status(struct api_call *call, struct error *err)
{
	const struct daemon *daemon = call->module;
	CLEANUP(status) struct status status = { .daemon = true };

	status_from_kernel(&status, daemon->dataplane, daemon->options->paths.pin_dir);
	for (size_t i = 0; i < ARRAY_SIZE(modules); i++)
		if (modules[i].report)
			modules[i].report(daemon, &status);
	if (api_problem(daemon->api))
		status_problem(&status, "%s", api_problem(daemon->api));
	call->reply = status_encode(&status);
	return 0;
}

static const struct api_route status_routes[] = {
	{ EVHTTP_REQ_GET, "/v1/status", get_status, ROLE_OPERATOR },
	{ 0 },
};

static void write_metrics(void *context, const struct hg_counters *counters, struct evbuffer *out)
{
	for (size_t i = 0; i < ARRAY_SIZE(modules); i++)
		if (modules[i].metrics)
			modules[i].metrics(context, counters, out);
}

int modules_open(struct daemon *daemon, struct error *err)
{
	int rc = 0;

	api_add_routes(daemon->api, status_routes, daemon);
	for (size_t i = 0; !rc && i < ARRAY_SIZE(modules); i++)
		if (modules[i].open)
			rc = modules[i].open(daemon, err);
	return rc;
}

void modules_start(struct daemon *daemon)
{
	for (size_t i = 0; i < ARRAY_SIZE(modules); i++)
		if (modules[i].start)
			modules[i].start(daemon);
}

void modules_close(struct daemon *daemon)
{
	for (size_t i = ARRAY_SIZE(modules); i--;)
		if (modules[i].close)
			modules[i].close(daemon);
}
