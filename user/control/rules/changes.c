// SPDX-License-Identifier: MIT
/* What a start takes from the state folder, and what it writes back once it has succeeded. */
#include "control/rules/changes.h"

#include "base/log.h"
#include "config/yaml/files.h"
#include "control/api/prometheus.h"
#include "control/rules/first_rules.h"
#include "control/rules/old_store.h"
#include "control/rules/report.h"

static int choose_file(struct changes *changes, struct commit_confirm recorded, struct error *err)
{
	struct reconciler *reconciler = &changes->reconciler;
	CLEANUP(first_rules) struct first_rules first;
	int rc = first_rules_load(changes->options.source, changes->options.state_dir, recorded,
				  &first, err);

	if (rc)
		return rc;
	SWAP(reconciler->rules->file, first.file);
	SWAP(reconciler->earlier, first.earlier);
	reconciler->commit_confirm = first.commit_confirm;
	changes->file_is_saved = first.is_saved;
	changes->reloads.failure = first.failure;
	changes->reloads.file_failed = changes->reloads.runs_last_good = *first.failure.text;
	return 0;
}

int changes_open(const struct changes_options *options, struct changes **out, struct error *err)
{
	struct changes *changes = xcalloc(1, sizeof(*changes));

	*changes = (struct changes){
		.options = *options,
		.reconciler = { .events = options->events,
				.rules = options->rules,
				.hooks = options->hooks,
				.amendments_file.state_dir = options->state_dir },
		.reloads = { .reconciler = &changes->reconciler, .source = options->source },
	};
	*out = changes;
	return choose_file(changes, commit_confirm_load(options->state_dir), err);
}

static int read_old_store(const struct changes *changes, struct amendments *out)
{
	struct error err;
	int rc = old_store_read_amendments(changes->store, changes->options.rules->file, out, &err);

	if (rc && store_is_open(changes->store))
		log_warning("cannot read the settings of the earlier version: %s", err.text);
	return rc;
}

/* The store could not be read at the first start after an upgrade, and now can. */
static void take_in_late_store(void *argument)
{
	struct changes *changes = argument;
	CLEANUP(amendments) struct amendments old = { 0 };

	if (!read_old_store(changes, &old))
		for_each_item(amendment, &old)
			reconciler_receive(&changes->reconciler, amendment);
}

static int take_in_old_store(struct changes *changes, struct error *err)
{
	struct reconciler *reconciler = &changes->reconciler;
	const char *state_dir = changes->options.state_dir;
	struct commit_confirm recorded = { 0 };
	CLEANUP(amendments) struct amendments old = { 0 };

	if (!commit_confirm_load(state_dir).phase)
		old_store_read_commit_confirm(changes->store, state_dir, &recorded);

	const int rc = recorded.phase ? choose_file(changes, recorded, err) : 0;

	reconciler->amendments_file.has_old_store = !read_old_store(changes, &old);
	amendments_merge(&reconciler->amendments, &old, unix_ns());
	store_on_open(changes->store, take_in_late_store, changes);
	changes->clears_store = old.count || recorded.phase;
	return rc;
}

int changes_restore(struct changes *changes, struct store *store, struct error *err)
{
	struct reconciler *reconciler = &changes->reconciler;
	struct amendments_file *file = &reconciler->amendments_file;
	const struct fleet_config *fleet = reconciler->rules->file->fleet;

	changes->store = store;
	snprintf(file->namespace, sizeof(file->namespace), "%s", fleet ? fleet->namespace : "");
	reconciler->amendments = amendments_file_load(file);

	const int rc = file->has_old_store ? 0 : take_in_old_store(changes, err);

	if (changes->reloads.file_failed)
		log_warning("running the last good rules: %s", changes->reloads.failure.text);
	else if (reconciler->commit_confirm.phase == COMMIT_CONFIRM_REVERTED)
		log_warning(
			"running the earlier rules, since a reload of this file was not confirmed; `headgate reload` tries it again");
	return rc ?: reconciler_open(reconciler, err);
}

void changes_start(struct changes *changes, struct dataplane *dataplane)
{
	struct reconciler *reconciler = &changes->reconciler;
	const char *state_dir = changes->options.state_dir;
	struct error err;

	if (!changes->file_is_saved)
		reloads_save_file(&changes->reloads);

	const int rc = commit_confirm_save(state_dir, &reconciler->commit_confirm, &err);

	if (rc)
		log_warning("%s", err.text);
	reconciler_start(reconciler, dataplane);
	if (changes->clears_store && !rc && !*reconciler->unsaved.text)
		old_store_clear(changes->store);
}

void changes_close(struct changes *changes)
{
	if (!changes)
		return;
	changes->is_closing = true;
	printouts_finish(&changes->printouts);
	reloads_close(&changes->reloads);
	reconciler_close(&changes->reconciler);
	free(changes);
}

void changes_report(const struct changes *changes, struct status *status)
{
	const struct config *file = changes->options.rules->file;
	const struct reloads *reloads = &changes->reloads;
	const struct file *list;

	status->file = file->path ? xstrdup(file->path) : NULL;
	if (*reloads->failure.text)
		status->reload_failure = xstrdup(reloads->failure.text);
	if (reloads->runs_last_good)
		status_problem(
			status,
			"the rules file does not load, so the last good rules are in force: %s",
			reloads->failure.text);
	for (size_t i = 1; (list = files_at(file->files, i)); i++) {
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
	if (*reloads->unsaved.text)
		status_problem(status, "the rules in force have no copy to fall back on: %s",
			       reloads->unsaved.text);
	report_status(&changes->reconciler, status);
}

void changes_metrics(const struct changes *changes, struct evbuffer *out)
{
	report_metrics(&changes->reconciler, out);
	metric_add(
		metric_begin(out, "file_in_force", "0 after a reload that failed or was reverted."),
		!*changes->reloads.failure.text &&
			changes->reconciler.commit_confirm.phase != COMMIT_CONFIRM_REVERTED);
}
