// SPDX-License-Identifier: MIT
#include "control/rules/reloads.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/headroom.h"
#include "base/log.h"
#include "config/difference.h"
#include "config/prefix/wide_entries.h"
#include "control/rules/guard.h"
#include "control/rules/report.h"
#include "control/rules/rules_file.h"
#include "control/rules/saved_rules.h"

/* The state that a reload is read against. The thread has its own, since a revert may come. */
struct reading {
	enum commit_confirm_phase phase;
	struct config *running;
	struct amendments amendments;

	struct worker *worker; /* NULL once the thread has finished */
	bool differs;	       /* The file or a list differs from the one in force. */
	bool staged;	       /* Its snapshot awaits saved_rules_commit(). */
	struct error unsaved;  /* why there is none, or "" */
	int rc;
	struct error err;
};

struct reload {
	struct change change;
	struct reloads *reloads;
	struct reload *next;
	struct api_call *call;
	bool only_lists, force;
	uint64_t revert_after_ns; /* or FOREVER_NS */
	struct reading reading;
	bool reads_again;
};

static const char *state_dir_of(const struct reload *reload)
{
	return reload->reloads->reconciler->amendments_file.state_dir;
}

static bool awaits_confirm(const struct reload *reload)
{
	return reload->revert_after_ns != FOREVER_NS;
}

/* After a revert the rules in force are the earlier ones, and `--lists` keeps them so. */
static enum saved_rules snapshot_of(const struct reload *reload)
{
	return reload->only_lists && reload->reading.phase == COMMIT_CONFIRM_REVERTED ?
		       SAVED_EARLIER :
		       SAVED_LATEST;
}

static int read_file(struct reload *reload, struct error *err)
{
	const struct config *running = reload->reading.running;
	CLEANUP(files_release) struct config_files *reverted = NULL;

	if (!reload->only_lists)
		return rules_file_reload(reload->reloads->source, running, &reload->change.file,
					 err);
	if (snapshot_of(reload) == SAVED_EARLIER)
		saved_rules_read(state_dir_of(reload), SAVED_LATEST, &reverted, err);
	return rules_file_reload_lists(running, reverted, &reload->change.file, err);
}

static void describe(struct reload *reload)
{
	const struct config *running = reload->reading.running, *file = reload->change.file;
	CLEANUP(free) char *difference = config_difference(running, file);
	CLEANUP(json_decref) json_t *doubts = json_array();
	const struct file *list;

	if (difference) {
		CLEANUP(free) char *request = reload->change.summary;

		reload->change.summary = xasprintf("%s: %s", request, difference);
	}
	for (size_t i = 0; reload->reading.differs && i < file->warning_count; i++)
		json_array_append_new(reload->change.warnings, json_text(file->warnings[i]));
	wide_entries_warn(file->deny, running->deny, doubts);
	for (size_t i = 1; (list = files_at(file->files, i)); i++)
		if (list->fault)
			json_array_append_new(doubts, json_text(list->fault));
	for (size_t i = 0; i < json_array_size(doubts); i++)
		log_warning("%s", json_string_value(json_array_get(doubts, i)));
	json_array_extend(reload->change.warnings, doubts);
}

/* An edit that no revert would undo must not newly cut this host off. */
static int guard_edit(const struct reload *reload, const struct neighbourhood *near,
		      struct error *err)
{
	if (reload->force || reload->only_lists || awaits_confirm(reload) ||
	    reload->reading.phase == COMMIT_CONFIRM_PENDING ||
	    guard_file(reload->reading.running, near, err))
		return 0;
	return guard_file(reload->change.file, near, err);
}

/* Compiles the lists as the change will need them, so that it finds them ready. */
static int compile(struct reload *reload, struct error *err)
{
	const struct config *file = reload->change.file;
	CLEANUP(neighbourhood) struct neighbourhood near = { 0 };
	CLEANUP(resolution) struct resolution resolution = { 0 };
	int rc = neighbourhood_read(file->interfaces, file->interface_count, &near, err);

	rc = rc ?: guard_edit(reload, &near, err);
	rc = rc ?: resolve(file, &reload->reading.amendments, &near, unix_ns(), &resolution, err);
	return rc    ?:
		       ruleset_build(take_pointer(resolution.config), NULL, &reload->change.lists,
				     err);
}

/*
 * A revert needs its earlier rules on disk. Without a last good copy, though, there is no reason to
 * refuse new rules, so that is only reported.
 */
static int save_snapshots(struct reload *reload, struct error *err)
{
	struct reading *reading = &reload->reading;
	const bool is_needed = snapshot_of(reload) == SAVED_EARLIER;

	if (reading->differs || *reading->unsaved.text ||
	    (reading->phase == COMMIT_CONFIRM_REVERTED && !is_needed)) {
		*reading->unsaved.text = '\0';
		reading->staged = !saved_rules_stage(state_dir_of(reload), snapshot_of(reload),
						     reload->change.file->files, &reading->unsaved);
	}
	if (is_needed && *reading->unsaved.text)
		return fail(err, EIO, "%s", reading->unsaved.text);
	if (!awaits_confirm(reload) || reading->phase == COMMIT_CONFIRM_PENDING)
		return 0;
	return saved_rules_write(state_dir_of(reload), SAVED_EARLIER, reading->running->files, err);
}

