// SPDX-License-Identifier: MIT
#include "cli/commands/check_host.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/realtime.h"
#include "cli/client.h"
#include "cli/commands/check_redis.h"
#include "control/api/access.h"
#include "control/rules/guard.h"
#include "control/rules/rules_file.h"
#include "dataplane/compile/compile.h"
#include "dataplane/dispatcher.h"
#include "dataplane/extensions.h"
#include "dataplane/hooks/predict.h"
#include "dataplane/host/advice.h"
#include "dataplane/host/cookie_obstacles.h"
#include "dataplane/host/default_route.h"
#include "dataplane/host/drivers.h"
#include "dataplane/maps/targets.h"
#include "dataplane/pins.h"

struct host {
	const struct config *config;
	const struct paths *paths;
	json_t *findings;
	bool can_read_pins;
};

__attribute__((format(printf, 4, 5))) static void
add_finding(const struct host *host, const char *check, const char *result, const char *format, ...)
{
	char message[sizeof(struct error)];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	json_array_append_new(host->findings, json_pack("{s:s, s:s, s:o}", "check", check, "result",
							result, "message", json_text(message)));
}

/* Adds an "error" with @err if @rc is negative, and else an "ok". Returns whether it was ok. */
static bool add_outcome(const struct host *host, const char *check, int rc, const struct error *err,
			const char *if_well)
{
	add_finding(host, check, rc < 0 ? "error" : "ok", "%s", rc < 0 ? err->text : if_well);
	return rc >= 0;
}

/* Loads a private copy, since only that shows what the kernel lacks or a container forbids. */
static void check_kernel(const struct host *host)
{
	const struct dataplane_options private_copy = { .sources = HG_MIN_SOURCES,
							.fleet = host->config->fleet,
							.libxdp = host->config->libxdp };
	CLEANUP(dataplane_close) struct dataplane *dataplane = NULL;
	struct utsname system;
	struct error err;

	uname(&system);

	/* Only a privileged process can probe the kernel. */
	struct error lack;
	int rc = dataplane_check_privileges(&err);
	bool has_features = add_outcome(host, "kernel", rc ? 0 : dataplane_check_kernel(&lack),
					&lack, text_format("Linux %s", system.release).s);

	if (!rc && host->config->libxdp)
		rc = dataplane_check_libxdp_privileges(&err);

	bool is_capable =
		add_outcome(host, "privileges", rc, &err, "may load and attach XDP programs");

	if (realtime_warning())
		add_finding(host, "kernel", "warning", "%s", realtime_warning());
	if (has_features && is_capable)
		add_outcome(host, "program", dataplane_load(&private_copy, &dataplane, &err), &err,
			    "the kernel accepts it");
	if (has_features && is_capable && host->config->libxdp)
		add_outcome(host, "libxdp", extensions_check(&err), &err,
			    "the kernel can run a dispatcher");
}

static void check_pins(struct host *host)
{
	const char *pin_dir = host->paths->pin_dir;
	struct pins pins;
	struct error err;
	int rc = pins_list(pin_dir, &pins, &err);

	host->can_read_pins = !rc;
	rc = rc ?: pins_check_layout(pin_dir, &pins, &err);
	rc = rc ?: pins_check_dir(pin_dir, &err);
	if (rc < 0)
		add_finding(host, "bpffs", "error", "%s", err.text);
	else if (rc)
		add_finding(
			host, "bpffs", "warning",
			"none is mounted for %s; `run` will mount one, which in a container ends with it",
			pin_dir);
	else
		add_finding(host, "bpffs", "ok", "%s", pin_dir);
}

static void check_mtu(const struct host *host, const struct interface *interface)
{
	enum xdp_mode mode = host->config->mode;
	bool runs_natively = interface->xdp_program_id && !interface->xdp_generic;

	if (interface->mtu <= SINGLE_BUFFER_MTU || runs_natively || mode == MODE_GENERIC)
		add_finding(host, "mtu", "ok", "%s has MTU %u", interface->name, interface->mtu);
	else
		add_finding(
			host, "mtu", "warning",
			"%s has MTU %u, and above %d only some drivers take native XDP; if this one does not, %s",
			interface->name, interface->mtu, SINGLE_BUFFER_MTU,
			mode == MODE_NATIVE ? "`run` fails" : "`run` uses the slower generic mode");
}

