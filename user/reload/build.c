// SPDX-License-Identifier: MIT
/*
 * The build and tidy steps of a change. They run on a thread while the event loop goes on, so they
 * write only to the job, the state folder and the kernel's idle policy.
 */
#include <errno.h>
#include <malloc.h>
#include <string.h>

#include "added/rule_guard.h"
#include "base/headroom.h"
#include "base/log.h"
#include "config/difference.h"
#include "config/excerpt.h"
#include "reload/internal.h"
#include "reload/rules_file.h"
#include "reload/saved_rules.h"
#include "prefix/wide_entries.h"

static const struct config *next_file(const struct job *job)
{
	const struct changes *changes = job->changes;

	return job->file ?: job->reverts ? changes->earlier : changes->rules->file;
}

static int read_again(struct job *job)
{
	const struct changes *changes = job->changes;
	int rc = job->change.reads == READS_LISTS ?
			 rules_file_reload_lists(changes->rules->file, &job->file, &job->err) :
			 rules_file_reload(changes->source, changes->rules->file, &job->file,
					   &job->err);

	if (rc)
		return rc;
	job->file_differs = !files_equal(job->file->files, changes->rules->file->files);
	job->difference = config_difference(changes->rules->file, job->file);
	for (size_t i = 0; job->file_differs && i < job->file->warning_count; i++)
		json_array_append_new(job->change.warnings, json_text(job->file->warnings[i]));

	CLEANUP(json_decref) json_t *doubts = json_array();

	wide_entries_warn(job->file->deny, changes->rules->file->deny, doubts);
	for (size_t i = 1; files_at(job->file->files, i); i++)
		if (files_at(job->file->files, i)->fault)
			json_array_append_new(doubts,
					      json_text(files_at(job->file->files, i)->fault));
	for (size_t i = 0; i < json_array_size(doubts); i++)
		log_warning("%s", json_string_value(json_array_get(doubts, i)));
	json_array_extend(job->change.warnings, doubts);
	return 0;
}

/*
 * If the earlier rules are lost, that ends the commit-confirm, but the stored settings still apply.
 */
static void resume_commit_confirm(struct job *job)
{
	const struct changes *changes = job->changes;
	struct error err;

	if (commit_confirm_resume(&job->stored, changes->state_dir, changes->rules->file,
				  &job->change.commit_confirm, &job->earlier, &err))
		log_warning("cannot resume the unconfirmed reload: %s", err.text);
	if (job->change.commit_confirm.phase == COMMIT_CONFIRM_REVERTED)
		job->file = take_pointer(job->earlier);
}

/*
 * Saves the rules in the state folder. A commit-confirm fails without a copy of the rules to revert
 * to. Failing to save the last good copy is only reported, since it is no reason to refuse new
 * rules.
 */
static int save_copies(struct job *job)
{
	const struct changes *changes = job->changes;
	const struct config *file = next_file(job), *earlier = NULL;
	const bool file_changes =
		job->change.reads ? job->file_differs : file != changes->rules->file;
	/* After a revert, a start can find the rules in force only in these copies. */
	const bool needed =
		job->change.commit_confirm.phase == COMMIT_CONFIRM_REVERTED && job->file_differs;

	if (job->starts_commit_confirm && !changes->earlier)
		earlier = changes->rules->file;
	else if (needed)
		earlier = file;
	if (file_changes || !changes->is_saved)
		job->staged = !saved_rules_stage(changes->state_dir, SAVED_IN_FORCE, file->files,
						 &job->unsaved);
	if (needed && !job->staged)
		return fail(&job->err, EIO, "%s", job->unsaved.text);
	job->saved_earlier = earlier;
	return earlier ? saved_rules_write(changes->state_dir, SAVED_EARLIER, earlier->files,
					   &job->err) :
			 0;
}

#define OR_FORCE "or, if you mean it, add --force, which works only without --fleet"

static bool gains_a_setting(const struct job *job, const char *name)
{
	const struct settings *settings = &job->change.settings;

	for (size_t i = 0; i < settings->count; i++)
		if (!strcmp(settings->items[i].setting.rule, name) &&
		    !settings_have_same(&job->changes->settings, &settings->items[i]))
			return true;
	return false;
}

/* Guards the one rule of @alone at the harshest that any of @settings can make it. */
static int guard_with(const struct config *alone, const struct settings *settings,
		      const char *remedy, struct error *err)
{
	struct rule rule = alone->rules[0];

	for (size_t i = 0; i < settings->count; i++)
		if (settings_still_applies(&settings->items[i], alone))
			rule_take_if_harsher(&rule, &settings->items[i].setting);
	return rule_guard(&rule, alone, remedy, err);
}

