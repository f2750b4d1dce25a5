// SPDX-License-Identifier: MIT
#include "control/rules/reconciler.h"

#include <errno.h>
#include <malloc.h>
#include <string.h>
#include <sys/param.h>

#include "base/log.h"
#include "base/timer.h"
#include "control/rules/deadlines.h"
#include "dataplane/optional.h"

#define RETRY_NS NS_PER_S

static uint64_t left_until(uint64_t deadline_ns, uint64_t now_ns)
{
	return deadline_ns == FOREVER_NS ? FOREVER_NS : deadline_ns - MIN(deadline_ns, now_ns);
}

/* Returns the time until an amendment expires or the revert comes. */
static uint64_t until_deadline_ns(const struct reconciler *reconciler)
{
	const uint64_t expiry_ns =
		left_until(amendments_next_expiry_unix_ns(&reconciler->amendments), unix_ns());
	const uint64_t revert_ns = commit_confirm_left_ns(&reconciler->commit_confirm);
	const uint64_t in_xdp_ns = deadlines_left_ns(&reconciler->rules->ruleset->deadlines);

	return MIN(MIN(expiry_ns, revert_ns), in_xdp_ns);
}

static uint64_t until_upkeep_ns(const struct reconciler *reconciler)
{
	const uint64_t retry_ns = left_until(reconciler->retry_ns ?: FOREVER_NS, monotonic_ns());

	if (reconciler->has_news || reconciler->setbacks)
		return 0;
	return *reconciler->failure.text ? retry_ns : MIN(retry_ns, until_deadline_ns(reconciler));
}

static uint64_t until_look_ns(const struct reconciler *reconciler)
{
	if (!resolve_needs_neighbourhood(reconciler->rules->file, &reconciler->amendments))
		return FOREVER_NS;
	return left_until(surroundings_due_ns(&reconciler->surroundings), monotonic_ns());
}

/* Logs what has become of each amendment since @before. A caller is warned of the unexpected. */
static void tell_fates(const struct amendments *before, const struct amendments *after,
		       json_t *warnings)
{
	for_each_item(amendment, after) {
		const struct amendment *old = amendments_find(before, amendment);
		const struct outcome *outcome = &amendment->outcome;
		const bool was_live = old && !old->has_ended;
		struct error line;

		if (old && old->version == amendment->version &&
		    old->outcome.fate == outcome->fate && old->has_ended == amendment->has_ended)
			continue;
		if (outcome->fate == FATE_IN_FORCE && (amendment->fleet || was_live))
			log_change("%s is in force", amendment_name(amendment).text);
		if (outcome->fate >= FATE_EXPIRED && was_live)
			log_change("%s ends: %s", amendment_name(old).text,
				   outcome->fate == FATE_LIFTED ? "it was lifted" :
								  "its time is up");
		if (!outcome->rc)
			continue;
		error_set(&line, "%s %s: %s", amendment_name(amendment).text,
			  amendment->has_ended			  ? "ends" :
			  fate_is_final(amendment, outcome->fate) ? "is suspended" :
								    "is not in force",
			  outcome->cause);
		if (outcome->fate >= FATE_SUPERSEDED) {
			log_change("%s", line.text);
			continue;
		}
		log_warning("%s", line.text);
		if (warnings)
			json_array_append_new(warnings, json_text(line.text));
	}
}

static struct commit_confirm next_commit_confirm(const struct reconciler *reconciler,
						 const struct job *job)
{
	const struct change *change = job->change;
	struct commit_confirm next = reconciler->commit_confirm;

	if (change->step == CONFIRM_STARTS)
		next = (struct commit_confirm){ .phase = COMMIT_CONFIRM_PENDING,
						.clock = CLOCK_MONOTONIC,
						.revert_ns =
							monotonic_ns() + change->revert_after_ns };
	if (change->step == CONFIRM_REVERTS)
		next.phase = COMMIT_CONFIRM_REVERTED;
	if (change->step == CONFIRM_ACCEPTS)
		next.phase = COMMIT_CONFIRM_NONE;
	/* `confirm` does not vouch for another file, that `--revert-after` is still loading. */
	if (change->step == CONFIRM_FORGETS ||
	    (change->step == CONFIRM_ACCEPTS &&
	     fingerprint_matches(next.unconfirmed, fingerprint_of(job->file->files, job->file))))
		next = (struct commit_confirm){ 0 };
	if (next.phase == COMMIT_CONFIRM_PENDING && change->file)
		next.unconfirmed = fingerprint_of(job->file->files, job->file);
	return next;
}