static void read_and_compile(void *argument)
{
	struct reload *reload = argument;
	struct reading *reading = &reload->reading;

	headroom_keep(true);
	reading->rc = read_file(reload, &reading->err);
	reading->differs =
		!reading->rc && !files_equal(reload->change.file->files, reading->running->files);
	reading->rc = reading->rc ?: compile(reload, &reading->err);
	reading->rc = reading->rc ?: save_snapshots(reload, &reading->err);
	if (!reading->rc)
		describe(reload);
	headroom_keep(false);
}

static int plan(struct change *change, struct error *err)
{
	struct reload *reload = (struct reload *)change;
	const struct reading *reading = &reload->reading;
	const enum commit_confirm_phase phase = reload->reloads->reconciler->commit_confirm.phase;
	const bool is_plain = !reload->only_lists && !awaits_confirm(reload);

	if (reading->rc) {
		*err = reading->err;
		return reading->rc;
	}
	/* It was asked for under the timer's protection, so it must not apply without it. */
	if (is_plain && phase != reading->phase && phase == COMMIT_CONFIRM_REVERTED)
		return fail(err, EBUSY,
			    "the earlier rules returned while the file was loading; reload again");
	reload->reads_again = phase != reading->phase && !is_plain;
	if (reload->reads_again)
		return CHANGE_NOTHING;

	/* A plain reload does not confirm a pending one, because it may come from a cron job. */
	if (awaits_confirm(reload))
		change->step = CONFIRM_STARTS;
	else if (is_plain && phase != COMMIT_CONFIRM_PENDING)
		change->step = CONFIRM_FORGETS;
	change->revert_after_ns = reload->revert_after_ns;
	change->changed = reading->differs;
	/* An added rule may be holding back a flood. */
	change->keeps = KEEPS_ADDED_RULES;
	return 0;
}

static void on_read(void *argument)
{
	struct reload *reload = argument;

	reload->reading.worker = NULL;
	reconciler_submit(reload->reloads->reconciler, &reload->change);
}

/*
 * Marks the file on disk as unconfirmed, so that no start after a crash puts it in force without a
 * timer. One that is missing, or is a pipe, counts as empty. The reload itself reports any error.
 */
static int mark_file(const struct reloads *reloads, struct error *err)
{
	const char *path = reloads->source->path ?: CONFIG_DEFAULT_PATH;
	CLEANUP(files_release) struct config_files *file = NULL;
	struct stat status;

	if (stat(path, &status) || !S_ISREG(status.st_mode) || files_open(path, NULL, &file, err))
		file = files_from_text("");
	config_find_included(file);

	struct fingerprint mark = fingerprint_of(file, NULL);

	/* The file of an earlier trial stays marked too, by its meaning. */
	mark.meaning = reloads->reconciler->commit_confirm.unconfirmed.meaning;
	return reconciler_mark_unconfirmed(reloads->reconciler, mark, err);
}

static void begin(struct reload *reload)
{
	struct reconciler *reconciler = reload->reloads->reconciler;
	struct reading *reading = &reload->reading;

	reload->change.summary = reload->call ? summary_of("reload", reload->call->body) :
						xstrdup("reload on SIGHUP");
	reload->change.warnings = json_array();
	*reading = (struct reading){
		.phase = reconciler->commit_confirm.phase,
		.running = config_hold(reconciler->rules->file),
		.amendments = amendments_copy(&reconciler->amendments),
		.unsaved = reload->reloads->unsaved,
	};
	if (awaits_confirm(reload))
		reading->rc = mark_file(reload->reloads, &reading->err);
	if (reading->rc)
		on_read(reload);
	else
		reading->worker =
			worker_start(reconciler->events, read_and_compile, on_read, reload);
}

/* A file whose trial has failed keeps its mark, unless it is in force and no revert is about it. */
static void unmark_file(const struct reload *reload)
{
	struct reconciler *reconciler = reload->reloads->reconciler;
	const struct commit_confirm *now = &reconciler->commit_confirm;
	struct error ignored;

	if (now->phase == COMMIT_CONFIRM_NONE &&
	    fingerprint_matches(now->unconfirmed,
				fingerprint_of(reconciler->rules->file->files, NULL)))
		reconciler_mark_unconfirmed(reconciler, (struct fingerprint){ 0 }, &ignored);
}

static bool holds_a_list_back(const struct config *file)
{
	for (size_t i = 1; files_at(file->files, i); i++)
		if (files_at(file->files, i)->fault)
			return true;
	return false;
}

static void keep_snapshot(struct reload *reload)
{
	struct reloads *reloads = reload->reloads;
	struct reading *reading = &reload->reading;

	if (reading->staged)
		saved_rules_commit(state_dir_of(reload), snapshot_of(reload), &reading->unsaved);
	if (*reading->unsaved.text)
		log_warning("%s", reading->unsaved.text);
	reloads->unsaved = reading->unsaved;
	/* The reverted rules are kept only for reverted_lists.h, and must never pass for good ones.
	 */
	if (reading->phase == COMMIT_CONFIRM_REVERTED &&
	    (reload->only_lists ? !holds_a_list_back(reloads->reconciler->rules->file) :
				  *reading->unsaved.text))
		saved_rules_remove(state_dir_of(reload), SAVED_LATEST);
}

