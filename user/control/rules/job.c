// SPDX-License-Identifier: MIT
#include "control/rules/job.h"

#include <malloc.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/headroom.h"

/* A read that takes less is made for every change. A costlier one gets 1% of a CPU. */
#define CHEAP_READ_NS (10 * NS_PER_MS)
#define COSTLY_READ_REUSE 100

uint64_t surroundings_due_ns(const struct surroundings *known)
{
	return known->read_ns + MAX(NS_PER_S, COSTLY_READ_REUSE * known->cost_ns);
}

static bool are_equal(const struct neighbourhood *a, const struct neighbourhood *b)
{
	for (size_t i = 0; i < MIN(a->count, b->count); i++)
		if (a->entries[i].kind != b->entries[i].kind ||
		    !prefix_equal(&a->entries[i].prefix, &b->entries[i].prefix))
			return false;
	return a->count == b->count;
}

/* Returns the neighbourhood to resolve with. If it cannot be read, the last one must do. */
static const struct neighbourhood *look_around(struct job *job)
{
	const struct surroundings *known = job->known;
	const uint64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	struct surroundings *fresh = &job->surroundings;
	CLEANUP(interfaces) struct interfaces interfaces = { 0 };
	struct error ignored;

	if (!resolve_needs_neighbourhood(job->file, &job->amendments) ||
	    (known->cost_ns >= CHEAP_READ_NS &&
	     (job->is_urgent || monotonic_ns() < surroundings_due_ns(known))))
		return &known->near;
	if (interfaces_read(&interfaces, &ignored) ||
	    neighbourhood_read(job->file->interfaces, job->file->interface_count, &fresh->near,
			       &ignored))
		for (size_t i = 0; i < known->near.count; i++)
			*array_append(fresh->near.entries, fresh->near.count) =
				known->near.entries[i];
	neighbourhood_keep_while_down(&fresh->near, &known->near, &interfaces);
	fresh->read_ns = monotonic_ns();
	fresh->cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
	return &fresh->near;
}

/* Whether @old is in force only until the next upkeep, as when an address has just come. */
static bool is_out_anyway(const struct job *job, const struct neighbourhood *near,
			  const struct amendment *old)
{
	CLEANUP(resolution) struct resolution without = { 0 };
	struct error ignored;

	return !resolve(job->in_force->file, job->present, near, unix_ns(), &without, &ignored) &&
	       without.outcomes[old - job->present->items].fate != FATE_IN_FORCE;
}

/* Returns the error of the first amendment that the change must keep in force, and does not. */
static int check_kept(struct job *job, const struct neighbourhood *near)
{
	for_each_item(amendment, &job->amendments) {
		const struct amendment *old = amendments_find(job->present, amendment);
		const struct outcome *outcome = &amendment->outcome;

		if ((outcome->fate == FATE_CONFLICTS || outcome->fate == FATE_GUARDED) &&
		    job->change->keeps >
			    (amendment_is_rule(amendment) ? KEEPS_NOTHING : KEEPS_ADDED_RULES) &&
		    (!old || old->version != amendment->version ||
		     (old->outcome.fate == FATE_IN_FORCE && !is_out_anyway(job, near, old)))) {
			error_set(&job->err, "%s", outcome->cause);
			return outcome->rc;
		}
	}
	return 0;
}

/* Says what a pending revert would do to the edits. One that it would make harmful is refused. */
static int foresee_revert(struct job *job, const struct neighbourhood *near)
{
	CLEANUP(resolution) struct resolution after = { 0 };
	int rc = resolve(job->earlier, &job->amendments, near, unix_ns(), &after, &job->err);

	for (size_t i = 0; !rc && i < after.count; i++) {
		const struct amendment *amendment = &job->amendments.items[i];
		const struct outcome *outcome = &after.outcomes[i];

		if (!amendments_find(&job->change->edits, amendment) || !outcome->rc ||
		    amendment->has_ended)
			continue;
		error_set(&job->err, "unless you confirm, %s is out of force after the revert: %s",
			  amendment_name(amendment).text, outcome->cause);
		if (outcome->fate == FATE_GUARDED)
			return outcome->rc;
		json_array_append_new(job->change->warnings, json_text(job->err.text));
	}
	return rc;
}

static int build(struct job *job)
{
	const struct neighbourhood *near = look_around(job);

	if (job->only_if_moved && are_equal(near, &job->known->near))
		return CHANGE_NOTHING;

	int rc = resolve_and_settle(job->file, job->earlier, &job->amendments, near, unix_ns(),
				    &job->resolution, &job->err);

	rc = rc ?: check_kept(job, near);
	if (!rc && job->earlier && job->change->edits.count)
		rc = foresee_revert(job, near);
	rc = rc	   ?:
		     ruleset_build(take_pointer(job->resolution.config), job->previous,
				   &job->ruleset, &job->err);
	return rc || !job->dataplane ? rc : publish_lists(job->dataplane, job->ruleset, &job->err);
}

void job_build(void *argument)
{
	struct job *job = argument;

	/* An urgent change may use the memory that others leave in reserve. */
	headroom_keep(!job->is_urgent);
	job->rc = build(job);
	headroom_keep(false);
}

static void free_rules(struct job *job)
{
	ruleset_free(take_pointer(job->ruleset));
	ruleset_free(take_pointer(job->old_lists));
	cleanup_resolution(&job->resolution);
	for (size_t i = 0; i < ARRAY_SIZE(job->old_files); i++)
		config_free(take_pointer(job->old_files[i]));
}

void job_tidy(void *argument)
{
	struct job *job = argument;
	struct error ignored;

	/* If this fails, the next change tries again. */
	publish_lists(job->dataplane, job->in_force->ruleset, &ignored);
	free_rules(job);
	ruleset_free(take_pointer(job->change->lists));
	config_free(take_pointer(job->change->file));
	malloc_trim(0); /* Compiling a long list leaves the heap large. */
}

void job_free(struct job *job)
{
	free_rules(job);
	cleanup_amendments(&job->amendments);
	cleanup_neighbourhood(&job->surroundings.near);
	free(job);
}
