// SPDX-License-Identifier: MIT
/* The command `status`. It asks the daemon, and reads the pinned state if there is none. */
#include "cli/commands/status.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/commands/fleet.h"
#include "control/status/from_kernel.h"

#define PATIENCE_S 2

#define MAX_SHOWN_SERVICES 10

static struct text headline(const struct status *status)
{
	size_t unfiltered = 0;

	for (size_t i = 0; i < status->interface_count; i++)
		unfiltered += !status->interfaces[i].attached;
	if (unfiltered && unfiltered < status->interface_count && !status->paused &&
	    !status->observing)
		return text_format("NOT ENFORCING on %zu of %zu interfaces", unfiltered,
				   status->interface_count);
	if (!status->attached)
		return text_format("NOT ENFORCING");
	if (status->paused)
		return text_format("PAUSED: everything passes");
	if (status->observing)
		return text_format("observing: everything passes");
	return text_format("enforcing");
}

static const char *daemon_state(const struct status *status)
{
	if (status->daemon)
		return "running";
	return status->busy ? "busy or stuck" : "not running";
}

static struct text time_left(struct optional_integer seconds)
{
	return text_rough_time(seconds.value * NS_PER_S);
}

static void render_lines(const char *label, const struct strings *lines)
{
	for (size_t i = 0; i < lines->count; i++)
		printf("%-10s %s\n", label, lines->items[i]);
}

static void render_interfaces(const struct status *status)
{
	for (size_t i = 0; i < status->interface_count; i++) {
		const struct status_interface *interface = &status->interfaces[i];

		printf("%-10s %s  %s\n", "interface", interface->name,
		       interface->attached ? interface->mode ?: "" : "not attached");
	}
}

static void render_file(const struct status *status)
{
	if (status->daemon)
		printf("%-10s %s\n", "file", status->file ?: "none: the built-in rules");
	if (status->reload_failure)
		printf("%-10s failed: %s\n", "reload", status->reload_failure);
	if (status->reverted)
		printf("%-10s not confirmed, so the earlier rules are in force\n", "reload");
	if (status->revert_in_seconds.is_set)
		printf("%-10s reverts in %s, unless you run `headgate confirm`\n", "reload",
		       time_left(status->revert_in_seconds).s);
}

static void render_fleet(const struct status_fleet *fleet)
{
	uint64_t in_state = fleet->shards->in_state[fleet->sync.state];
	struct text shards = { "" }, backlog = { "" };

	if (in_state < HG_SHARDS)
		shards = text_format(" in %" PRIu64 " of %d shards", in_state, HG_SHARDS);
	if (fleet->unread_entries)
		backlog = text_format(", behind by %" PRIu64 " entries", fleet->unread_entries);
	render_sync_health("fleet", &fleet->sync, shards.s, backlog.s);
}

static void render_service(const struct status_service *service)
{
	const struct text refused = text_scaled((double)service->refused_per_second);
	const char *name = service->name;

	if (!strcmp(service->state, "shedding"))
		printf("%-10s %s: under attack; refusing %s packets/s\n", "protect", name,
		       refused.s);
	if (!strcmp(service->state, "would-shed"))
		printf("%-10s %s: over its floor; would refuse up to %s packets/s\n", "protect",
		       name, refused.s);
	if (!strcmp(service->state, "backed-off"))
		printf("%-10s %s: backed off, since those it refused came back as real clients do\n",
		       "protect", name);
	if (service->is_busy)
		printf("%-10s %s: %s packets/s pass, since they look like real traffic\n",
		       "protect", name, text_scaled((double)service->passed_per_second).s);
}

static void render_protect(const struct status_protect *protect)
{
	bool lets_some_pass = false, would_shed = false;

	printf("%-10s %s, above %" PRIu64 " unproven packets/s for each service\n", "protect",
	       protect->mode, protect->floor_per_second);
	for (size_t i = 0; i < protect->service_count; i++) {
		const struct status_service *service = &protect->services[i];

		if (i < MAX_SHOWN_SERVICES)
			render_service(service);
		lets_some_pass |= service->is_busy || !strcmp(service->state, "backed-off");
		would_shed |= !strcmp(service->state, "would-shed");
	}
	if (protect->service_count > MAX_SHOWN_SERVICES)
		printf("%-10s and %zu more, which --json lists\n", "protect",
		       protect->service_count - MAX_SHOWN_SERVICES);
	if (would_shed)
		printf("%-10s %s\n", "protect", PROTECT_RETRY_NOTE);
	if (lets_some_pass)
		printf("%-10s if what passes is an attack, run `headgate suggest --live`\n",
		       "protect");
}

static void render_rules(const struct status *status)
{
	int width = 0;

	for (size_t i = 0; i < status->rule_count; i++)
		width = MAX(width, (int)strlen(status->rules[i].name));
	for (size_t i = 0; i < status->rule_count; i++)
		printf("%-10s %-*s  %s\n", "rule", width, status->rules[i].name,
		       status->rules[i].summary);
}

