// SPDX-License-Identifier: MIT
/* The command `check`, which validates a rules file and needs no root. */
#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "cli/commands/check_host.h"
#include "cli/commands/lifecycle.h"
#include "config/harm.h"
#include "control/rules/rules_file.h"
#include "dataplane/optional.h"

static void cleanup_prefix_table(struct prefix_table *table)
{
	prefix_table_release(table);
}

static void render(const json_t *result)
{
	long long rules = member_integer(result, "rules");
	const json_t *findings = json_object_get(result, "host"), *finding;
	size_t i;

	printf("%s is valid: %lld rule%s, %lld allow and %lld deny entries\n",
	       json_string_value(json_object_get(result, "file")) ?: "the built-in set", rules,
	       rules == 1 ? "" : "s", member_integer(result, "allow"),
	       member_integer(result, "deny"));
	printf("kernel memory: %s, of which %s for lists\n",
	       text_bytes(member_integer(result, "memory_bytes")).s,
	       text_bytes(member_integer(result, "list_memory_bytes")).s);
	if (findings)
		putchar('\n');
	json_array_foreach(findings, i, finding)
		printf("%-8s %-11s %s\n", member_text(finding, "result"),
		       member_text(finding, "check"), member_text(finding, "message"));
}

/* Adds the findings of --host to @result, and returns how many are errors. */
static int add_host(json_t *result, struct config *config, const struct paths *paths)
{
	json_t *findings = check_host(config, paths), *finding;
	int errors = 0;
	size_t i;

	json_array_foreach(findings, i, finding)
		errors += !strcmp(member_text(finding, "result"), "error");
	json_object_set_new(result, "ready", json_boolean(!errors));
	json_object_set_new(result, "host", findings);
	return errors;
}

static int measure_lists(const struct config *config, uint64_t *bytes, struct error *err)
{
	for (size_t which = 0; which < HG_PREFIX_TABLES; which++) {
		CLEANUP(prefix_table) struct prefix_table table = { 0 };
		int rc = compile_table(config, which, &table, err);

		if (rc)
			return rc;
		*bytes += table.line_count * sizeof(*table.lines);
	}
	return 0;
}

/* An unreadable certificate is only a warning, because a private key is often root's alone. */
static int check_certificate(const struct config *config, struct error *err)
{
	CLEANUP(certificate_free) struct certificate *certificate = NULL;
	int rc = rules_file_certificate(config, &certificate, err);

	if (rc != -EACCES)
		return rc;
	log_warning("%s; the certificate was not checked", err->text);
	return 0;
}

static int check(const struct invocation *invocation, struct error *err)
{
	CLEANUP(config_free) struct config *config = NULL;
	bool host = option_value(invocation, "host");
	uint64_t list_bytes = 0;

	if (!host && option_value(invocation, "interface"))
		return usage_error(invocation, "-i goes with --host");

	int rc = rules_file_load(option_value(invocation, "config"),
				 option_value(invocation, "base-dir"), &config, err);

	rc = rc ?: option_interfaces(invocation, config->interfaces, &config->interface_count, err);
	rc = rc ?: config_check_harm(config, NULL, err);
	rc = rc ?: check_certificate(config, err);
	rc = rc ?: measure_lists(config, &list_bytes, err);
	if (rc)
		return rc;

	uint64_t memory_bytes = dataplane_memory_bytes(config->sources, config->fleet) +
				optional_tables_bytes(config) + list_bytes;
	CLEANUP(json_decref)
	json_t *result =
		json_pack("{s:b, s:o, s:I, s:I, s:I, s:I, s:I}", "valid", true, "file",
			  config->path ? json_text(config->path) : json_null(), "rules",
			  (json_int_t)config->rule_count, "allow",
			  (json_int_t)(config->allow ? config->allow->count : 0), "deny",
			  (json_int_t)(config->deny ? config->deny->count : 0), "memory_bytes",
			  (json_int_t)memory_bytes, "list_memory_bytes", (json_int_t)list_bytes);
	int errors = host ? add_host(result, config, &invocation->paths) : 0;

	print_result(invocation, result, render);
	fflush(stdout); /* The findings must come before the error message. */
	return errors ? fail(err, EINVAL, "this host is not ready: %d error%s", errors,
			     errors == 1 ? "" : "s") :
			0;
}

const struct command check_command = {
	.name = "check",
	.summary = "Validate the rules and their lists, and say what memory they need",
	.examples = { "check -c rules.yaml" },
	.run = check,
	.options = {
		OPTION_CONFIG,
		{ "base-dir", 0, "DIR", "where relative paths start (default: beside FILE)" },
		{ "host", 0, NULL, "also check that `run` would work here; change nothing" },
		{ "interface", 'i', "IFACE", "with --host: in place of the file's; may repeat" },
		OPTION_JSON,
	},
};
