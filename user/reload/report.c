// SPDX-License-Identifier: MIT
/* How the rules in force differ from the file, for `status` and the metrics. */
#include "reload/internal.h"
#include "api/prometheus.h"

static void report_copies(const struct changes *changes, struct status *status)
{
	const struct file *list;

	for (size_t i = 1; (list = files_at(changes->rules->file->files, i)); i++) {
		if (!list->fault)
			continue;
		strings_add(&status->stale_lists, list->path);
		if (list->has_shrunk)
			strings_add(&status->shrunk_lists, list->path);
		status_problem(
			status,
			"the last good copy of a list is in force, until it is mended and `headgate reload --lists` is run: %s",
			list->fault);
	}
	if (changes->file_set_aside && changes->file_failed)
		status_problem(status,
			       "the rules file does not load, so the earlier rules are in force");
	if (*changes->unsaved.text)
		status_problem(status, "the rules in force have no copy to fall back on: %s",
			       changes->unsaved.text);
}

void changes_report(const struct changes *changes, struct status *status)
{
	const struct config *file = changes->rules->file;

	status->file = file->path ? xstrdup(file->path) : NULL;
	status->settings = settings_list(&changes->settings, changes->rules->base);
	status->added_rules = added_rules_list(&changes->added, file);
	status->reverted = changes->commit_confirm.phase == COMMIT_CONFIRM_REVERTED;
	if (changes->commit_confirm.phase == COMMIT_CONFIRM_PENDING)
		status->revert_in_seconds =
			seconds_until(commit_confirm_left_ns(&changes->commit_confirm), 0);
	if (*changes->reload_failure.text)
		status->reload_failure = xstrdup(changes->reload_failure.text);
	report_copies(changes, status);
}

/* A last good copy does not know when it was written, and so has no age. */
static void measure_lists(const struct config *file, struct evbuffer *out)
{
	struct metric metric =
		metric_begin(out, "list_entries", "Entries in force of a list file.");
	const struct file *list;

	for (size_t i = 1; (list = files_at(file->files, i)); i++)
		metric_add(metric, list->entry_count, "list", list->path);
	metric = metric_begin(out, "list_age_seconds", "Time since the copy in force was written.");
	for (size_t i = 1; (list = files_at(file->files, i)); i++)
		if (list->status.st_mtime)
			metric_add(metric, time(NULL) - list->status.st_mtime, "list", list->path);
}

void changes_metrics(const struct changes *changes, struct evbuffer *out)
{
	CLEANUP(status_settings)
	struct status_settings settings = settings_list(&changes->settings, changes->rules->base);
	struct metric metric =
		metric_begin(out, "changes_total", "Reloads and settings, by outcome.");

	metric_add(metric, changes->applied, "result", "applied");
	metric_add(metric, changes->failed, "result", "failed");
	metric_add(metric_begin(out, "settings", "Values that `set` holds over the file."),
		   settings.count);
	metric_add(metric_begin(out, "added_rules", "Rules of `rule add` that are in force."),
		   changes->rules->base->rule_count - changes->rules->file->rule_count);
	measure_lists(changes->rules->file, out);
	metric_add(
		metric_begin(out, "file_in_force", "0 after a reload that failed or was reverted."),
		!*changes->reload_failure.text &&
			changes->commit_confirm.phase != COMMIT_CONFIRM_REVERTED);

	const struct file *list;
	size_t stale = 0;

	for (size_t i = 1; (list = files_at(changes->rules->file->files, i)); i++)
		stale += !!list->fault;
	metric_add(
		metric_begin(
			out, "stale_lists",
			"List files that could not be used, and whose last good copy is in force."),
		stale);
}

const struct settings *changes_settings(const struct changes *changes)
{
	return &changes->settings;
}

const struct added_rules *changes_added_rules(const struct changes *changes)
{
	return &changes->added;
}