static void save_amendments(struct reconciler *reconciler)
{
	struct amendments *all = &reconciler->amendments;
	const bool was_saved = !*reconciler->unsaved.text;

	/* Until the old store has been read, a lifted amendment may still come from there. */
	if (reconciler->amendments_file.has_old_store)
		amendments_forget_ended(all, unix_ns());
	if (!amendments_file_save(&reconciler->amendments_file, all, &reconciler->unsaved))
		*reconciler->unsaved.text = '\0';
	else if (was_saved)
		log_warning("%s", reconciler->unsaved.text);
}

/* Only a command fails for want of a disk. A full one must not keep bad rules in force. */
static int save(struct reconciler *reconciler, struct job *job, const struct commit_confirm *next)
{
	const struct change *change = job->change;
	const char *state_dir = reconciler->amendments_file.state_dir;

	if (change->edits.count) {
		const int rc = amendments_file_save(&reconciler->amendments_file, &job->amendments,
						    &job->err);

		if (rc)
			reconciler->unsaved = job->err;
		return rc;
	}
	if ((change->step || change->file) && commit_confirm_save(state_dir, next, &job->err)) {
		if (change->step != CONFIRM_REVERTS)
			return -EIO;
		log_warning("%s", job->err.text);
	}
	return 0;
}

/* Swaps what the job has built with what is in force, so that the old rules are freed with it. */
static void install(struct reconciler *reconciler, struct job *job)
{
	struct rules_in_force *rules = reconciler->rules;
	struct change *change = job->change;

	if (job->file != rules->file) {
		job->old_files[0] = rules->file;
		rules->file = take_pointer(change->file) ?: take_pointer(reconciler->earlier);
	}
	SWAP(rules->base, job->resolution.base);
	SWAP(rules->ruleset, job->ruleset);
	if (job->earlier && !reconciler->earlier) {
		reconciler->earlier = take_pointer(job->old_files[0]);
		reconciler->earlier_lists = take_pointer(job->ruleset);
	} else if (!job->earlier) {
		job->old_files[1] = take_pointer(reconciler->earlier);
		job->old_lists = take_pointer(reconciler->earlier_lists);
	}
	tell_fates(&reconciler->amendments, &job->amendments, change->warnings);
	SWAP(reconciler->amendments, job->amendments);
	if (*job->resolution.deny_fault.text && !*reconciler->deny_fault.text)
		log_warning("%s", job->resolution.deny_fault.text);
	reconciler->deny_fault = job->resolution.deny_fault;
	job->has_switched = true;
}

static void set_deadlines(const struct reconciler *reconciler, const struct job *job)
{
	job->ruleset->deadlines =
		deadlines_of(job->ruleset->config, job->file, &job->amendments, job->earlier,
			     commit_confirm_left_ns(&reconciler->commit_confirm));
}

/* Does all that can still fail, and then switches. If it fails, nothing has changed. */
static int switch_over(struct reconciler *reconciler, struct job *job)
{
	const struct reconciler_hooks *hooks = &reconciler->hooks;
	const struct commit_confirm next = next_commit_confirm(reconciler, job);
	struct change *change = job->change;
	int rc = publish_prepare(reconciler->dataplane, job->ruleset, &job->err);

	rc = rc	   ?:
		     hooks->prepare(hooks->context, job->ruleset->config,
				    change != &reconciler->upkeep, &job->err);
	if (rc)
		return rc;
	change->changed |= amendments_differ(&reconciler->amendments, &job->amendments) ||
			   change->step == CONFIRM_STARTS ||
			   next.phase != reconciler->commit_confirm.phase;
	if (change->dry_run || (rc = save(reconciler, job, &next))) {
		hooks->discard(hooks->context);
		return rc;
	}

	const struct ruleset *old = reconciler->rules->ruleset;
	const uint64_t undone = deadlines_undone_rules(
		old->config, &old->deadlines, &reconciler->amendments, job->ruleset->config);

	reconciler->commit_confirm = next;
	set_deadlines(reconciler, job);
	change->emptied =
		publish_commit(reconciler->dataplane, job->ruleset, reconciler->rules->observe);
	install(reconciler, job);
	save_amendments(reconciler);
	change->changed |= hooks->commit(hooks->context, undone);
	return 0;
}

static bool has_failed_amendments(const struct reconciler *reconciler)
{
	for_each_item(amendment, &reconciler->amendments)
		if (amendment->outcome.fate == FATE_FAILED)
			return true;
	return false;
}

/* An upkeep that fails is made again at once, up to twice, with less that is new. */
static void end_upkeep(struct reconciler *reconciler, const struct job *job)
{
	if (job->rc == CHANGE_NOTHING)
		return;
	reconciler->retry_ns = 0;
	if (job->rc && !reconciler->setbacks && !*reconciler->failure.text &&
	    !has_failed_amendments(reconciler))
		log_warning("cannot bring the rules up to date, and will keep trying: %s",
			    job->err.text);
	reconciler->failure = job->rc ? job->err : (struct error){ "" };
	reconciler->setbacks = job->rc ? (reconciler->setbacks + 1) % 3 : 0;
	if (!job->rc && !reconciler->has_news)
		cleanup_amendments(&reconciler->arrivals);
}