void render_settings(const struct status_settings *settings)
{
	for (size_t i = 0; i < settings->count; i++) {
		const struct status_setting *setting = &settings->items[i];

		printf("%-10s %s %s=%s%s%s (the file has %s)",
		       strcmp(setting->origin, "fleet") ? "set" : "fleet set", setting->rule,
		       setting->key, setting->value, setting->from ? " from " : "",
		       setting->from ?: "", setting->file_value ?: "the default");
		if (setting->seconds_left.value)
			printf(", %s left", time_left(setting->seconds_left).s);
		putchar('\n');
	}
}

void render_added_rules(const struct status_added_rules *rules)
{
	for (size_t i = 0; i < rules->count; i++) {
		const struct status_added_rule *rule = &rules->items[i];

		printf("%-10s %s%s%s", strcmp(rule->origin, "fleet") ? "added" : "fleet rule",
		       rule->rule, rule->after ? " after " : "", rule->after ?: "");
		if (rule->seconds_left.value)
			printf(", %s left", time_left(rule->seconds_left).s);
		putchar('\n');
	}
}

static void render_fates(const struct status *status)
{
	for (size_t i = 0; i < status->not_in_force_count; i++) {
		const struct status_fate *item = &status->not_in_force[i];

		printf("%-10s %s%s %s", item->fate, strcmp(item->origin, "fleet") ? "" : "fleet ",
		       item->key ? "set" : "rule", item->rule);
		if (item->key)
			printf(" %s=%s%s%s", item->key, item->value ?: "",
			       item->from ? " from " : "", item->from ?: "");
		printf(": %s%s\n", item->cause, item->ended ? ", so it has ended" : "");
	}
}

static void render_actions(const struct status *status)
{
	const struct status_responder *responder = status->responder;

	for (size_t i = 0; i < status->target_count; i++)
		printf("%-10s %s  %s\n", "redirect", status->targets[i].name,
		       status->targets[i].up ? "up" : "unusable");
	if (responder && responder->up)
		printf("%-10s pid %" PRIu64 ", %s, %" PRIu64 " answered\n", "responder",
		       responder->pid, responder->tls ? "HTTP and HTTPS" : "HTTP only",
		       responder->answered);
	else if (responder)
		printf("%-10s out\n", "responder");
}

static void render_table(const char *name, uint64_t used, uint64_t capacity)
{
	printf("%-10s %s  %" PRIu64 " of %" PRIu64 "\n", "table", name, used, capacity);
}

static void render_tables(const struct status *status)
{
	for (size_t i = 0; i < status->table_count; i++) {
		const struct status_table *table = &status->tables[i];

		render_table(table->name, table->used, table->capacity);
	}
	for (size_t i = 0; i < status->ban_table_count; i++) {
		const struct status_ban_table *table = &status->ban_tables[i];

		if (table->used)
			render_table(table->name, table->used, table->capacity);
	}
}

static void render_status(const struct status *status)
{
	printf("%-10s %s\n", "state", headline(status).s);
	if (status->resume_in_seconds.value)
		printf("%-10s in %s\n", "resume", time_left(status->resume_in_seconds).s);
	printf("%-10s %s\n", "daemon", daemon_state(status));
	if (status->incident)
		printf("%-10s open; see `headgate incident %s`\n", "incident", status->incident);
	render_lines("problem", &status->problems);
	render_lines("warning", &status->warnings);
	render_interfaces(status);
	render_file(status);
	if (status->fleet)
		render_fleet(status->fleet);
	render_rules(status);
	if (status->protect)
		render_protect(status->protect);
	render_added_rules(&status->added_rules);
	render_settings(&status->settings);
	render_fates(status);
	render_actions(status);
	render_tables(status);
}

/* The result is JSON like the daemon's reply, because encoding makes every string printable. */
static int status_from_pins(const char *pin_dir, bool stuck, json_t **out, struct error *err)
{
	CLEANUP(dataplane_close) struct dataplane *dataplane = NULL;
	CLEANUP(status) struct status status = { .busy = stuck };
	int rc = dataplane_open(pin_dir, &dataplane, err);

	if (rc && rc != -ENOENT && rc != -EPROTO)
		return rc;
	status_from_kernel(&status, dataplane, pin_dir);
	if (rc)
		status_problem(&status, "%s", err->text);
	else
		status_problem(&status,
			       "the daemon is %s; the kernel goes on with the rules that it has",
			       stuck ? "not answering" : "not running");
	*out = status_encode(&status);
	return 0;
}

static int show_status(const struct invocation *invocation, struct error *err)
{
	const struct request request = { .path = "/v1/status", .timeout_s = PATIENCE_S };
	CLEANUP(json_decref) json_t *reply = NULL;
	CLEANUP(status) struct status status = { 0 };
	int rc = client_call(&invocation->paths, &request, &reply, err);

	if (client_found_no_daemon(rc))
		rc = status_from_pins(invocation->paths.pin_dir, rc == -ETIMEDOUT, &reply, err);
	rc = rc ?: status_decode(reply, &status, err);
	if (rc)
		return rc;
	if (invocation->json)
		print_result(invocation, reply, NULL);
	else
		render_status(&status);
	return status.attached && !status.paused ? 0 : EXIT_INACTIVE;
}

const struct command status_command = {
	.name = "status",
	.summary = "Show interfaces, rules and tables; exit 3 unless all are filtered",
	.examples = { "status --json" },
	.run = show_status,
	.options = { OPTION_JSON },
};
