// SPDX-License-Identifier: MIT
#include "actions/replies.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "base/timer.h"
#include "dataplane/hooks/pinned_link.h"
#include "dataplane/host/advice.h"
#include "dataplane/host/cookie_obstacles.h"
#include "dataplane/host/routes.h"
#include "dataplane/host/rtnetlink.h"
#include "dataplane/host/sysctl.h"

/* Nothing reports a change of a sysctl, of a NIC's channels, or of the legacy iptables. */
#define POLL_NS NS_PER_S

/* After a refresh comes a rest this many times as long, however busy the network is. */
#define REST_PER_WORK 20
#define RESTS_PER_POLL 10

struct replies {
	struct event_base *events;
	struct dataplane *dataplane;
	const struct rules_in_force *rules;
	struct event *timer;
	struct event *routes_changed, *firewall_changed; /* NULL while they do not matter */
	uint64_t rested_ns;
	int last_rc;
};

static void on_timer(evutil_socket_t fd, short what, void *replies)
{
	replies_refresh(replies);
}

static void on_change(evutil_socket_t fd, short what, void *argument)
{
	struct replies *replies = argument;
	const uint64_t now_ns = monotonic_ns();

	interface_watch_drain(fd);
	timer_set(replies->timer, replies->rested_ns > now_ns ? replies->rested_ns - now_ns : 0);
}

static int routes_watch_open(void)
{
	return netlink_watch_open(NETLINK_ROUTE, ROUTE_GROUPS);
}

/* If the socket cannot be opened, polling still finds the change. */
static void set_watch(struct replies *replies, struct event **watch, int (*open_socket)(void),
		      bool wanted)
{
	if (*watch && !wanted) {
		CLEANUP(close) int fd = event_get_fd(*watch);

		event_free(take_pointer(*watch));
	}

	const int fd = wanted && !*watch ? open_socket() : -1;

	if (fd < 0)
		return;
	*watch = event_new(replies->events, fd, EV_READ | EV_PERSIST, on_change, replies);
	event_add(*watch, NULL);
}

static int write_routes(int map, const struct reply_routes *routes, struct error *err)
{
	struct hg_route_key key, next;

	for (bool more = !bpf_map_get_next_key(map, NULL, &next); more;) {
		key = next;
		more = !bpf_map_get_next_key(map, &key, &next);
		if (!reply_routes_have(routes, &key))
			bpf_map_delete_elem(map, &key);
	}
	for (size_t i = 0; i < routes->count; i++)
		if (bpf_map_update_elem(map, &routes->items[i].key, &routes->items[i].route,
					BPF_ANY))
			return fail(err, errno, "cannot give XDP this host's routes: %m");
	return 0;
}

/* Generic XDP sends ordinary packets, which any CPU can. */
static void publish_targets(const struct replies *replies, const struct interfaces *all,
			    bool native)
{
	const struct config *config = replies->rules->ruleset->config;
	const struct dataplane *dataplane = replies->dataplane;

	for (size_t i = 0; i < config->rule_count; i++) {
		const struct rule *rule = &config->rules[i];
		const struct interface *target =
			native && rule->action == ACTION_REDIRECT ?
				interfaces_by_name(all, rule->redirect_to) :
				NULL;

		dataplane->replies->target_cpus[hg_target_slot(dataplane->policies->active, i)] =
			target ? interface_sending_cpus(all, target) : 0;
	}
}

static int publish_paths(const struct replies *replies, struct error *err)
{
	const struct dataplane *dataplane = replies->dataplane;
	const struct hg_globals *globals = dataplane->globals;
	CLEANUP(reply_routes) struct reply_routes routes = { 0 };
	CLEANUP(interfaces) struct interfaces all = { 0 };
	int filtered[HG_MAX_INTERFACES] = { 0 };
	bool is_any_native = false;
	int rc = interfaces_read(&all, err);

	if (rc)
		return rc;
	for (size_t i = 0; i < globals->interface_count; i++) {
		const struct link_status link =
			link_status(&all, dataplane->pin_dir, dataplane->programs[PROGRAM_XDP],
				    globals->interfaces[i].name);

		if (!link.interface)
			continue;
		is_any_native |= !globals->interfaces[i].generic;
		filtered[i] = link.interface->index;
		dataplane->replies->senders[i] =
			sender_for(&all, link.interface, globals->interfaces[i].generic);
	}
	publish_targets(replies, &all, is_any_native);
	rc = reply_routes_read(&all, filtered, globals->interface_count, &routes, err);
	if (rc && rc != -E2BIG)
		return rc;
	return write_routes(dataplane->maps[MAP_ROUTES], &routes, err) ?: rc;
}

static enum hg_cookie_obstacle find_obstacle(const struct replies *replies)
{
	const struct config *config = replies->rules->ruleset->config;

	if (!config_any_rule(config, rule_sends_cookies))
		return HG_COOKIES_UNCHECKED;
	if (replies->last_rc == -E2BIG)
		return HG_COOKIES_LACK_ROUTES;
	return cookie_obstacle_find(config->libxdp);
}

void replies_refresh(struct replies *replies)
{
	struct dataplane *dataplane = replies->dataplane;
	const bool is_needed = policy_sends_frames(dataplane_policy(dataplane));
	const uint64_t start_ns = monotonic_ns();
	struct error err;

	set_watch(replies, &replies->routes_changed, routes_watch_open,
		  is_needed && replies->last_rc != -E2BIG);

	const int rc = is_needed ? publish_paths(replies, &err) : 0;

	if (rc && rc != replies->last_rc)
		log_warning("%s, so its replies may go the wrong way", err.text);
	replies->last_rc = rc;

	const enum hg_cookie_obstacle obstacle = find_obstacle(replies);

	dataplane->replies->cookie_obstacle = obstacle;
	dataplane->replies->accepts_ecn = sysctl_number("ipv4/tcp_ecn", 0) != 0;
	/* A listener slows the loading of large rulesets, so there is one only until the first. */
	set_watch(replies, &replies->firewall_changed, firewall_watch_open,
		  obstacle == HG_COOKIES_ALLOWED);

	const uint64_t now_ns = monotonic_ns(), rest_ns = REST_PER_WORK * (now_ns - start_ns);

	replies->rested_ns = now_ns + rest_ns;
	if (is_needed)
		timer_set(replies->timer, hg_max(POLL_NS, RESTS_PER_POLL * rest_ns));
}

struct replies *replies_new(struct event_base *events, struct dataplane *dataplane,
			    const struct rules_in_force *rules)
{
	struct replies *replies = xcalloc(1, sizeof(*replies));

	*replies = (struct replies){ .events = events, .dataplane = dataplane, .rules = rules };
	replies->timer = evtimer_new(events, on_timer, replies);
	return replies;
}

void replies_free(struct replies *replies)
{
	if (!replies)
		return;
	set_watch(replies, &replies->routes_changed, NULL, false);
	set_watch(replies, &replies->firewall_changed, NULL, false);
	event_free(replies->timer);
	free(replies);
}