static bool sends_frames(const struct config *config)
{
	for (size_t i = 0; i < config->rule_count; i++)
		if (verdict_sends_frames(compile_verdict(config, &config->rules[i])))
			return true;
	return false;
}

static void check_driver(const struct host *host, const struct interfaces *all,
			 const struct interface *interface)
{
	enum xdp_mode mode = host->config->mode;
	bool generic = mode == MODE_GENERIC || interface->xdp_generic;
	struct error cause;

	if (!generic && !interface->xdp_program_id &&
	    advice_native_obstacle(all, interface, &cause)) {
		add_finding(host, "driver", "warning", "%s is likely to refuse native XDP: %s",
			    interface->name, cause.text);
		generic = mode == MODE_AUTO;
	} else if (!generic && !interface->xdp_program_id &&
		   advice_first_attach(all, interface, &cause)) {
		add_finding(host, "driver", "warning", "%s", cause.text);
	}

	struct advice advice = advice_for(all, interface, generic, sends_frames(host->config));

	for (size_t i = 0; i < advice.count; i++)
		add_finding(host, "interface", "warning", "%s", advice.lines[i].message.text);
}

static void check_interface(const struct host *host, const char *name)
{
	CLEANUP(interfaces) struct interfaces all = { 0 };
	struct error err;

	if (interfaces_read(&all, &err) || interface_check(&all, name, &err)) {
		add_finding(host, "interface", "error", "%s", err.text);
		return;
	}

	const struct interface *interface = interfaces_by_name(&all, name);

	if (!interface)
		return;
	if (interface->xdp_program_id && !host->can_read_pins)
		add_finding(
			host, "interface", "warning",
			"%s runs an XDP program (id %u); only root can tell whether it is headgate's",
			name, interface->xdp_program_id);
	else if (link_check(host->paths->pin_dir, name, host->config, &err))
		add_finding(host, "interface", "error", "%s", err.text);
	else if (dispatcher_membership(interface, host->paths->pin_dir) == NOT_A_MEMBER)
		add_finding(host, "interface", "ok", "%s runs libxdp's dispatcher in %s mode", name,
			    interface->xdp_generic ? "generic" : "native");
	else if (interface->xdp_program_id)
		add_finding(host, "interface", "ok", "%s runs headgate in %s mode", name,
			    interface->xdp_generic ? "generic" : "native");
	else
		add_finding(host, "interface", "ok", "%s %s, and runs no XDP program", name,
			    interface->is_ip_only ? "carries bare IP" : "is Ethernet");
	check_mtu(host, interface);
	check_driver(host, &all, interface);
}

static void check_target(const struct host *host, const struct rule *rule)
{
	struct error err;

	if (target_check(rule->redirect_to, host->config->mode != MODE_GENERIC, &err))
		add_finding(host, "redirect", "warning", "rule \"%s\" would drop instead: %s",
			    rule->name, err.text);
	else
		add_finding(host, "redirect", "ok", "rule \"%s\" can send to %s", rule->name,
			    rule->redirect_to);
}

static void check_cookies(const struct host *host)
{
	const char *obstacle = cookie_obstacle_text(cookie_obstacle_find(host->config->libxdp));

	add_finding(host, "syncookie", obstacle ? "warning" : "ok", "%s",
		    obstacle ?: "the stack accepts cookies, with their options");
}

static void check_deny(const struct host *host)
{
	const struct config *config = host->config;
	CLEANUP(neighbourhood) struct neighbourhood near = { 0 };
	struct error err;
	int rc = neighbourhood_read(config->interfaces, config->interface_count, &near, &err);
	bool is_clear = true;

	for (size_t i = 0; i < near.count; i++) {
		if (guard_neighbour(config, &near.entries[i], &err)) {
			add_finding(host, "deny", "error", "%s", err.text);
			is_clear = false;
		}
	}
	if (is_clear)
		add_outcome(host, "deny", rc, &err, "spares this host's subnets and routers");
}

