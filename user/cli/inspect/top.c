// SPDX-License-Identifier: MIT
/* `headgate top` lists the heaviest traffic: live in a terminal, and otherwise once. */
#include <limits.h>

#include "cli/command.h"
#include "cli/inspect/top_table.h"
#include "cli/inspect/top_view.h"

#define SNAPSHOT_MS 700
#define SNAPSHOT_ROWS 20
#define LIVE_ROWS 200

static void print_line(const char *line, enum line_style style)
{
	puts(line);
}

static int read_options(const struct invocation *invocation, struct top_request *request,
			struct error *err)
{
	const char *limit = option_value(invocation, "limit"),
		   *sort = option_value(invocation, "sort");
	const char *by = option_value(invocation, "by");

	request->names_by = by;
	request->asks_fleet = option_value(invocation, "fleet");
	if (by && top_by_parse(by, &request->by, err))
		return usage_error(invocation, "--by: %s", err->text);
	if (sort && !top_measure_parse(sort, &request->sort))
		return usage_error(invocation,
				   "--sort takes packets, bytes, refused or observed, not \"%s\"",
				   sort);
	if (limit && (!number_parse(limit, TOP_MAX_ROWS, &request->limit) || !request->limit))
		return usage_error(invocation, "--limit takes a number from 1 to %d, not \"%s\"",
				   TOP_MAX_ROWS, limit);
	return 0;
}

static int top(const struct invocation *invocation, struct error *err)
{
	const bool live = !invocation->json && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
	CLEANUP(top_query)
	struct top_query query = {
		.paths = invocation->paths,
		.request = { .wants_timeline = live,
			     .limit = live ? LIVE_ROWS : SNAPSHOT_ROWS,
			     .window_ms = live ? SNAPSHOT_MS / 2 : SNAPSHOT_MS },
		.match = option_value(invocation, "match"),
	};
	int rc = read_options(invocation, &query.request, err) ?: top_query_ask(&query, err);

	if (rc || (live && top_view(&query)))
		return rc;
	if (invocation->json)
		print_result(invocation, query.reply, NULL);
	else
		top_table(&query.result, INT_MAX, print_line);
	return 0;
}

const struct command top_command = {
	.name = "top",
	.summary = "Show the heaviest traffic: live in a terminal, and else once",
	.examples = { "top --by network --match '{ports: 443}'" },
	.run = top,
	.options = {
		{ "by", 'b', "FIELD", "source (the default), network, port, length, ttl..." },
		OPTION_MATCH,
		{ "fleet", 0, NULL, "add up every host that shares this Redis" },
		{ "sort", 's', "KEY", "packets (the default), bytes, refused or observed" },
		{ "limit", 'n', "NUMBER", "show this many (default: 20, or a screenful)" },
		OPTION_JSON,
	},
};
