// SPDX-License-Identifier: MIT
#include "control/attach/connections.h"

#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/timer.h"
#include "base/worker.h"
#include "dataplane/connections.h"
#include "dataplane/hooks/egress.h"
#include "dataplane/hooks/pinned_link.h"
#include "dataplane/host/conntrack.h"
#include "dataplane/host/delivery.h"
#include "dataplane/host/sockets.h"
#include "dataplane/maps/protect.h"

/* Nothing reports that someone has removed the filter. */
#define REFRESH_NS (2 * NS_PER_S)

/* XDP relies on a tc filter for this long after the daemon last saw it in place. */
#define FILTER_SURE_NS (3 * REFRESH_NS)

/* A port that gets the host's first NAT rule can stay closed for this long. */
#define DELIVERY_CHECK_NS (NS_PER_S / 4)
#define DELIVERY_SURE_NS (3 * NS_PER_S)

/* A full routing table takes a second to read, so the pause after it is this many times as long. */
#define ROUTE_PAUSE_FACTOR 200

#define PROBLEM "%s; until then, `established` and `returning` spare every packet"

struct connections {
	struct event_base *events;
	struct dataplane *dataplane;
	const struct rules_in_force *rules;
	struct event *timer, *delivery_timer;
	bool has_unshared_interfaces;
	bool may_be_attached; /* by this run, or by an earlier one */
	bool has_missed_traffic;
	struct error problem;	  /* or "" */
	char behind[IF_NAMESIZE]; /* an interface where another filter runs first, or "" */

	struct worker *adoption; /* or NULL */
	struct connection_map adopting;

	struct worker *route_reading; /* or NULL */
	char filtered[HG_MAX_INTERFACES][IF_NAMESIZE];
	size_t filtered_count;
	struct neighbourhood routes, next_routes;
	uint64_t routes_due_ns;
};

static bool is_needed(const struct connections *connections)
{
	return config_follows_connections(connections->rules->ruleset->config);
}

static bool is_other_exit(const struct neighbourhood *routes, int index)
{
	for (size_t i = 0; i < routes->other_exit_count; i++)
		if (routes->other_exits[i] == index)
			return true;
	return false;
}

static const struct interface *filtered_interface(const struct dataplane *dataplane,
						  const struct interfaces *all, size_t position)
{
	const struct link_status link =
		link_status(all, dataplane->pin_dir, dataplane->programs[PROGRAM_XDP],
			    dataplane->globals->interfaces[position].name);

	return link.attached ? link.interface : NULL;
}

static void detach(struct connections *connections)
{
	const struct dataplane *dataplane = connections->dataplane;
	CLEANUP(interfaces) struct interfaces all = { 0 };
	struct error ignored;

	interfaces_read(&all, &ignored);
	for (size_t i = 0; i < dataplane->globals->interface_count; i++) {
		const struct interface *interface = filtered_interface(dataplane, &all, i);

		if (interface)
			egress_detach(dataplane->pin_dir, interface->index);
	}
	egress_detach_all(dataplane->pin_dir);
	connections->may_be_attached = connections->has_unshared_interfaces = false;
}

static void publish_hold(struct hg_globals *globals, enum egress_hold hold)
{
	const uint32_t sure_until_s =
		hold == EGRESS_LINK   ? UINT32_MAX :
		hold == EGRESS_FILTER ? (monotonic_ns() + FILTER_SURE_NS) >> HG_FLOW_TIME_SHIFT :
					0;

	if (globals->egress_sure_until_s != sure_until_s)
		globals->egress_sure_until_s = sure_until_s;
	if (globals->lacks_egress != (hold == EGRESS_ABSENT))
		globals->lacks_egress = hold == EGRESS_ABSENT;
}

/* A finding about the host lapses without the daemon. Packets read it, so it is seldom written. */
static void publish_finding(__u32 *until_s, bool holds)
{
	const uint32_t next_s =
		holds ? (monotonic_ns() + DELIVERY_SURE_NS) >> HG_FLOW_TIME_SHIFT : 0;

	if (*until_s != next_s)
		*until_s = next_s;
}

