// SPDX-License-Identifier: MIT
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
#include "fleet/fleet.h"
#include "fleet/leaving.h"
#include "fleet/report.h"
#include "observe/explain/explain.h"
#include "observe/floods/live.h"
#include "observe/history/history.h"
#include "observe/incidents/incidents.h"
#include "observe/traffic/metrics.h"
#include "observe/traffic/observers.h"

static int get_status(struct api_call *call, struct error *err)
{
	const struct daemon *daemon = call->module;
	CLEANUP(status) struct status status = { .daemon = true };

	status_from_kernel(&status, daemon->dataplane, daemon->options->paths.pin_dir);
	reattach_report(daemon->reattach, &status);
	connections_report(daemon->connections, &status);
	changes_report(daemon->changes, &status);
	store_report(daemon->store, &status);
	ingress_watch_report(daemon->ingress_watch, &status);
	actions_report(daemon->actions, &status);
	fleet_report(daemon->fleet, &status);
	metrics_report(daemon->metrics, &status);
	history_report(daemon->history, &status);
	incidents_report(daemon->incidents, &status);
	bans_report(daemon->bans, &status);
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
	const struct daemon *daemon = context;

	changes_metrics(daemon->changes, out);
	ingress_watch_metrics(daemon->ingress_watch, out);
	actions_metrics(daemon->actions, counters, out);
	fleet_metrics(daemon->fleet, counters, out);
	history_metrics(daemon->history, out);
	live_advice_metrics(daemon->live_advice, out);
	incidents_metrics(daemon->incidents, out);
	bans_metrics(daemon->bans, counters, out);
}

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
	int rc = wall_clock_start(daemon->events, daemon->dataplane, &daemon->clock_stepped, err);

	daemon->pause = xcalloc(1, sizeof(*daemon->pause));
	daemon->pause->dataplane = daemon->dataplane;
	rc = rc ?: reattach_open(&options, &daemon->reattach, err);
	if (rc)
		return rc;
	daemon->connections = connections_new(daemon->events, daemon->dataplane, &daemon->rules);
	return ingress_watch_open(daemon->events, daemon->dataplane, &daemon->ingress_watch, err);
}

static void open_observe(struct daemon *daemon)
{
	daemon->observers = observers_open(daemon->events, daemon->dataplane, &daemon->rules,
					   daemon->fleet, daemon->api);

	const char *state_dir = daemon->options->paths.state_dir;
	struct sampling *sampling = daemon->observers->sampling;
	const struct history_options history = { daemon->events, daemon->dataplane, &daemon->rules,
						 sampling, state_dir };
	const struct live_advice_options advice = { daemon->events, daemon->dataplane,
						    &daemon->rules, sampling, state_dir };

	daemon->history = history_open(&history, daemon->api);
	daemon->live_advice = live_advice_open(&advice, daemon->api);

	const struct incidents_options incidents = {
		.events = daemon->events,
		.dataplane = daemon->dataplane,
		.rules = &daemon->rules,
		.sampling = sampling,
		.calm = daemon->live_advice,
		.archive = history_archive(daemon->history),
		.fleet = daemon->fleet,
	};

	daemon->incidents = incidents_open(&incidents, daemon->api);
	daemon->observers->other_listener = incidents_answer;
	daemon->observers->other_context = daemon->incidents;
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

int modules_open(struct daemon *daemon, struct error *err)
{
	int rc = open_attach(daemon, err);

	if (rc)
		return rc;
	daemon->explainer = xcalloc(1, sizeof(*daemon->explainer));
	daemon->actions =
		actions_open(daemon->events, daemon->dataplane, &daemon->rules, daemon->explainer);
	rc = fleet_open(daemon->events, daemon->dataplane, &daemon->rules, &daemon->fleet, err);
	if (rc)
		return rc;
	api_add_routes(daemon->api, status_routes, daemon);
	api_add_routes(daemon->api, pause_routes, daemon->pause);
	api_add_routes(daemon->api, changes_routes, daemon->changes);
	api_add_routes(daemon->api, explain_routes, daemon->explainer);
	api_add_routes(daemon->api, fleet_routes, daemon->fleet);
	open_observe(daemon);
	/* Bans alone write to maps that a running program uses, so no module may fail after them.
	 */
	return open_bans(daemon, err);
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
	history_start(daemon->history, daemon->bans);
	live_advice_start(daemon->live_advice);
	incidents_start(daemon->incidents);
}

void modules_start(struct daemon *daemon)
{
	const struct hg_policies *policies = daemon->dataplane->policies;

	connections_refresh(daemon->connections);
	changes_start(daemon->changes, daemon->dataplane);
	*daemon->explainer = (struct explainer){
		.dataplane = daemon->dataplane,
		.rules = &daemon->rules,
		.bans = daemon->bans,
		.fleet = daemon->fleet,
		.recall_refusal = history_recall_refusal,
		.context = daemon->history,
	};
	actions_commit(daemon->actions);
	start_fleet(daemon);
	start_observe(daemon);
	/* A deadline that the start has moved was not moved by `confirm`, so it lengthens no ban.
	 */
	bans_follow_switch(daemon->bans, policies->slots[!policies->active].timed_rules);
}

void modules_close(struct daemon *daemon)
{
	bans_stop(daemon->bans);
	free(daemon->bans_api);
	incidents_stop(daemon->incidents);
	live_advice_close(daemon->live_advice);
	history_close(daemon->history);
	metrics_stop(daemon->metrics);
	observers_close(daemon->observers);
	leaving_free(daemon->leaving);
	fleet_close(daemon->fleet);
	/* Closing the history and the fleet has ended the calls that the incidents had made. */
	incidents_free(daemon->incidents);
	actions_close(daemon->actions);
	free(daemon->explainer);
	ingress_watch_close(daemon->ingress_watch);
	/* The fleet queues changes of the rules, so it had to close first. */
	changes_close(daemon->changes);
	connections_free(daemon->connections);
	reattach_close(daemon->reattach);
	wall_clock_stop(daemon->clock_stepped);
	free(daemon->pause);
}
