// SPDX-License-Identifier: MIT
#include "control/rules/report.h"

#include "base/clock.h"
#include "config/yaml/files.h"
#include "control/api/prometheus.h"

/* Returns NULL for an empty text. */
static char *copy_if_any(const char *text)
{
	return text && *text ? xstrdup(text) : NULL;
}

static char *sources_of(const struct setting *setting)
{
	return setting->has_from ? xstrdup(prefix_text(&setting->from).s) : NULL;
}

static char *origin_of(const struct amendment *amendment)
{
	return xstrdup(amendment->fleet ? "fleet" : "host");
}

static struct status_settings list_settings(const struct reconciler *reconciler)
{
	struct status_settings list = { 0 };
	struct text file_value;

	for_each_item(amendment, &reconciler->amendments) {
		const struct setting *setting = &amendment->setting;

		if (amendment->outcome.fate != FATE_IN_FORCE || amendment_is_rule(amendment) ||
		    !setting_file_value(reconciler->rules->base, setting, &file_value))
			continue;
		*array_append(list.items, list.count) = (struct status_setting){
			.rule = xstrdup(setting->rule),
			.key = xstrdup(setting->key),
			.value = xstrdup(setting->value.s),
			.from = sources_of(setting),
			.file_value = copy_if_any(file_value.s),
			.origin = origin_of(amendment),
			.seconds_left = seconds_until(amendment->expires_unix_ns, unix_ns()),
		};
	}
	return list;
}

/* They come in the order in which packets meet them. */
static struct status_added_rules list_added_rules(const struct reconciler *reconciler)
{
	const struct config *base = reconciler->rules->base;
	struct status_added_rules list = { 0 };

	for (size_t i = 0; i < base->rule_count; i++) {
		const struct amendment *rule =
			amendments_rule_in_force(&reconciler->amendments, base->rules[i].name);

		if (rule)
			*array_append(list.items, list.count) = (struct status_added_rule){
				.name = xstrdup(rule->setting.rule),
				.rule = xstrdup(rule->text),
				.after = copy_if_any(rule->after),
				.origin = origin_of(rule),
				.seconds_left = seconds_until(rule->expires_unix_ns, unix_ns()),
			};
	}
	return list;
}

/* A host that starts later may find settings for a rule that every file has long since dropped. */
static bool is_fault(const struct amendment *amendment)
{
	const enum fate fate = amendment->outcome.fate;

	return fate > FATE_SHADOWED && !fate_is_final(amendment, fate) &&
	       !(fate == FATE_NO_RULE && amendment->baseline == BASELINE_ISSUERS);
}

static struct error command_that_lifts(const struct amendment *amendment)
{
	const struct setting *setting = &amendment->setting;
	struct error words;

	if (amendment_is_rule(amendment))
		error_set(&words, "rule remove %s", setting->rule);
	else
		error_set(&words, "unset %s %s%s%s", setting->rule, setting->key,
			  setting->has_from ? " --from " : "",
			  setting->has_from ? prefix_text(&setting->from).s : "");
	return words;
}

static void report_fate(const struct amendment *amendment, struct status *status)
{
	const struct setting *setting = &amendment->setting;
	const struct outcome *outcome = &amendment->outcome;
	const struct error name = amendment_name(amendment);

	*array_append(status->not_in_force, status->not_in_force_count) = (struct status_fate){
		.rule = xstrdup(setting->rule),
		.key = copy_if_any(setting->key),
		.value = copy_if_any(amendment_is_rule(amendment) ? amendment->text :
								    setting->value.s),
		.from = sources_of(setting),
		.origin = origin_of(amendment),
		.fate = xstrdup(fate_names[outcome->fate]),
		.cause = xstrdup(outcome->cause),
		.ended = amendment->has_ended,
	};
	if (is_fault(amendment))
		status_problem(status, "%s is not in force: %s", name.text, outcome->cause);
	else if (amendment->fleet && amendment->expires_unix_ns > unix_ns() &&
		 (amendment->has_ended || outcome->fate == FATE_NO_RULE))
		status_warning(
			status,
			"%s is not in force here: %s; if no host needs it, `headgate %s --fleet` lifts it",
			name.text, outcome->cause, command_that_lifts(amendment).text);
}