/* Listening for changes would make the kernel report each element of a large nftables set. */
static void publish_delivery(struct connections *connections)
{
	const bool is_local = connections->has_unshared_interfaces && !may_forward_or_translate();

	publish_finding(&connections->dataplane->globals->only_local_until_s, is_local);
	if (is_local)
		timer_set(connections->delivery_timer, DELIVERY_CHECK_NS);
}

static void on_delivery_timer(evutil_socket_t fd, short what, void *connections)
{
	publish_delivery(connections);
}

/*
 * Attaches to every interface that XDP filters, and returns the first failure. The other exits may
 * carry no replies at all, so there a failure is left for XDP to notice.
 */
static int attach(struct connections *connections, struct error *err)
{
	const struct dataplane *dataplane = connections->dataplane;
	CLEANUP(interfaces) struct interfaces all = { 0 };
	int first_rc = interfaces_read(&all, err), least_hold = EGRESS_LINK;
	bool is_local = connections->rules->ruleset->config->protect.mode &&
			!connections->rules->ruleset->config->tunnel_count;
	bool is_unbalanced = is_local;
	struct error later;

	connections->may_be_attached = true;
	*connections->behind = '\0';
	for (size_t i = 0; i < dataplane->globals->interface_count; i++) {
		const struct interface *interface = filtered_interface(dataplane, &all, i);

		if (!interface)
			continue;

		const bool was_attached = egress_is_attached(dataplane->pin_dir, interface->index);
		const int hold = egress_attach(dataplane, interface, first_rc ? &later : err);

		connections->has_missed_traffic |= hold > 0 && !was_attached;
		first_rc = first_rc ?: MIN(hold, 0);
		is_local = is_local && is_unshared(&all, interface);
		is_unbalanced = is_unbalanced && !may_be_balanced(&all, interface);
		least_hold = MIN(least_hold, hold);
		if (hold == EGRESS_BEHIND)
			memcpy(connections->behind, interface->name, IF_NAMESIZE);
	}
	for_each_interface(interface, &all)
		if (interface->is_ethernet && is_other_exit(&connections->routes, interface->index))
			egress_attach(dataplane, interface, &later);
	connections->has_unshared_interfaces = is_local;
	publish_delivery(connections);
	publish_finding(&dataplane->globals->unbalanced_until_s, is_unbalanced);
	publish_hold(dataplane->globals, first_rc ? EGRESS_ABSENT : least_hold);
	return first_rc;
}

static void add_flow(void *argument, struct hg_flow flow)
{
	struct connections *connections = argument;

	connection_map_add(&connections->adopting,
			   hg_flow_key(&connections->dataplane->globals->seed, flow), HG_FLOW_OPEN);
}

static void read_open_connections(void *connections)
{
	sockets_visit_open(add_flow, connections);
	conntrack_visit_open(add_flow, connections);
}

static void finish_adoption(void *argument)
{
	struct connections *connections = argument;

	connections->adoption = NULL;
	connection_map_close(&connections->adopting);
	dataplane_user_counters(connections->dataplane)
		->tables.optional_inserts[HG_OPTIONAL_CONNECTIONS] += connections->adopting.added;
}

/* The egress program learns of an idle connection only when that next sends data. */
static void adopt_open_connections(struct connections *connections)
{
	if (connections->adoption)
		return;
	connections->has_missed_traffic = false;
	connections->adopting = connection_map_open(
		connections->dataplane->optional_tables[HG_OPTIONAL_CONNECTIONS]);
	connections->adoption = worker_start(connections->events, read_open_connections,
					     finish_adoption, connections);
}

