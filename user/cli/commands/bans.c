// SPDX-License-Identifier: MIT
/* The commands `ban`, `unban`, `trust` and `untrust`. */
#include <errno.h>
#include <event2/buffer.h>
#include <string.h>

#include "base/clock.h"
#include "base/keywords.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/command.h"
#include "config/lists/lines.h"
#include "config/prefix/prefixes.h"
#include "control/bans/bans.h"

#define MAX_INPUT_BYTES (256 << 20)
#define CHANGE_PATIENCE_S 300 /* A million prefixes may take this long on a slow disk. */

DEFINE_CLEANUP(struct evbuffer *, evbuffer_free)

struct named_sources {
	struct prefixes parsed;
	json_t *texts;
};

/*
 * Parsing here lets an error name its line. But the daemon gets the text as it was written, since
 * only the daemon knows how much a bare IPv6 address stands for.
 */
static int take_entry(const char *entry, struct named_sources *sources, struct error *err)
{
	const int rc = prefixes_add(&sources->parsed, entry, NULL, err);

	if (!rc)
		json_array_append_new(sources->texts, json_string(entry));
	return rc;
}

/* Unlike a list file, a command's input has no options, so it holds nothing but entries. */
static int take_line(struct slice line, struct named_sources *sources, struct error *err)
{
	struct text entry;

	if (memchr(line.start, '\0', line.end - line.start))
		return fail(
			err, EINVAL,
			"a NUL byte, as in UTF-16 or a compressed file; save the list as plain UTF-8 text");
	line.end = slice_find((struct slice){ line.start, slice_find(line, '#') }, ';');
	if (slice_skip(line, " \t,|") == line.end)
		return 0;
	if (copy_trimmed(line.start, line.end - line.start, &entry)) {
		const int rc = take_entry(entry.s, sources, err);

		if (rc != -EINVAL || strchr(entry.s, '-') || !strpbrk(entry.s, ", \t"))
			return rc;
	}
	return fail(
		err, EINVAL,
		"%s is not one address, prefix or range; write one on each line, and start a comment with #",
		quoted(entry.s).s);
}

static int read_standard_input(struct named_sources *sources, struct error *err)
{
	CLEANUP(evbuffer_free) struct evbuffer *input = evbuffer_new();
	int got;

	while ((got = evbuffer_read(input, STDIN_FILENO, -1)) > 0)
		if (evbuffer_get_length(input) > MAX_INPUT_BYTES)
			return fail(err, E2BIG,
				    "standard input is longer than %s; send it in parts",
				    text_bytes(MAX_INPUT_BYTES).s);
	if (got < 0)
		return fail(err, errno, "cannot read standard input: %m");
	evbuffer_add(input, "", 1);

	const char *text = (char *)evbuffer_pullup(input, -1);
	struct lines lines = { .rest = { text, text + evbuffer_get_length(input) - 1 } };

	while (lines_next(&lines)) {
		const int rc = take_line(lines.line, sources, err);

		if (rc)
			return fail(err, -rc, "standard input:%u: %s", lines.number, err->text);
	}
	return 0;
}

static int add_prefixes(const struct invocation *invocation, json_t *body, struct error *err)
{
	struct named_sources sources = { .texts = json_array() };
	int rc = 0;

	json_object_set_new(body, "prefixes", sources.texts);
	for (int i = 0; !rc && i < invocation->argument_count; i++)
		rc = strcmp(invocation->arguments[i], "-") ?
			     take_entry(invocation->arguments[i], &sources, err) :
			     read_standard_input(&sources, err);
	cleanup_prefixes(&sources.parsed);
	return rc;
}

/* Each option becomes the request's member of the same name. */
static void add_options(const struct invocation *invocation, json_t *body)
{
	for (const struct command_option *option = invocation->command->options; option->name;
	     option++) {
		const char *value = option_value(invocation, option->name);

		if (value && strcmp(option->name, "json") != 0)
			json_object_set_new(body, option->name,
					    option->value ? json_text(value) : json_true());
	}
}

static int change_ban_trust(const struct invocation *invocation, struct error *err)
{
	struct text path = text_format("/v1/%s", invocation->command->name);
	CLEANUP(json_decref) json_t *body = json_object();
	CLEANUP(json_decref) json_t *result = NULL;
	const struct request request = { "POST", path.s, body, CHANGE_PATIENCE_S };
	const json_t *warning;
	size_t i;

	add_options(invocation, body);

	/* The owner is checked here, because escaping it for the request would change it. */
	int rc = json_object_get(body, "owner") ?
			 ban_owner_check(option_value(invocation, "owner"), err) :
			 0;

	if (!rc && invocation->argument_count)
		rc = add_prefixes(invocation, body, err);
	rc = rc ?: client_call(&invocation->paths, &request, &result, err);
	if (rc)
		return rc;
	json_array_foreach(json_object_get(result, "warnings"), i, warning)
		log_warning("%s", json_string_value(warning));
	json_object_del(result, "warnings");
	print_result(invocation, result, NULL);
	return 0;
}

static int unban(const struct invocation *invocation, struct error *err)
{
	const bool all = option_value(invocation, "all");

	if (all && (invocation->argument_count || !option_value(invocation, "owner")))
		return usage_error(invocation, "--all takes --owner, and no prefix");
	if (!all && !invocation->argument_count)
		return usage_error(invocation, "name a prefix, or give --owner and --all");
	return change_ban_trust(invocation, err);
}

#define ON_PREFIXES                                                                \
	.arguments = "PREFIX...", .min_arguments = 1, .max_arguments = ANY_NUMBER, \
	.run = change_ban_trust

const struct command ban_command = {
	.name = "ban",
	.summary = "Drop all that these sources send; `-` reads them from standard input",
	.examples = { "ban 198.51.100.0/24 --for 2h --reason \"SYN flood\"", "ban - --for 1d --owner feed < feed.txt" },
	ON_PREFIXES,
	.options = {
		{ "for", 0, "TIME", "how long, or `forever` (default: 1h)" },
		{ "reason", 0, "TEXT", "for the log and for `list bans`" },
		{ "owner", 0, "NAME", "keep this ban apart from other owners' bans" },
		{ "force", 0, NULL, "even this host's address or router, or over a /8" },
		OPTION_FLEET,
		OPTION_JSON,
	},
};

const struct command unban_command = {
	.name = "unban",
	.summary = "Lift the bans on exactly these prefixes, automatic ones too",
	.examples = { "unban 198.51.100.0/24", "unban --owner feed --all" },
	.arguments = "[PREFIX...]",
	.max_arguments = ANY_NUMBER,
	.run = unban,
	.options = { { "owner", 0, "NAME", "lift only this owner's ban (default: every ban)" },
		     { "all", 0, NULL, "in place of prefixes: all of that owner's bans" },
		     OPTION_FLEET,
		     OPTION_JSON },
};

const struct command trust_command = {
	.name = "trust",
	.summary = "Say that these sources have authenticated; rules say what that earns",
	.examples = { "trust 192.0.2.10 --for 1h" },
	ON_PREFIXES,
	.options = { { "for", 0, "TIME", "how long, or `forever` (default: 15m)" },
		     OPTION_FLEET,
		     OPTION_JSON },
};

const struct command untrust_command = {
	.name = "untrust",
	.summary = "End the trust in exactly these prefixes",
	.examples = { "untrust 192.0.2.10" },
	ON_PREFIXES,
	.options = { OPTION_FLEET, OPTION_JSON },
};