static void end_change(struct reconciler *reconciler, struct change *change, int rc,
		       bool has_switched, const struct error *err)
{
	if (rc < 0 && change->caller)
		log_warning("%s failed, and nothing changed (by %s): %s",
			    change->summary ?: "a change", change->caller, err->text);
	else if (has_switched && change->summary)
		log_change("%s (by %s)", change->summary, change->caller ?: "the daemon");
	reconciler->failed += rc < 0;
	reconciler->applied += has_switched && change->summary;
	if (change->done)
		change->done(change, MIN(rc, 0), err);
	else
		cleanup_change(change);
	event_active(reconciler->turn, 0, 0);
}

static void on_tidied(void *argument)
{
	struct reconciler *reconciler = argument;
	struct job *job = take_pointer(reconciler->job);

	if (job->surroundings.read_ns && (job->has_switched || job->only_if_moved))
		SWAP(reconciler->surroundings, job->surroundings);
	if (job->change == &reconciler->upkeep)
		end_upkeep(reconciler, job);
	if (!reconciler->retry_ns &&
	    (*reconciler->failure.text || has_failed_amendments(reconciler)))
		reconciler->retry_ns = monotonic_ns() + RETRY_NS;
	end_change(reconciler, job->change, job->rc, job->has_switched, &job->err);
	job_free(job);
}

static void tidy(void *reconciler)
{
	job_tidy(((struct reconciler *)reconciler)->job);
}

static void on_built(void *argument)
{
	struct reconciler *reconciler = argument;
	struct job *job = reconciler->job;

	if (job->rc == CHANGE_NOTHING)
		return on_tidied(reconciler);
	job->rc = job->rc ?: switch_over(reconciler, job);
	if (!job->has_switched)
		optional_tables_discard(reconciler->dataplane);
	job->worker = worker_start(reconciler->events, tidy, on_tidied, reconciler);
}

static void build(void *reconciler)
{
	job_build(((struct reconciler *)reconciler)->job);
}

static struct job *job_for(struct reconciler *reconciler, struct change *change)
{
	const struct rules_in_force *rules = reconciler->rules;
	const bool reverts = change->step == CONFIRM_REVERTS;
	struct job *job = xcalloc(1, sizeof(*job));

	*job = (struct job){
		.change = change,
		.dataplane = reconciler->dataplane,
		.in_force = rules,
		.present = &reconciler->amendments,
		.known = &reconciler->surroundings,
		.file = reverts	     ? reconciler->earlier :
			change->file ?:
				       rules->file,
		.previous = reverts	  ? reconciler->earlier_lists :
			    change->lists ?:
					    rules->ruleset,
		.amendments = amendments_copy(&reconciler->amendments),
	};
	if (change->step == CONFIRM_STAYS)
		job->earlier = reconciler->earlier;
	if (change->step == CONFIRM_STARTS)
		job->earlier = reconciler->earlier ?: rules->file;
	amendments_merge(&job->amendments, &change->edits, unix_ns());
	return job;
}

/*
 * After a setback, leaves out what would newly come into force: first only what needs lists or
 * tables, and then all of it. So what this host cannot build holds up little else.
 */
static void leave_out_failures(const struct reconciler *reconciler, struct amendments *all)
{
	for_each_item(amendment, all) {
		const bool is_costly = amendment_is_rule(amendment) || amendment->setting.has_from;
		struct outcome *outcome = &amendment->outcome;

		if (amendment->has_ended || outcome->fate == FATE_IN_FORCE)
			continue;
		if (outcome->fate == FATE_FAILED)
			outcome_set(outcome, FATE_UNRESOLVED, 0, NULL);
		if (reconciler->setbacks > (is_costly ? 0 : 1) &&
		    (outcome->fate == FATE_UNRESOLVED || reconciler->setbacks > 1))
			outcome_set(outcome, FATE_FAILED, -EIO, reconciler->failure.text);
	}
}

static struct job *begin_upkeep(struct reconciler *reconciler)
{
	struct change *upkeep = &reconciler->upkeep;
	const bool is_due = !until_upkeep_ns(reconciler);

	*upkeep = (struct change){ 0 };
	if (is_due && !commit_confirm_left_ns(&reconciler->commit_confirm)) {
		upkeep->step = CONFIRM_REVERTS;
		upkeep->summary = xstrdup(
			"reverted to the earlier rules, since the reload was not confirmed");
	} else if (is_due && reconciler->arrivals.count && !reconciler->setbacks) {
		upkeep->summary = xstrdup("took in new settings and added rules");
	}

	struct job *job = job_for(reconciler, upkeep);

