// SPDX-License-Identifier: MIT
/* The command `stats`. It asks the daemon, and reads the pinned counters if there is none. */
#include "cli/commands/stats.h"

#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "control/status/stats.h"
#include "dataplane/counters.h"

#define PATIENCE_S 2
#define FLEET_PATIENCE_S 10
#define NUMBER_COLUMNS 55 /* that follow a row's name */
#define LEAST_NAME_COLUMNS 10
#define HEAD_ROWS 2 /* of the totals, and of each table */

static const struct table {
	const char *name;
	const char *weight; /* the member by which rows are chosen if not all of them fit */
} tables[] = {
	{ "reasons", "packets" },	   { "rules", "limited" }, { "actions", "packets" },
	{ "hosts", "refused_per_second" }, { "silent_hosts", "" },
};

/* Returns the length of the longest member @key in an array of objects. */
static int column_width(const json_t *rows, const char *key, int at_least)
{
	const json_t *row;
	size_t i;

	json_array_foreach(rows, i, row)
		at_least = MAX(at_least, (int)strlen(member_text(row, key)));
	return MIN(at_least, MAX(screen_of_output().columns - NUMBER_COLUMNS, LEAST_NAME_COLUMNS));
}

static double member_real(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

static double rate_of(const json_t *stats, const json_t *reason)
{
	const json_t *row;
	size_t i;

	json_array_foreach(json_object_get(stats, "reason_rates"), i, row)
		if (json_equal(json_object_get(row, "reason"), json_object_get(reason, "reason")) &&
		    json_equal(json_object_get(row, "verdict"), json_object_get(reason, "verdict")))
			return member_real(row, "packets_per_second");
	return 0;
}

/* Returns the column PACKETS/s of the row @reason, or "" if @stats has no rates. */
static struct text rate_cell(const json_t *stats, const json_t *reason)
{
	if (!json_object_get(stats, "reason_rates"))
		return (struct text){ "" };
	return text_format(" %9s", text_scaled(rate_of(stats, reason)).s);
}

/* What is happening now outweighs any total. */
static void remove_lightest(const json_t *stats, const struct table *table)
{
	json_t *rows = json_object_get(stats, table->name);
	size_t lightest = json_array_size(rows) - 1;

	for (size_t i = lightest; i--;) {
		const json_t *row = json_array_get(rows, i),
			     *other = json_array_get(rows, lightest);

		if ((COMPARE(rate_of(stats, row), rate_of(stats, other)) ?:
			     COMPARE(member_real(row, table->weight),
				     member_real(other, table->weight))) < 0)
			lightest = i;
	}
	json_array_remove(rows, lightest);
}

/* Shortens the longest tables until all fit above the prompt. Returns how many rows it removed. */
static size_t fit_screen(const json_t *stats)
{
	for (size_t removed = 0;; removed++) {
		const struct table *longest = tables;
		size_t rows = HEAD_ROWS + !!removed, most = 0;

		for (const struct table *table = tables; table < tables + ARRAY_SIZE(tables);
		     table++) {
			const size_t count = json_array_size(json_object_get(stats, table->name));

			rows += count ? HEAD_ROWS + count : 0;
			longest = count >= most ? table : longest;
			most = MAX(most, count);
		}
		if (most <= 1 || rows + PROMPT_ROWS <= (size_t)screen_of_output().rows)
			return removed;
		remove_lightest(stats, longest);
	}
}

static void render_hosts(const json_t *stats)
{
	const json_t *hosts = json_object_get(stats, "hosts"), *row;
	const int width = column_width(hosts, "name", LEAST_NAME_COLUMNS);
	size_t i;

	if (hosts)
		printf("\n%-*s %14s %14s %9s %9s\n", width, "HOST", "PACKETS", "REFUSED",
		       "PACKETS/s", "REFUSED/s");
	json_array_foreach(hosts, i, row)
		printf("%-*s %14lld %14lld %9s %9s\n", width,
		       text_cut(member_text(row, "name"), width).s, member_integer(row, "packets"),
		       member_integer(row, "refused"),
		       text_scaled(member_real(row, "packets_per_second")).s,
		       text_scaled(member_real(row, "refused_per_second")).s);
	json_array_foreach(json_object_get(stats, "silent_hosts"), i, row)
		printf("%-*s %14s\n", width, json_string_value(row), "no answer");
}

/* `protect` is a reason only for what it refuses, so a pass means `observe`. */
static const char *verdict_cell(const json_t *row)
{
	const char *verdict = member_text(row, "verdict");
	const bool is_observed =
		!strcmp(verdict, verdict_names[HG_PASS]) &&
		!strcmp(member_text(row, "reason"), reason_name(NULL, HG_REASON_PROTECT));

	return is_observed ? "would drop" : verdict;
}

void render_stats(const json_t *whole)
{
	CLEANUP(json_decref) json_t *stats = json_deep_copy(whole);
	const size_t left_out = fit_screen(stats);
	const json_t *reasons = json_object_get(stats, "reasons");
	const json_t *rules = json_object_get(stats, "rules"), *row;
	const bool has_rates = json_object_get(stats, "reason_rates");
	int width =
		column_width(reasons, "reason", column_width(rules, "name", LEAST_NAME_COLUMNS));
	size_t i;

	printf("%lld packets: %lld passed, %lld refused\n", member_integer(stats, "packets"),
	       member_integer(stats, "passed"), member_integer(stats, "refused"));
	if (has_rates)
		printf("now %s packets/s, %s bits/s: %s passed, %s refused\n",
		       text_scaled(member_real(stats, "packets_per_second")).s,
		       text_scaled(8 * member_real(stats, "bytes_per_second")).s,
		       text_scaled(member_real(stats, "passed_per_second")).s,
		       text_scaled(member_real(stats, "refused_per_second")).s);
	if (json_array_size(reasons))
		printf("\n%-*s %14s %14s %14s%s\n", width, "REASON", "VERDICT", "PACKETS", "BYTES",
		       has_rates ? " PACKETS/s" : "");
	json_array_foreach(reasons, i, row)
		printf("%-*s %14s %14lld %14s%s\n", width,
		       text_cut(member_text(row, "reason"), width).s, verdict_cell(row),
		       member_integer(row, "packets"), text_bytes(member_integer(row, "bytes")).s,
		       rate_cell(stats, row).s);
	if (json_array_size(rules))
		printf("\n%-*s %14s %14s %14s %8s\n", width, "RULE", "ADMITTED", "LIMITED",
		       "SPARED", "BANS");
	json_array_foreach(rules, i, row)
		printf("%-*s %14lld %14lld %14lld %8lld\n", width,
		       text_cut(member_text(row, "name"), width).s, member_integer(row, "admitted"),
		       member_integer(row, "limited"), member_integer(row, "spared"),
		       member_integer(row, "bans"));
	if (json_array_size(json_object_get(stats, "actions")))
		printf("\n%-*s %14s %14s\n", width, "ACTION", "RESULT", "PACKETS");
	json_array_foreach(json_object_get(stats, "actions"), i, row)
		printf("%-*s %14s %14lld\n", width, text_cut(member_text(row, "action"), width).s,
		       member_text(row, "result"), member_integer(row, "packets"));
	render_hosts(stats);
	if (left_out)
		printf("and %zu lighter rows; add `| less` to see all\n", left_out);
}

static int stats(const struct invocation *invocation, struct error *err)
{
	const bool fleet = option_value(invocation, "fleet");
	const struct request request = { .path = fleet ? "/v1/stats?fleet=true" : "/v1/stats",
					 .timeout_s = fleet ? FLEET_PATIENCE_S : PATIENCE_S };
	CLEANUP(dataplane_close) struct dataplane *dataplane = NULL;
	CLEANUP(json_decref) json_t *result = NULL;
	int rc = client_call(&invocation->paths, &request, &result, err);

	if (client_found_no_daemon(rc) && !fleet)
		rc = dataplane_open(invocation->paths.pin_dir, &dataplane, err);
	if (rc)
		return rc;
	result = result ?: stats_json(dataplane);
	print_result(invocation, result, render_stats);
	return 0;
}

const struct command stats_command = {
	.name = "stats",
	.summary = "Show the counters and rates: in total, by reason and by rule",
	.examples = { "stats --json" },
	.run = stats,
	.options = { { "fleet", 0, NULL, "add up every host that shares this Redis" },
		     OPTION_JSON },
};
