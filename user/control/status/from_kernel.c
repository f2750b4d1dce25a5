// SPDX-License-Identifier: MIT
/* Fills a status from the pinned links and maps, and from the kernel's list of interfaces. */
#include "control/status/from_kernel.h"

#include "base/clock.h"
#include "control/status/sync_state.h"
#include "dataplane/counters.h"
#include "dataplane/hooks/egress.h"
#include "dataplane/hooks/pinned_link.h"
#include "dataplane/host/advice.h"
#include "dataplane/host/cookie_obstacles.h"
#include "dataplane/maps/protect.h"
#include "dataplane/optional.h"
#include "dataplane/pins.h"

static void add_advice(struct status *status, const struct interfaces *all,
		       const struct interface *interface, bool sends_frames)
{
	struct advice advice = advice_for(all, interface, interface->xdp_generic, sends_frames);

	for (size_t i = 0; i < advice.count; i++) {
		if (advice.lines[i].misses_traffic)
			status_problem(status, "%s", advice.lines[i].message.text);
		else
			status_warning(status, "%s", advice.lines[i].message.text);
	}
}

/* @mode is the interface's XDP mode as the globals record it, or NULL without them. */
static void add_interface(struct status *status, const struct dataplane *dataplane,
			  const char *pin_dir, const struct interfaces *all, const char *name,
			  const char *mode)
{
	struct link_status link =
		link_status(all, pin_dir, dataplane ? dataplane->programs[PROGRAM_XDP] : -1, name);
	bool name_exists = interfaces_by_name(all, name);

	*array_append(status->interfaces, status->interface_count) = (struct status_interface){
		.name = xstrdup(name),
		.attached = link.attached,
		.mode = link.attached && mode ? xstrdup(mode) : NULL,
	};
	if (!link.attached) {
		status_problem(status, "%s is not filtered: %s", name,
			       link.interface ? "the program is not attached to it" :
						"there is no such interface");
		return;
	}
	if (!link.pinned)
		status_problem(
			status,
			"%s is filtered, but its pin is gone from %s, so that can end at any time; mount the BPF file system again, run `headgate detach`, and start again",
			name, pin_dir);
	if (!link.interface) {
		if (!name_exists)
			status_warning(status, "%s is filtered in another network namespace", name);
		return;
	}
	if (!name_exists)
		status_warning(status,
			       "%s is called %s now, and is filtered until another takes its name",
			       name, link.interface->name);
	if (dataplane && dataplane_policy(dataplane)->notes &&
	    !egress_is_attached(pin_dir, link.interface->index))
		status_problem(
			status,
			"the egress program is not on %s, so `established` and `returning` cannot tell real flows from forged ones, and spare both",
			name);
	add_advice(status, all, link.interface,
		   dataplane && policy_sends_frames(dataplane_policy(dataplane)));
}

static void add_interfaces(struct status *status, const struct dataplane *dataplane,
			   const char *pin_dir)
{
	CLEANUP(interfaces) struct interfaces all = { 0 };
	struct pins pins = { 0 };
	struct error err;

	if (interfaces_read(&all, &err))
		status_problem(status, "%s", err.text);
	if (!dataplane) {
		/* Without the globals, only the pinned links tell which interfaces are meant. */
		pins_list(pin_dir, &pins, &err);
		for (size_t i = 0; i < pins.link_count; i++)
			add_interface(status, NULL, pin_dir, &all, pins.links[i], NULL);
		return;
	}
	for (size_t i = 0; i < dataplane->globals->interface_count; i++) {
		const struct hg_interface *interface = &dataplane->globals->interfaces[i];

		add_interface(status, dataplane, pin_dir, &all, interface->name,
			      interface->generic ? "generic" : "native");
		if (link_has_lost_program(&all, interface))
			status_problem(
				status,
				"%s was reset, and its driver then stops running the program; a running daemon attaches again, except with `libxdp`",
				interface->name);
	}
}

static void add_tables(struct status *status, const struct dataplane *dataplane)
{
	static const char *const family_names[] = { [HG_IPV4] = "ipv4", [HG_IPV6] = "ipv6" };
	struct hg_counters counters;

	counters_read(dataplane, &counters);
	for (enum hg_family family = 0; family < ARRAY_SIZE(family_names); family++)
		*array_append(status->tables, status->table_count) = (struct status_table){
			.name = xstrdup(family_names[family]),
			.used = counters_buckets_used(dataplane, &counters, family),
			.capacity = dataplane->globals->sources,
			.promotions = some_integer((int64_t)counters.tables.promotions[family]),
			.insert_failures =
				some_integer((int64_t)counters.tables.insert_failures[family]),
		};
	for (enum hg_optional_table i = 0; i < HG_OPTIONAL_TABLES; i++) {
		struct optional_use use = optional_table_use(dataplane, &counters, i);

		if (use.capacity)
			*array_append(status->tables, status->table_count) = (struct status_table){
				.name = xstrdup(use.name),
				.used = use.used,
				.capacity = use.capacity,
			};
	}
}