/* The test socket is bound but never listens, so a daemon that starts meanwhile gets the port. */
static void check_metrics(const struct host *host)
{
	const struct sockaddr_storage *address = &host->config->metrics;
	struct text text = config_metrics_text(host->config);
	CLEANUP(close) int fd = socket(address->ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) &&
	    !bind(fd, (const struct sockaddr *)address, sizeof(*address))) {
		add_finding(host, "metrics", "ok", "%s is free", text.s);
		return;
	}

	int code = errno;
	CLEANUP(json_decref) json_t *status = NULL;
	struct error ignored;

	client_call(host->paths, &(struct request){ .path = "/v1/status", .timeout_s = 2 }, &status,
		    &ignored);
	if (!strcmp(member_text(status, "metrics"), text.s))
		add_finding(host, "metrics", "ok", "the running daemon serves %s", text.s);
	else
		add_finding(host, "metrics", "warning",
			    "cannot listen on %s: %s; free it, or change `metrics`", text.s,
			    strerror(code));
}

/* The kernel hands each CPU this many of an LRU table's free entries at a time. */
#define LRU_ENTRIES_PER_CPU 128

static void check_tables(const struct host *host)
{
	const struct config *config = host->config;
	const long cpus = sysconf(_SC_NPROCESSORS_ONLN), set_aside = cpus * LRU_ENTRIES_PER_CPU;
	long sources_per_entry = 1;

	for (size_t i = 0; i < config->rule_count; i++)
		if (config->rules[i].algorithm == ALGORITHM_SLIDING_LOG)
			sources_per_entry = HG_SOURCES_PER_LOG;

	const long entries = config->sources / sources_per_entry;

	if (entries < 2 * set_aside)
		add_finding(
			host, "sources", "warning",
			"this host's CPUs set aside up to %ld free entries of a table, and that of %s has %ld, so it may forget offenders when under half full; raise `sources` to %ld",
			set_aside, sources_per_entry > 1 ? "sliding logs" : "buckets", entries,
			2 * set_aside * sources_per_entry);
}

static void check_groups(const struct host *host)
{
	struct access access;
	struct error err;

	if (access_resolve(host->config, &access, &err))
		add_finding(host, "api", "error", "%s", err.text);
}

static void check_fleet(const struct host *host)
{
	struct error finding;
	const char *result = check_redis(host->config->fleet, &finding);

	add_finding(host, "redis", result, "%s", finding.text);
}

static void resolve_default_route(const struct host *host, struct config *config)
{
	const struct default_route route = default_route_find();
	struct error err;

	default_route_apply(&route, config);
	if (default_route_check(&route, config, &err))
		add_finding(host, "interface", "error", "%s", err.text);
	for (size_t i = 0; i < route.interface_count; i++)
		add_finding(host, "interface", "ok", "%s stands for %s", DEFAULT_ROUTE,
			    route.interfaces[i]);
}

json_t *check_host(struct config *config, const struct paths *paths)
{
	struct host host = { .config = config, .paths = paths, .findings = json_array() };

	check_kernel(&host);
	check_pins(&host);
	if (!config->interface_count)
		add_finding(&host, "interface", "error",
			    "none is named; add -i IFACE, or `interfaces:` to the file");
	if (default_route_is_named(config))
		resolve_default_route(&host, config);
	for (size_t i = 0; i < config->interface_count; i++)
		if (strcmp(config->interfaces[i], DEFAULT_ROUTE) != 0)
			check_interface(&host, config->interfaces[i]);
	for (size_t i = 0; i < config->rule_count; i++)
		if (config->rules[i].action == ACTION_REDIRECT)
			check_target(&host, &config->rules[i]);
	if (config_any_rule(config, rule_sends_cookies))
		check_cookies(&host);
	if (config->deny)
		check_deny(&host);
	if (config->metrics.ss_family != AF_UNSPEC)
		check_metrics(&host);
	check_tables(&host);
	check_groups(&host);
	if (config->fleet)
		check_fleet(&host);
	return host.findings;
}
