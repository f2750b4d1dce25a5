// SPDX-License-Identifier: MIT
/* `headgate explain` prints the daemon's answer about one address, and then the facts behind it. */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/commands/fleet.h"
#include "cli/terminal.h"
#include "config/prefix/prefix.h"
#include "dataplane/counters.h"
#include "observe/explain/wording.h"
#include "observe/history/history_result.h"

#define LABEL_WIDTH 10

static int rows_printed;
static struct history_result past; /* the address's newest episodes */
static bool is_rehearsal;	   /* Rows are counted, and not printed. */

static void print_row(const char *row, int indent)
{
	const int columns = screen_of_output().columns;

	rows_printed += is_rehearsal ? count_wrapped(row, columns, indent) :
				       print_wrapped(row, columns, indent);
}

static void print_line(const char *label, const char *text)
{
	CLEANUP(free) char *row = xasprintf("%-*s %s", LABEL_WIDTH, label, text);

	print_row(row, LABEL_WIDTH + 1);
}

static void print_and_free(const char *label, char *text)
{
	print_line(label, text);
	free(text);
}

static void print_fleet(const struct explained_fleet *fleet)
{
	const int64_t tokens = fleet->tokens.value, refusing = fleet->hosts_refusing.value;
	const struct text shard = text_format(" in shard %" PRId64, fleet->shard.value);

	rows_printed += 2;
	if (is_rehearsal)
		return;
	render_sync_health("  fleet", &fleet->sync, fleet->shard.is_set ? shard.s : "", "");
	if (fleet->tokens.is_set)
		printf("%-10s %" PRId64 " %s, and about %" PRId64 " host%s refusing it\n",
		       "  shared", imaxabs(tokens), tokens < 0 ? "in debt" : "left", refusing,
		       refusing == 1 ? " is" : "s are");
	else if (fleet->sync.state == HG_FLEET_OUTAGE)
		print_line("  outage", fleet->on_outage);
}

static void print_limit(const struct explained_limit *limit, const char *action)
{
	bool is_default = !strcmp(limit->algorithm, "token-bucket");

	if (limit->override)
		print_and_free("  override", explain_entry(limit->override));
	print_and_free(
		"  limit",
		xasprintf("%s%s%s for %s%s%s, then %s", limit->rate, is_default ? "" : " as a ",
			  is_default ? "" : limit->algorithm,
			  strcmp(limit->source, "all") ? limit->source : "all sources together",
			  limit->with ? " at " : "", limit->with ?: "", action));
	print_and_free("  bucket", limit->needs ?
					   xasprintf("one for each %s; --help says how to name one",
						     limit->needs) :
					   explain_tokens(limit));
	if (limit->fleet)
		print_fleet(limit->fleet);
}

static void print_rule(const struct explained_rule *rule)
{
	print_row("", 0);
	print_row(text_format("rule %s", rule->name).s, 0);
	if (!rule->applies) {
		print_row(
			"  does not apply: its `from` does not hold this address, or its `not` does",
			0);
		return;
	}
	print_line("  match", *rule->match ? rule->match : "every packet");
	if (rule->from)
		print_and_free("  from", explain_entry(rule->from));
	if (rule->spared) {
		print_line("  spared", rule->spared_as_seen	 ? "this address is seen" :
				       rule->spared_as_returning ? "this address is returning" :
								   "this address is trusted");
		return;
	}
	if (rule->spares_established)
		print_line("  spared", "its established connections");
	if (rule->spares_seen)
		print_line("  spared", "its packets once one has come again");
	if (rule->banned)
		print_and_free("  banned", explain_time_left(rule->banned));
	if (rule->always)
		print_line("  always", strcmp(rule->action, "observe") ? rule->action :
									 "drop, but only observe");
	else
		print_limit(&rule->limit, rule->action);
}

/* `protect` and `observe` leave no bucket or ban to show, so their latest episode stands in. */
static void print_past(void)
{
	for_each_in(row, past.rows, past.row_count) {
		const bool is_observed = !strcmp(row->kind, "observed");

		if (!is_observed && strcmp(row->rule, reason_name(NULL, HG_REASON_PROTECT)) != 0)
			continue;
		print_and_free("history",
			       xasprintf("from %s, for %s: %s %s %s of its packets",
					 text_local_time(row->started_s, "%F %T").s,
					 text_rough_time(MAX(row->seconds, 1) * NS_PER_S).s,
					 row->rule, is_observed ? "would have refused" : "refused",
					 text_scaled((double)row->packets).s));
		return;
	}
}