static void add_cookie_trouble(struct status *status, const struct hg_replies *replies,
			       enum hg_cookie_trouble_kind kind, uint64_t now_ns)
{
	const struct hg_service *service = &replies->troubles[kind].service;
	const uint64_t until_ns = replies->troubles[kind].until_ns;

	if (until_ns <= now_ns)
		return;

	const bool is_ipv4 = service->family == HG_IPV4;
	const struct prefix address = prefix_from_bytes(is_ipv4 ? HG_IPV4 : HG_IPV6,
							&service->address, is_ipv4 ? 32 : 128);
	const struct text where =
		text_format("%s port %u", address_text(&address).s, service->port);
	const struct text left = text_rough_time(until_ns - now_ns);

	if (kind == HG_COOKIE_REFUSED)
		status_warning(
			status,
			NO_COOKIES_BECAUSE
			"a cookie for %s came back and made no connection, as with a firewall, NAT or a full accept queue; it tries again in %s",
			where.s, left.s);
	else if (kind == HG_COOKIE_UNHEARD)
		status_warning(
			status,
			NO_COOKIES_BECAUSE
			"the cookies for %s did not reach their clients; it tries again in %s",
			where.s, left.s);
	else
		status_warning(
			status,
			NO_COOKIES_BECAUSE
			"XDP finds no listener at %s, as when that is bound to a bridge, a bond or a VLAN; other ports are not affected",
			where.s);
}

static void add_cookies(struct status *status, const struct hg_replies *replies, uint64_t now_ns)
{
	const char *obstacle = cookie_obstacle_text(replies->cookie_obstacle);

	if (obstacle)
		status_warning(status, "%s", obstacle);
	if (replies->cookie_obstacle != HG_COOKIES_ALLOWED)
		return;
	for (enum hg_cookie_trouble_kind kind = 0; kind < HG_COOKIE_TROUBLES; kind++)
		add_cookie_trouble(status, replies, kind, now_ns);
}

struct status_protect *status_protect_read(const struct dataplane *dataplane)
{
	const struct hg_policy *policy = dataplane_policy(dataplane);

	if (!policy->protect)
		return NULL;

	const struct watched_services watched = protect_services(dataplane);
	struct status_protect *protect = xcalloc(1, sizeof(*protect));

	protect->mode = xstrdup(protect_mode_text(policy->protect));
	protect->floor_per_second = policy->floor_per_s;
	for (size_t i = 0; i < watched.count; i++)
		*array_append(protect->services, protect->service_count) = (struct status_service){
			.name = xstrdup(watched.items[i].name.s),
			.state = xstrdup(service_state_text(watched.items[i].state)),
			.is_busy = watched.items[i].is_busy,
			.refused_per_second = watched.items[i].refused_per_s,
			.passed_per_second = watched.items[i].passed_per_s,
		};
	free(watched.items);
	return protect;
}

static void add_lapses(struct status *status, const struct hg_policy *policy, uint64_t now_ns)
{
	if (policy->reverts_ns && policy->reverts_ns <= now_ns) {
		status->enforcing = false;
		return status_problem(
			status,
			"a reload was not confirmed in time, so no rule, list or ban refuses anything until the daemon brings back the earlier rules");
	}
	for (size_t i = 0; i < policy->rule_count; i++)
		if (policy->timed_rules >> i & 1 && policy->rules[i].ends_ns &&
		    policy->rules[i].ends_ns <= now_ns)
			status_problem(
				status,
				"the `--for` of a change to rule %s has run out, so that rule refuses nothing until the daemon undoes the change",
				policy->rules[i].name);
}

void status_from_kernel(struct status *status, const struct dataplane *dataplane,
			const char *pin_dir)
{
	add_interfaces(status, dataplane, pin_dir);
	status->attached = dataplane || status->interface_count;
	for (size_t i = 0; i < status->interface_count; i++)
		status->attached &= status->interfaces[i].attached;
	if (dataplane) {
		const struct hg_policy *policy = dataplane_policy(dataplane);
		const uint64_t paused_until_ns = dataplane->globals->paused_until_ns;
		const uint64_t now_ns = monotonic_ns();

		status->observing = policy->observe;
		status->paused = paused_until_ns > now_ns;
		if (status->paused)
			status->resume_in_seconds = seconds_until(paused_until_ns, now_ns);
		for (size_t i = 0; i < policy->rule_count; i++)
			*array_append(status->rules, status->rule_count) = (struct status_rule){
				.name = xstrdup(policy->rules[i].name),
				.summary = xstrdup(policy->rules[i].summary),
			};
		if (policy->notes &&
		    dataplane->globals->blind_until_s > now_ns >> HG_FLOW_TIME_SHIFT)
			status_warning(
				status,
				"clients finish handshakes whose replies headgate does not see, so it spares their flows unproven; replies leave by another interface or another host, or a tc program takes them first");
		status->protect = status_protect_read(dataplane);
		add_tables(status, dataplane);
		if (dataplane->replies)
			add_cookies(status, dataplane->replies, now_ns);
		sync_state_report(&dataplane->globals->fleet, status);
	}
	status->enforcing = status->attached && !status->paused && !status->observing;
	if (dataplane)
		add_lapses(status, dataplane_policy(dataplane), monotonic_ns());
}
