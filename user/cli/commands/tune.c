// SPDX-License-Identifier: MIT
/* The commands that change or show the rules: `set`, `rule`, `reload`, `config` and their kin. */
#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/commands/status.h"
#include "config/excerpt.h"

#define OPTION_FROM                                           \
	{                                                     \
		"from", 0, "PREFIX", "only for these sources" \
	}

static void add_option(json_t *body, const char *member, const char *value)
{
	if (value)
		json_object_set_new(body, member, json_text(value));
}

static json_t *target_of(const struct invocation *invocation)
{
	json_t *body = json_pack("{s:o}", "rule", json_text(invocation->arguments[0]));

	add_option(body, "from", option_value(invocation, "from"));
	if (option_value(invocation, "fleet"))
		json_object_set_new(body, "fleet", json_true());
	return body;
}

/* Sends a change and prints its outcome. @unchanged is the message if there was nothing to do. */
static int post(const struct invocation *invocation, const char *path, const json_t *body,
		const char *unchanged, struct error *err)
{
	CLEANUP(json_decref) json_t *reply = NULL;
	CLEANUP(status_settings) struct status_settings settings = { 0 };
	CLEANUP(status_added_rules) struct status_added_rules added = { 0 };
	int rc = client_call(&invocation->paths, &(struct request){ "POST", path, body, 0 }, &reply,
			     err);
	const json_t *item;
	size_t i;

	rc = rc ?: status_settings_decode(reply, &settings, err);
	rc = rc ?: status_added_rules_decode(reply, &added, err);
	if (rc)
		return rc;
	json_array_foreach(json_object_get(reply, "warnings"), i, item)
		log_warning("%s", json_string_value(item));
	json_array_foreach(json_object_get(reply, "emptied"), i, item)
		log_warning(
			"rule %s counts some or all sources differently now, so their buckets were emptied",
			json_string_value(item));
	if (!invocation->json && !member_is_true(reply, "changed"))
		log_info("%s", unchanged);
	print_result(invocation, reply, NULL);
	if (!invocation->json) {
		render_added_rules(&added);
		render_settings(&settings);
	}
	return 0;
}

static int set(const struct invocation *invocation, struct error *err)
{
	CLEANUP(json_decref) json_t *body = target_of(invocation);
	json_t *values = json_object();

	json_object_set_new(body, "values", values);
	add_option(body, "for", option_value(invocation, "for"));
	for (int i = 1; i < invocation->argument_count; i++) {
		CLEANUP(free) char *key = xstrdup(invocation->arguments[i]);
		char *value = key;

		text_make_printable(key);
		strsep(&value, "=");
		if (!value)
			return usage_error(invocation,
					   "\"%s\" is not KEY=VALUE, such as rate=100/s", key);
		if (json_object_get(values, key))
			return usage_error(invocation, "%s is given twice", key);
		add_option(values, key, value);
	}
	return post(invocation, "/v1/set", body, "that is set already", err);
}

const struct command set_command = {
	.name = "set",
	.arguments = "RULE KEY=VALUE...",
	.summary = "Change a rule's rate, burst, action or on_outage without a reload",
	.examples = { "set web rate=50/s burst=200 --for 30m" },
	.min_arguments = 2,
	.max_arguments = ANY_NUMBER,
	.run = set,
	.options = { OPTION_FROM,
		     { "for", 0, "TIME", "undo it after this long, such as 30m" },
		     OPTION_FLEET,
		     OPTION_JSON },
};

static int unset(const struct invocation *invocation, struct error *err)
{
	CLEANUP(json_decref) json_t *body = target_of(invocation);
	json_t *keys = json_array();

	for (int i = 1; i < invocation->argument_count; i++)
		json_array_append_new(keys, json_text(invocation->arguments[i]));
	json_object_set_filled(body, "keys", keys);
	return post(invocation, "/v1/unset", body,
		    "that was not set; `headgate status` shows what is", err);
}

const struct command unset_command = {
	.name = "unset",
	.arguments = "RULE [KEY]...",
	.summary = "Undo `set`, for these keys or for all",
	.examples = { "unset web burst" },
	.min_arguments = 1,
	.max_arguments = ANY_NUMBER,
	.run = unset,
	.options = { OPTION_FROM, OPTION_FLEET, OPTION_JSON },
};

static int add_rules_text(const char *argument, json_t *body, struct error *err)
{
	CLEANUP(free) char *input = xcalloc(EXCERPT_MAX_BYTES + 2, 1);
	const bool is_piped = !strcmp(argument, "-");
	const size_t size =
		is_piped ? fread(input, 1, EXCERPT_MAX_BYTES + 1, stdin) : strlen(argument);
	const char *text = is_piped ? input : argument;

	if (is_piped && ferror(stdin))
		return fail(err, errno, "cannot read standard input: %m");
	if (size > EXCERPT_MAX_BYTES)
		return fail(err, E2BIG,
			    "the input is past the limit of %s; put that in the rules file",
			    text_bytes(EXCERPT_MAX_BYTES).s);
	if (strlen(text) != size || json_object_set_new(body, "rules", json_string(text)))
		return fail(err, EINVAL,
			    "the input is not UTF-8 text; convert it, as with `iconv -t UTF-8`");
	return 0;
}

