// SPDX-License-Identifier: MIT
/* `headgate incidents` lists the attacks, or follows their events. */
#include <string.h>
#include <sys/param.h>

#include "base/log.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "observe/incidents/wording.h"

#define POLL_US 200000
#define LEAST_VECTOR_COLUMNS 16

static void print_row(const struct incident *incident, int columns)
{
	CLEANUP(free) char *vectors = say_vectors(incident);
	const bool is_observed = incident_is_observed(incident);
	const int used = printf(
		"%-15s %6s%c %6s %5s %8s  ", incident->id, length_text(incident).s,
		incident->ended_s ? ' ' : '+', text_scaled((double)incident->peak.packets).s,
		text_scaled((double)incident->peak.bits).s,
		is_observed ? "observed" : percent_text(incident->refused, incident->packets).s);

	if (incident->hosts.count > 1) {
		CLEANUP(free) char *without_hosts = vectors;

		vectors = xasprintf("%s, on %zu hosts", without_hosts, incident->hosts.count);
	}
	print_continued(vectors, MAX(columns, used + LEAST_VECTOR_COLUMNS), used);
}

static int print_incidents(const json_t *reply, struct error *err)
{
	const json_t *rows = json_object_get(reply, "incidents"), *row;
	const int columns = screen_of_output().columns;
	size_t i;

	if (json_array_size(rows))
		printf("%-15s %6s  %6s %5s %8s  %s\n", "ID (UTC)", "LASTED", "PKT/s", "BIT/s",
		       "REFUSED", "VECTORS");
	else
		log_info("there is no such incident");
	json_array_foreach(rows, i, row) {
		CLEANUP(incident) struct incident incident = { 0 };
		const int rc = incident_decode(row, &incident, err);

		if (rc)
			return rc;
		print_row(&incident, columns);
	}
	fflush(stdout);
	if (member_is_true(reply, "off"))
		log_info("the file has `history: off`, so only an open incident is known");
	json_array_foreach(json_object_get(reply, "silent_hosts"), i, row)
		log_warning("%s did not answer, and is left out", json_string_value(row));
	return 0;
}

static void print_event(const json_t *event, bool as_json)
{
	CLEANUP(free) char *line = as_json ? json_dumps(event, JSON_FORMAT) : NULL;

	puts(line ?: member_text(event, "text"));
	fflush(stdout);
}

/* Once it has reached a daemon, it waits through any restart. */
static int follow(const struct invocation *invocation, struct error *err)
{
	long long next = -1;

	for (; !ferror(stdout); usleep(POLL_US)) {
		CLEANUP(free) char *path = xstrdup("/v1/incidents/events");
		CLEANUP(json_decref) json_t *reply = NULL;
		const json_t *event;
		size_t i;

		path_add(&path, "next", next < 0 ? NULL : text_format("%lld", next).s);

		const int rc = client_call(&invocation->paths, &(struct request){ .path = path },
					   &reply, err);

		if (rc && (next < 0 || !client_found_no_daemon(rc)))
			return rc;
		if (next < 0 && !invocation->json)
			log_info("waiting for an incident to start, grow or end; Ctrl-C ends it");
		json_array_foreach(json_object_get(reply, "events"), i, event)
			print_event(event, invocation->json);
		next = rc ? next : member_integer(reply, "next");
	}
	return 0;
}

static int incidents(const struct invocation *invocation, struct error *err)
{
	const char *since = option_value(invocation, "since");
	const char *fleet = option_flag(invocation, "fleet");
	CLEANUP(json_decref) json_t *reply = NULL;
	CLEANUP(free) char *path = xstrdup("/v1/incidents");

	if (option_value(invocation, "follow") && (since || fleet))
		return usage_error(
			invocation,
			"--follow shows this host's events from now on, so it takes no --%s",
			since ? "since" : "fleet");
	if (option_value(invocation, "follow"))
		return follow(invocation, err);
	path_add_since(&path, since);
	path_add(&path, "fleet", fleet);

	const int rc =
		client_call(&invocation->paths, &(struct request){ .path = path }, &reply, err);

	if (rc || !invocation->json)
		return rc ?: print_incidents(reply, err);
	print_result(invocation, reply, NULL);
	return 0;
}

const struct command incidents_command = {
	.name = "incidents",
	.summary = "List the attacks, with their peaks and vectors; the newest first",
	.examples = { "incidents --since 12h" },
	.run = incidents,
	.options = {
		{ "since", 0, "TIME", "only this recent, such as 2h or \"2026-03-01 14:00\"" },
		{ "fleet", 0, NULL, "add up every host that shares this Redis" },
		{ "follow", 0, NULL, "print each start, growth and end as it happens" },
		OPTION_JSON,
	},
};