/* A good `reload --lists` does not clear the failure of a whole reload: the file is still broken.
 */
static void note_outcome(const struct reload *reload, int rc, const struct error *err)
{
	struct reloads *reloads = reload->reloads;

	if (!reload->only_lists || !reloads->file_failed) {
		reloads->failure = rc ? *err : (struct error){ "" };
		reloads->file_failed = rc && !reload->only_lists;
	}
	reloads->runs_last_good &= rc || reload->only_lists;
}

/*
 * The job that fetched a suspect list must learn of it, and put the old file back. Left in place,
 * it would come into force with the next plain reload.
 */
static int check_no_suspects(const struct config *file, struct error *err)
{
	const struct file *list;

	for (size_t i = 1; (list = files_at(file->files, i)); i++)
		if (list->is_suspect)
			return fail(err, EINVAL, "%s; any other list was reloaded", list->fault);
	return 0;
}

static void answer(const struct reload *reload, int rc, const struct error *err)
{
	const struct reconciler *reconciler = reload->reloads->reconciler;
	struct error refusal;

	if (rc)
		return api_finish(reload->call, rc, err);
	rc = check_no_suspects(reconciler->rules->file, &refusal);
	if (!rc)
		reload->call->reply = report_reply(reconciler, &reload->change, LISTS_SETTINGS);
	api_finish(reload->call, rc, &refusal);
}

static void on_done(struct change *change, int rc, const struct error *err)
{
	struct reload *reload = (struct reload *)change;
	struct reloads *reloads = reload->reloads;
	const bool reads_again = TAKE(reload->reads_again, false);

	if (reload->reading.running && (rc || reads_again)) {
		saved_rules_discard(state_dir_of(reload), snapshot_of(reload));
		if (awaits_confirm(reload))
			unmark_file(reload);
	} else if (!rc) {
		keep_snapshot(reload);
	}
	if (reload->call && !reads_again)
		answer(reload, rc, err);
	config_free(reload->reading.running);
	cleanup_amendments(&reload->reading.amendments);
	cleanup_change(change);
	if (!reads_again) {
		note_outcome(reload, rc, err);
		reloads->first = reloads->is_closing ? NULL : reload->next;
		free(reload);
	}
	if (reloads->first)
		begin(reloads->first);
}

static int read_request(const json_t *body, struct reload *reload, struct error *err)
{
	int rc = api_check_keys(body, "revert_after lists force", err);

	rc = rc ?: api_flag(body, "lists", &reload->only_lists, err);
	rc = rc ?: api_flag(body, "force", &reload->force, err);
	rc = rc ?: api_deadline(body, "revert_after", 0, &reload->revert_after_ns, err);
	if (rc || !json_object_get(body, "revert_after"))
		return rc;
	if (reload->only_lists)
		return fail(
			err, EINVAL,
			"a reload of the lists alone cannot be reverted; drop \"lists\" or \"revert_after\"");
	if (reload->revert_after_ns > INT64_MAX)
		return fail(err, EINVAL,
			    "a revert after \"forever\" would never come; give a time, such as 2m");
	return 0;
}

int reloads_submit(struct reloads *reloads, struct api_call *call, struct error *err)
{
	CLEANUP(free) struct reload *reload = xcalloc(1, sizeof(*reload));
	struct reload **end = &reloads->first;
	const int rc = read_request(call ? call->body : NULL, reload, err);

	if (rc)
		return rc;
	reload->change = (struct change){ .plan = plan,
					  .done = on_done,
					  .caller = call ? call->caller.s : "the daemon" };
	reload->reloads = reloads;
	reload->call = call;
	while (*end)
		end = &(*end)->next;
	*end = take_pointer(reload);
	if (end == &reloads->first)
		begin(reloads->first);
	return API_LATER;
}

void reloads_save_file(struct reloads *reloads)
{
	const struct reconciler *reconciler = reloads->reconciler;
	const bool is_reverted = reconciler->commit_confirm.phase == COMMIT_CONFIRM_REVERTED;

	if (reloads->first)
		return;
	if (saved_rules_write(reconciler->amendments_file.state_dir,
			      is_reverted ? SAVED_EARLIER : SAVED_LATEST,
			      reconciler->rules->file->files, &reloads->unsaved))
		log_warning("%s", reloads->unsaved.text);
	else
		*reloads->unsaved.text = '\0';
}

void reloads_close(struct reloads *reloads)
{
	const struct error err = { "the daemon is stopping" };

	reloads->is_closing = true;
	for (struct reload *reload = reloads->first, *next; reload; reload = next) {
		next = reload->next;
		if (reload->reading.running && !reload->reading.worker)
			continue;
		worker_cancel(reload->reading.worker);
		on_done(&reload->change, -ECANCELED, &err);
	}
}