static void read_routes(void *argument)
{
	struct connections *connections = argument;
	const uint64_t start_ns = monotonic_ns();
	struct error ignored;

	if (!neighbourhood_read(connections->filtered, connections->filtered_count,
				&connections->next_routes, &ignored))
		protect_set_own_prefixes(connections->dataplane, &connections->next_routes.own);
	connections->routes_due_ns = start_ns + (monotonic_ns() - start_ns) * ROUTE_PAUSE_FACTOR;
}

static void follow_routes(void *argument)
{
	struct connections *connections = argument;
	CLEANUP(neighbourhood) struct neighbourhood before = connections->routes;
	const struct neighbourhood *now = &connections->routes;

	connections->route_reading = NULL;
	connections->routes = connections->next_routes;
	connections->next_routes = (struct neighbourhood){ 0 };
	if (!memcmp(before.other_exits, now->other_exits, sizeof(now->other_exits)))
		return;
	for (size_t i = 0; i < before.other_exit_count; i++)
		if (!is_other_exit(now, before.other_exits[i]))
			egress_detach(connections->dataplane->pin_dir, before.other_exits[i]);
	connections->has_missed_traffic = true;
	connections_refresh(connections);
}

static void look_for_other_exits(struct connections *connections)
{
	const struct hg_globals *globals = connections->dataplane->globals;

	if (connections->route_reading || monotonic_ns() < connections->routes_due_ns)
		return;
	connections->filtered_count = globals->interface_count;
	for (size_t i = 0; i < globals->interface_count; i++)
		memcpy(connections->filtered[i], globals->interfaces[i].name, IF_NAMESIZE);
	connections->route_reading =
		worker_start(connections->events, read_routes, follow_routes, connections);
}

void connections_refresh(struct connections *connections)
{
	const bool needed = is_needed(connections);
	struct error problem = { "" };

	if (!needed && connections->may_be_attached)
		detach(connections);
	if (needed && attach(connections, &problem) &&
	    strcmp(problem.text, connections->problem.text) != 0)
		log_warning(PROBLEM, problem.text);
	connections->problem = problem;
	if (!needed)
		return;
	if (connections->has_missed_traffic)
		adopt_open_connections(connections);
	look_for_other_exits(connections);
	timer_set(connections->timer, REFRESH_NS);
}

static void on_timer(evutil_socket_t fd, short what, void *connections)
{
	connections_refresh(connections);
}

int connections_prepare(struct connections *connections, const struct config *config,
			struct error *err)
{
	if (is_needed(connections) || !config_follows_connections(config))
		return 0;
	return attach(connections, err);
}

struct connections *connections_new(struct event_base *events, struct dataplane *dataplane,
				    const struct rules_in_force *rules)
{
	struct connections *connections = xcalloc(1, sizeof(*connections));

	*connections = (struct connections){
		.events = events,
		.dataplane = dataplane,
		.rules = rules,
		.timer = evtimer_new(events, on_timer, connections),
		.delivery_timer = evtimer_new(events, on_delivery_timer, connections),
		.may_be_attached = true,
		.has_missed_traffic =
			map_info(dataplane->optional_tables[HG_OPTIONAL_CONNECTIONS]).max_entries !=
			hg_connection_lines(rules->file->sources),
	};
	return connections;
}

void connections_free(struct connections *connections)
{
	if (!connections)
		return;
	if (connections->adoption) {
		worker_cancel(connections->adoption);
		finish_adoption(connections);
	}
	worker_cancel(connections->route_reading);
	cleanup_neighbourhood(&connections->routes);
	cleanup_neighbourhood(&connections->next_routes);
	event_free(connections->timer);
	event_free(connections->delivery_timer);
	free(connections);
}

void connections_report(const struct connections *connections, struct status *status)
{
	if (*connections->problem.text)
		status_problem(status, PROBLEM, connections->problem.text);
	if (*connections->behind && is_needed(connections))
		status_warning(
			status,
			"another tc filter on %s runs before headgate's, and may hide replies from it; flows whose replies it cannot see are spared",
			connections->behind);
}
