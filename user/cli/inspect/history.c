// SPDX-License-Identifier: MIT
/* `headgate history` lists who was limited or banned, and when. */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/client.h"
#include "cli/command.h"
#include "observe/history/history_result.h"

#define NO_SOURCE "(unnamed)"

static struct text cause_text(const struct history_row *row)
{
	if (strcmp(row->kind, "banned") != 0)
		return text_format("%s%s", row->rule,
				   strcmp(row->kind, "observed") ? "" : " (observed)");
	return strcmp(row->rule, EPISODE_OF_A_BAN) ? text_format("ban by %s", row->rule) :
						     text_format("ban");
}

static void print_rows(const struct history_result *result)
{
	int width = sizeof("255.255.255.255") - 1;

	for (size_t i = 0; i < result->row_count; i++)
		width = MAX(width, (int)strlen(result->rows[i].source ?: NO_SOURCE));
	printf("%-19s %8s  %-*s %8s  %s\n", "STARTED", "LASTED", width, "SOURCE", "PACKETS",
	       "RULE");
	for_each_in(row, result->rows, result->row_count)
		printf("%-19s %8s%c %-*s %8s  %s\n", text_local_time(row->started_s, "%F %T").s,
		       row->seconds ? text_rough_time(row->seconds * NS_PER_S).s : "<1s",
		       row->ended_s ? ' ' : '+', width, row->source ?: NO_SOURCE,
		       text_scaled((double)row->packets).s, cause_text(row).s);
}

static void print_history(const struct history_result *result, bool has_address)
{
	if (result->is_off)
		return log_info("the file has `history: off`, so nothing is kept");
	if (result->row_count)
		print_rows(result);
	else if (has_address)
		log_info(
			"no episode names it; `headgate history` also has those of unnamed sources");
	else
		log_info("there is no such episode");
	fflush(stdout);
	if (result->has_more)
		log_info("there are older ones; name an address, or raise --limit");
	if (result->is_sampling_off)
		log_info(
			"`sampling: off` leaves limited sources unnamed, and bans' packets uncounted");
	if (result->problem)
		log_warning("the latest changes are missing: %s", result->problem);
}

static int history(const struct invocation *invocation, struct error *err)
{
	CLEANUP(history_result) struct history_result result = { 0 };
	CLEANUP(json_decref) json_t *reply = NULL;
	CLEANUP(free) char *path = xstrdup("/v1/history");

	path_add(&path, "address", invocation->argument_count ? invocation->arguments[0] : NULL);
	path_add_since(&path, option_value(invocation, "since"));
	path_add(&path, "limit", option_value(invocation, "limit"));

	int rc = client_call(&invocation->paths, &(struct request){ .path = path }, &reply, err);

	rc = rc ?: history_result_decode(reply, &result, err);
	if (rc)
		return rc;
	if (invocation->json)
		print_result(invocation, reply, NULL);
	else
		print_history(&result, invocation->argument_count);
	return 0;
}

const struct command history_command = {
	.name = "history",
	.arguments = "[ADDRESS]",
	.summary = "Show who was limited or banned, and when; the newest first",
	.examples = { "history 198.51.100.7 --since 12h" },
	.max_arguments = 1,
	.run = history,
	.options = {
		{ "since", 0, "TIME", "only this recent, such as 2h or \"2026-03-01 14:00\"" },
		{ "limit", 'n', "NUMBER", "show this many, up to 10000 (default: 1000)" },
		OPTION_JSON,
	},
};