static int rule(const struct invocation *invocation, struct error *err)
{
	const char *verb = invocation->arguments[0], *argument = invocation->arguments[1];
	CLEANUP(json_decref) json_t *body = json_object();

	add_option(body, "for", option_value(invocation, "for"));
	add_option(body, "after", option_value(invocation, "after"));
	if (option_value(invocation, "force"))
		json_object_set_new(body, "force", json_true());
	if (strcmp(verb, "add") != 0 && strcmp(verb, "remove") != 0)
		return usage_error(invocation, "rule takes add or remove, not \"%s\"", verb);
	if (!strcmp(verb, "remove") && json_object_size(body))
		return usage_error(invocation,
				   "--for, --after and --force go only with `rule add`");
	if (option_value(invocation, "fleet"))
		json_object_set_new(body, "fleet", json_true());
	if (!strcmp(verb, "add"))
		return add_rules_text(argument, body, err) ?:
			       post(invocation, "/v1/rule/add", body, "there is no new rule to add",
				    err);
	add_option(body, "name", argument);
	return post(invocation, "/v1/rule/remove", body,
		    "no such rule was added; `headgate status` shows those that were", err);
}

const struct command rule_command = {
	.name = "rule",
	.arguments = "add|remove RULE",
	.summary = "Add a rule in YAML (- is standard input), or remove one by name",
	.examples = { "rule add '{name: ntp, match: {ports: 123}, always: drop}'",
		      "rule remove ntp" },
	.min_arguments = 2,
	.max_arguments = 2,
	.run = rule,
	.options = { { "for", 0, "TIME", "remove it after this long, such as 1h" },
		     { "after", 0, "RULE", "put it after this rule, and not before the file's" },
		     { "force", 0, NULL, "even if it would refuse all TCP" },
		     OPTION_FLEET,
		     OPTION_JSON },
};

static int reload(const struct invocation *invocation, struct error *err)
{
	const char *revert_after = option_value(invocation, "revert-after");
	const bool lists = option_value(invocation, "lists");
	CLEANUP(json_decref) json_t *body = json_object();

	if (lists && revert_after)
		return usage_error(invocation, "--lists does not go with --revert-after");
	if (lists)
		json_object_set_new(body, "lists", json_true());
	if (option_value(invocation, "force"))
		json_object_set_new(body, "force", json_true());
	add_option(body, "revert_after", revert_after);

	int rc = post(invocation, "/v1/reload", body,
		      lists ? "the lists have not changed" : "the file has not changed", err);

	if (!rc && revert_after)
		log_info("the earlier rules return in %s, unless you run `headgate confirm`",
			 revert_after);
	return rc;
}

const struct command reload_command = {
	.name = "reload",
	.summary = "Read the file again, and switch to it in one step or not at all",
	.examples = { "reload --revert-after 2m" },
	.run = reload,
	.options = { { "revert-after", 0, "TIME", "go back unless confirmed by then" },
		     { "lists", 0, NULL, "read only the list files of the rules in force" },
		     { "force", 0, NULL, "even if it would refuse all TCP" },
		     OPTION_JSON },
};

static int confirm(const struct invocation *invocation, struct error *err)
{
	return post(invocation, "/v1/confirm", NULL, "no reload is waiting to be confirmed", err);
}

const struct command confirm_command = {
	.name = "confirm",
	.summary = "Keep the rules of `reload --revert-after`",
	.examples = { "confirm" },
	.run = confirm,
	.options = { OPTION_JSON },
};

static void render_config(const json_t *reply)
{
	fputs(member_text(reply, "yaml"), stdout);
}

static int config(const struct invocation *invocation, struct error *err)
{
	CLEANUP(json_decref) json_t *reply = NULL;
	int rc = 0;

	if (option_value(invocation, "default")) {
		CLEANUP(config_free) struct config *builtin = config_builtin();
		CLEANUP(free) char *text = config_text(builtin);

		reply = json_pack("{s:s}", "yaml", text);
	} else {
		rc = client_call(&invocation->paths, &(struct request){ .path = "/v1/config" },
				 &reply, err);
	}
	if (!rc)
		print_result(invocation, reply, render_config);
	return rc;
}

const struct command config_command = {
	.name = "config",
	.summary = "Print the rules in force, as a file that `run` accepts",
	.examples = { "config --default > rules.yaml" },
	.run = config,
	.options = { { "default", 0, NULL, "the built-in rules instead" }, OPTION_JSON },
};