/* A rule that replaces another inherits its settings. */
static int guard_new_rule(struct job *job, const struct config *alone)
{
	int rc = rule_guard(&alone->rules[0], alone, "; narrow its `match` " OR_FORCE, &job->err);

	return rc    ?:
		       guard_with(alone, &job->change.settings,
				  ", given its settings; `unset` them " OR_FORCE, &job->err);
}

/* If the rule failed the guard before, it was added with --force, and may have any setting. */
static int guard_new_settings(struct job *job, const struct config *alone)
{
	struct error ignored;
	int rc = guard_with(
		alone, &job->change.settings,
		", given this setting; if you mean it, put the value into the rule, and use `rule add --force`",
		&job->err);

	return rc && guard_with(alone, &job->changes->settings, "", &ignored) == -EPERM ? 0 : rc;
}

static int guard_added_rules(struct job *job)
{
	const struct added_rules *added = &job->change.added;
	int rc = 0;

	/* What the store holds was guarded before it was stored. */
	for (size_t i = 0; !rc && !job->catches_up && i < added->count; i++) {
		struct added_rule *rule = &added->items[i];
		const bool is_new = TAKE(rule->unguarded, false);
		CLEANUP(config_free) struct config *alone = NULL;

		/* One that an unconfirmed file hides counts too, since a revert brings it back. */
		if (!is_new && !gains_a_setting(job, rule->name))
			continue;
		rc = excerpt_read_rules(job->base, rule->name, rule->text, &alone, &job->err);
		if (!rc && alone->rule_count)
			rc = is_new ? guard_new_rule(job, alone) : guard_new_settings(job, alone);
	}
	return rc;
}

/* A reload fails rather than end an added rule, which may be holding back a flood. */
static int build_base(struct job *job, bool unconfirmed)
{
	struct change *change = &job->change;
	const size_t count = change->added.count;

	added_rules_prune(&change->added, next_file(job), unconfirmed);

	int rc = added_rules_apply(&change->added, next_file(job),
				   !change->strict && !change->reads, &job->base, &job->err);

	change->changed |= count != change->added.count;
	return rc ?: guard_added_rules(job);
}

/*
 * During `--revert-after`, the settings that the new file supersedes or has no room for are kept,
 * out of force, because a revert needs them.
 */
static int build_config(struct job *job, bool unconfirmed, struct config **out)
{
	struct change *change = &job->change;
	struct settings *settings = &change->settings;

	if (settings_prune(settings, job->base, unconfirmed))
		change->changed = true;

	int rc = settings_apply(settings, job->base, !change->strict, out, &job->err);

	if (!rc && settings_settle_conflicts(settings, job->base, unconfirmed, change->warnings))
		change->changed = true;
	return rc;
}

/* Reading the rules in force needs no lock, because only this same job can replace them. */
static int build(struct job *job)
{
	struct change *change = &job->change;
	const struct changes *changes = job->changes;
	struct config *config;

	if (job->catches_up)
		resume_commit_confirm(job);

	int rc = change->reads ? read_again(job) : 0;

	if (rc)
		return rc;

	const struct config *file = next_file(job);
	const bool unconfirmed = change->commit_confirm.phase == COMMIT_CONFIRM_PENDING;

	rc = build_base(job, unconfirmed);
	rc = rc ?: build_config(job, unconfirmed, &config);
	rc = rc ?: ruleset_build(config, changes->rules->ruleset, &job->ruleset, &job->err);
	rc = rc ?: publish_lists(changes->dataplane, job->ruleset, &job->err);
	if (!rc && unconfirmed)
		job->tried = commit_confirm_describe(file);
	return rc ?: save_copies(job);
}

/* Frees the rules that are not in force, whether replaced or refused, here and in the kernel. */
void job_tidy(void *argument)
{
	struct job *job = argument;
	const struct changes *changes = job->changes;
	struct error ignored;

	if (job->staged && job->applied)
		saved_rules_commit(changes->state_dir, SAVED_IN_FORCE, &job->unsaved);
	saved_rules_discard(changes->state_dir, SAVED_IN_FORCE);
	if (changes->commit_confirm.phase == COMMIT_CONFIRM_NONE && !changes->store_unread)
		saved_rules_remove(changes->state_dir, SAVED_EARLIER);
	/* If this fails, the next change tries again. */
	publish_lists(changes->dataplane, changes->rules->ruleset, &ignored);
	ruleset_free(take_pointer(job->ruleset));
	config_free(take_pointer(job->base));
	config_free(take_pointer(job->file));
	config_free(take_pointer(job->earlier));
	malloc_trim(0); /* compiling a long list leaves the heap large */
}

void job_build(void *argument)
{
	struct job *job = argument;

	/*
	 * A revert may be ending a lockout, so it may use the memory that other changes leave in
	 * reserve.
	 */
	headroom_keep(!job->reverts && !job->catches_up);
	job->rc = build(job);
	headroom_keep(false);
}