	job->only_if_moved = !is_due;
	job->is_urgent = !until_deadline_ns(reconciler);
	reconciler->has_news = false;
	if (is_due) {
		amendments_merge(&job->amendments, &reconciler->arrivals, unix_ns());
		leave_out_failures(reconciler, &job->amendments);
	}
	return job;
}

/* Returns NULL if the change has ended with its plan. */
static struct job *begin_change(struct reconciler *reconciler, struct change *change)
{
	struct error err;

	TAILQ_REMOVE(&reconciler->queue, change, queue);

	const int rc = change->plan(change, &err);

	if (!rc)
		return job_for(reconciler, change);
	end_change(reconciler, change, rc, false, &err);
	return NULL;
}

static void on_turn(evutil_socket_t fd, short what, void *argument)
{
	struct reconciler *reconciler = argument;
	struct change *next = TAILQ_FIRST(&reconciler->queue);

	if (reconciler->job)
		return;
	if (*reconciler->unsaved.text && what == EV_TIMEOUT)
		save_amendments(reconciler);

	const uint64_t upkeep_ns = until_upkeep_ns(reconciler), look_ns = until_look_ns(reconciler);

	if (!upkeep_ns || (!next && !look_ns))
		reconciler->job = begin_upkeep(reconciler);
	else if (next)
		reconciler->job = begin_change(reconciler, next);
	else /* Within a second the wall clock may have stepped, or the disk have room again. */
		timer_set(reconciler->turn, MIN(MIN(upkeep_ns, look_ns), NS_PER_S));
	if (reconciler->job)
		reconciler->job->worker =
			worker_start(reconciler->events, build, on_built, reconciler);
}

void reconciler_submit(struct reconciler *reconciler, struct change *change)
{
	change->warnings = change->warnings ?: json_array();
	TAILQ_INSERT_TAIL(&reconciler->queue, change, queue);
	event_active(reconciler->turn, 0, 0);
}

void reconciler_receive(struct reconciler *reconciler, const struct amendment *amendment)
{
	if (!amendments_lack(&reconciler->amendments, amendment) ||
	    !amendments_lack(&reconciler->arrivals, amendment))
		return;
	amendments_put(&reconciler->arrivals, amendment);
	reconciler->has_news = true;
	event_active(reconciler->turn, 0, 0);
}

int reconciler_mark_unconfirmed(struct reconciler *reconciler, struct fingerprint file,
				struct error *err)
{
	struct commit_confirm next = reconciler->commit_confirm;

	next.unconfirmed = file;

	const int rc = commit_confirm_save(reconciler->amendments_file.state_dir, &next, err);

	if (!rc)
		reconciler->commit_confirm = next;
	return rc;
}

int reconciler_open(struct reconciler *reconciler, struct error *err)
{
	struct job *job = job_for(reconciler, &reconciler->upkeep);

	TAILQ_INIT(&reconciler->queue);
	reconciler->turn = evtimer_new(reconciler->events, on_turn, reconciler);
	job->is_urgent = true;
	job_build(job);

	const int rc = job->rc;

	if (rc) {
		*err = job->err;
	} else {
		set_deadlines(reconciler, job);
		install(reconciler, job);
		SWAP(reconciler->surroundings, job->surroundings);
	}
	job_free(job);
	/* If this fails, the revert compiles its lists itself. */
	if (!rc && reconciler->earlier)
		ruleset_build(config_hold(reconciler->earlier), NULL, &reconciler->earlier_lists,
			      err);
	return rc;
}

void reconciler_start(struct reconciler *reconciler, struct dataplane *dataplane)
{
	struct error ignored;

	reconciler->dataplane = dataplane;
	save_amendments(reconciler);
	publish_lists(dataplane, reconciler->rules->ruleset, &ignored);
	event_active(reconciler->turn, 0, 0);
	malloc_trim(0);
}

void reconciler_close(struct reconciler *reconciler)
{
	struct job *job = take_pointer(reconciler->job);
	struct error err = { "the daemon is stopping" };

	if (job) {
		worker_cancel(job->worker);
		end_change(reconciler, job->change, job->has_switched ? 0 : -ECANCELED,
			   job->has_switched, &err);
		job_free(job);
	}
	for (struct change *change; (change = TAILQ_FIRST(&reconciler->queue));) {
		TAILQ_REMOVE(&reconciler->queue, change, queue);
		change->done(change, -ECANCELED, &err);
	}
	if (reconciler->turn)
		event_free(reconciler->turn);
	cleanup_amendments(&reconciler->amendments);
	cleanup_amendments(&reconciler->arrivals);
	cleanup_neighbourhood(&reconciler->surroundings.near);
	config_free(reconciler->earlier);
	ruleset_free(reconciler->earlier_lists);
	free(reconciler->amendments_file.written);
}