static void print_facts(const struct explanation *facts)
{
	print_row(facts->answer, 0);
	print_row("", 0);
	if (facts->pause)
		print_and_free("pause", explain_time_left(facts->pause));
	if (facts->allow)
		print_and_free("allow", explain_entry(facts->allow));
	if (facts->deny)
		print_and_free("deny", explain_entry(facts->deny));
	if (facts->ban)
		print_and_free("ban", explain_ban_trust(facts->ban));
	if (facts->trust)
		print_and_free("trust", explain_ban_trust(facts->trust));
	if (facts->returning)
		print_and_free("returning", explain_time_left(facts->returning));
	for (size_t i = 0; i < facts->seen_count; i++) {
		CLEANUP(free) char *left = explain_time_left(&facts->seen[i].left);

		print_and_free("seen", xasprintf("at %s, %s", facts->seen[i].service, left));
	}
	print_past();
	if (!facts->pause && !facts->allow && !facts->deny && !facts->ban && !facts->trust &&
	    !facts->returning)
		print_row("It is not allowed, denied, banned or trusted.", 0);
}

static void print_rule_briefly(const struct explained_rule *rule)
{
	CLEANUP(free)
	char *tokens = explained_rule_has_limit(rule) && !rule->limit.needs ?
			       explain_tokens(&rule->limit) :
			       NULL;
	CLEANUP(free)
	char *row = xasprintf("rule %s: %s%s", rule->name,
			      rule->always && !rule->banned && !rule->spared ? "always " : "",
			      rule->spared ? "spares it" :
			      rule->banned ? "has banned it" :
			      rule->always ? rule->action :
			      tokens	   ?:
					     "it has several buckets");

	print_row(text_cut(row, screen_of_output().columns).s, 0);
}

/* Only the rule of the answer is shown in full. The others get a row each, while @rows last. */
static void print_rules_briefly(const struct explanation *facts, int rows)
{
	const struct explained_rule *deciding = NULL;
	size_t left_out = 0;

	for (size_t i = 0; facts->reason && i < facts->rule_count; i++)
		if (!strcmp(facts->rules[i].name, facts->reason))
			deciding = &facts->rules[i];
	if (deciding)
		print_rule(deciding);
	print_row("", 0);
	for_each_in(rule, facts->rules, facts->rule_count)
		if (rule != deciding && rule->applies && rows_printed + 1 < rows)
			print_rule_briefly(rule);
		else
			left_out += rule != deciding;
	if (left_out)
		print_row(text_format("and %zu more; add `| less` to see every rule in full",
				      left_out)
				  .s,
			  0);
	else
		print_row("Add `| less` to see every rule in full.", 0);
}

static void print_in_full(const struct explanation *facts)
{
	print_facts(facts);
	for (size_t i = 0; i < facts->rule_count; i++)
		print_rule(&facts->rules[i]);
}

/* The answer comes first, so it must not scroll off the screen. */
static void print_explanation(const struct explanation *facts)
{
	const int rows = screen_of_output().rows - PROMPT_ROWS;

	is_rehearsal = true;
	print_in_full(facts);
	is_rehearsal = false;
	if (TAKE(rows_printed, 0) <= rows)
		return print_in_full(facts);
	print_facts(facts);
	print_rules_briefly(facts, rows);
	if (rows_printed > rows)
		print_row(facts->answer, 0);
}

/* The explanation stands without the history, so it hardly waits for a slow disk. */
static void read_past(const struct invocation *invocation, const char *address)
{
	CLEANUP(free) char *path = xasprintf("/v1/history?limit=100&address=%s", address);
	CLEANUP(json_decref) json_t *reply = NULL;
	struct error ignored;

	if (client_call(&invocation->paths, &(struct request){ .path = path, .timeout_s = 1 },
			&reply, &ignored) ||
	    history_result_decode(reply, &past, &ignored)) {
		cleanup_history_result(&past);
		past = (struct history_result){ 0 };
	}
}

static int explain(const struct invocation *invocation, struct error *err)
{
	CLEANUP(json_decref) json_t *reply = NULL;
	CLEANUP(explanation) struct explanation facts = { 0 };
	struct prefix address;
	int rc = prefix_parse(invocation->arguments[0], &address, err);

	if (rc)
		return rc;

	CLEANUP(free) char *path = xasprintf("/v1/explain?address=%s", prefix_text(&address).s);

	path_add(&path, "port", option_value(invocation, "port"));
	path_add(&path, "source_port", option_value(invocation, "source-port"));
	path_add(&path, "to", option_value(invocation, "to"));
	rc = client_call(&invocation->paths, &(struct request){ .path = path }, &reply, err);
	rc = rc ?: explanation_decode(reply, &facts, err);
	if (rc)
		return rc;
	if (invocation->json) {
		print_result(invocation, reply, NULL);
		return 0;
	}
	read_past(invocation, facts.address);
	print_explanation(&facts);
	cleanup_history_result(&past);
	return 0;
}

const struct command explain_command = {
	.name = "explain",
	.arguments = "ADDRESS",
	.summary = "Say what applies to one address and why, spending no token",
	.examples = { "explain 198.51.100.7 --port 443" },
	.min_arguments = 1,
	.max_arguments = 1,
	.run = explain,
	.options = {
		{ "port", 0, "NUMBER", "what it meets at this port" },
		{ "source-port", 0, "NUMBER", "its bucket from this port" },
		{ "to", 0, "ADDRESS", "its bucket at this destination" },
		OPTION_JSON,
	},
};