void report_status(const struct reconciler *reconciler, struct status *status)
{
	const struct commit_confirm *commit_confirm = &reconciler->commit_confirm;

	status->settings = list_settings(reconciler);
	status->added_rules = list_added_rules(reconciler);
	for_each_item(amendment, &reconciler->amendments)
		if (amendment->outcome.cause)
			report_fate(amendment, status);
	status->reverted = commit_confirm->phase == COMMIT_CONFIRM_REVERTED;
	if (commit_confirm->phase == COMMIT_CONFIRM_PENDING)
		status->revert_in_seconds =
			seconds_until(commit_confirm_left_ns(commit_confirm), 0);
	if (*reconciler->deny_fault.text)
		status_problem(status, "`deny` spares this host's neighbours: %s",
			       reconciler->deny_fault.text);
	if (*reconciler->failure.text)
		status_problem(status, "cannot bring the rules up to date, and keeps trying: %s",
			       reconciler->failure.text);
	if (*reconciler->amendments_file.problem.text)
		status_problem(status, "%s", reconciler->amendments_file.problem.text);
	else if (*reconciler->unsaved.text)
		status_problem(status, "settings and added rules cannot be stored: %s",
			       reconciler->unsaved.text);
}

size_t report_unapplied(const struct reconciler *reconciler)
{
	size_t count = 0;

	for_each_item(amendment, &reconciler->amendments)
		count += amendment->fleet && is_fault(amendment);
	return count;
}

/* A last good copy does not know when it was written, and so has no age. */
static void measure_lists(const struct config *file, struct evbuffer *out)
{
	struct metric metric =
		metric_begin(out, "list_entries", "Entries in force of a list file.");
	const struct file *list;
	size_t stale = 0;

	for (size_t i = 1; (list = files_at(file->files, i)); i++) {
		metric_add(metric, list->entry_count, "list", list->path);
		stale += !!list->fault;
	}
	metric = metric_begin(out, "list_age_seconds", "Time since the copy in force was written.");
	for (size_t i = 1; (list = files_at(file->files, i)); i++)
		if (list->status.st_mtime)
			metric_add(metric, time(NULL) - list->status.st_mtime, "list", list->path);
	metric_add(
		metric_begin(
			out, "stale_lists",
			"List files that could not be used, and whose last good copy is in force."),
		stale);
}

void report_metrics(const struct reconciler *reconciler, struct evbuffer *out)
{
	const struct rules_in_force *rules = reconciler->rules;
	CLEANUP(status_settings) struct status_settings settings = list_settings(reconciler);
	struct metric metric =
		metric_begin(out, "changes_total", "Reloads and settings, by outcome.");

	metric_add(metric, reconciler->applied, "result", "applied");
	metric_add(metric, reconciler->failed, "result", "failed");
	metric_add(metric_begin(out, "settings", "Values that `set` holds over the file."),
		   settings.count);
	metric_add(metric_begin(out, "added_rules", "Rules of `rule add` that are in force."),
		   rules->base->rule_count - rules->file->rule_count);
	measure_lists(rules->file, out);
}

json_t *report_reply(const struct reconciler *reconciler, const struct change *change,
		     enum reply_lists lists)
{
	const struct config *base = reconciler->rules->base;
	json_t *reply = json_pack("{s:b}", "changed", change->changed), *names = json_array();

	for (size_t i = 0; i < base->rule_count; i++)
		if (change->emptied >> i & 1)
			json_array_append_new(names, json_string(base->rules[i].name));
	json_object_set_filled(reply, "emptied", names);
	json_object_set_filled(reply, "warnings", json_incref(change->warnings));
	if (lists == LISTS_SETTINGS) {
		CLEANUP(status_settings)
		struct status_settings settings = list_settings(reconciler);

		status_settings_encode(&settings, reply);
	}
	if (lists == LISTS_ADDED_RULES) {
		CLEANUP(status_added_rules)
		struct status_added_rules added = list_added_rules(reconciler);

		status_added_rules_encode(&added, reply);
	}
	return reply;
}

char *summary_of(const char *verb, const json_t *body)
{
	CLEANUP(free) char *text = json_dumps(body, 0);

	return json_object_size(body) ? xasprintf("%s %.500s", verb, text) : xstrdup(verb);
}
