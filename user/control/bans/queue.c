// SPDX-License-Identifier: MIT
#include "control/bans/queue.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "base/timer.h"
#include "base/units.h"
#include "base/worker.h"

/* The lanes are EDIT_SHORT, EDIT_LONG and UPKEEP. */
#define UPKEEP EDIT_LENGTHS
#define LANES (UPKEEP + 1)

/*
 * The pause between two steps of long work. libevent reads only 4 KiB from a socket in each round
 * of the loop, so without it a large request would advance by 4 KiB a step.
 */
#define STEP_GAP_NS NS_PER_MS
#define UPKEEP_RETRY_NS NS_PER_S
#define MAX_BACKLOG 256

/* A queued change. */
struct job {
	TAILQ_ENTRY(job) node;
	struct ban_queue *queue;
	struct ban_trust_change change;
	char *reason, *owner, *caller; /* the copies that @change points to */
	ban_trust_handler *done;
	void *argument;

	struct ban_check check;
	bool checked;
	uint64_t give_up_ns;	  /* when it stops waiting for the store */
	struct worker *preparing; /* while a thread creates the undo log */
	struct ban_edit edit;
};

struct ban_queue {
	struct event_base *events;
	struct ban_editor *editor;
	struct ban_guard *guard;
	struct event *turn;
	TAILQ_HEAD(, job) jobs[EDIT_LENGTHS]; /* the first of each is under way */
	size_t backlog;			      /* the jobs in both lists */
	uint64_t ready_ns[LANES];	      /* when each may go on; FOREVER_NS while it is idle */
	unsigned int lane;		      /* the one that had the last turn */
	bool committing;
};

/* Sets the timer for the lane that is ready first. */
static void schedule(struct ban_queue *queue)
{
	uint64_t ready_ns = FOREVER_NS;

	for (size_t lane = 0; lane < LANES; lane++)
		ready_ns = MIN(ready_ns, queue->ready_ns[lane]);
	if (!queue->committing && ready_ns != FOREVER_NS)
		timer_set(queue->turn, ban_trust_left_ns(monotonic_ns(), ready_ns));
}

static void wake(struct ban_queue *queue, unsigned int lane)
{
	queue->ready_ns[lane] = 0;
	schedule(queue);
}

static void finish_job(struct job *job)
{
	struct ban_queue *queue = job->queue;

	TAILQ_REMOVE(&queue->jobs[job->edit.length], job, node);
	queue->backlog--;
	if (job->edit.length == EDIT_LONG)
		ban_edit_delist(&job->edit);
	job->done(job->argument, &job->change, &job->edit.outcome, job->edit.rc, &job->edit.err);
	cleanup_prefixes(&job->change.prefixes);
	free(job->reason);
	free(job->owner);
	free(job->caller);
	free(job);
}

static void prepare(void *argument)
{
	ban_edit_prepare(&((struct job *)argument)->edit);
}

static void on_prepared(void *argument)
{
	struct job *job = argument;

	job->preparing = NULL;
	wake(job->queue, EDIT_LONG);
}

/* A change for the fleet ends after its check, because Redis makes it. */
static enum step step_check(struct job *job)
{
	const struct ban_trust_change *change = &job->change;
	const uint64_t until_ns = monotonic_ns() + STEP_NS;
	int rc = change->kind == KIND_BAN && change->for_ns;

	while (rc > 0 && monotonic_ns() < until_ns)
		rc = ban_guard_step(job->queue->guard, &job->check, &change->prefixes,
				    change->force, &job->edit.err);
	if (rc > 0)
		return STEP_MORE;
	job->checked = true;
	job->edit.rc = rc;
	return rc || change->origin == ORIGIN_FLEET ? STEP_DONE : STEP_MORE;
}

static enum step step_job(struct job *job)
{
	const struct ban_queue *queue = job->queue;

	if (!job->checked)
		return step_check(job);
	if (job->preparing)
		return STEP_WAIT;
	if (ban_edit_is_prepared(&job->edit))
		return ban_edit_step(&job->edit);
	if (job->change.kind == KIND_BAN &&
	    ban_recovery_is_pending(&queue->editor->upkeep->recovery)) {
		job->edit.rc = fail(
			&job->edit.err, EAGAIN,
			"a change of bans was interrupted, and no other can be made until the store can be read; `headgate status` says why it cannot");
		return monotonic_ns() < job->give_up_ns ? STEP_WAIT : STEP_DONE;
	}
	job->edit.rc = 0;
	if (job->edit.length == EDIT_LONG) {
		job->preparing = worker_start(queue->events, prepare, on_prepared, job);
		return STEP_WAIT;
	}
	/* Time in the queue counts as waiting, or a locked store would delay each job anew. */
	job->edit.patience_ns = ban_trust_left_ns(monotonic_ns(), job->give_up_ns);
	return ban_edit_step(&job->edit);
}

static void on_committed(void *argument, int rc, const struct error *err)
{
	struct ban_queue *queue = argument;

	queue->committing = false;
	if (queue->lane == UPKEEP) {
		ban_upkeep_report(queue->editor->upkeep, rc, err);
	} else {
		struct job *job = TAILQ_FIRST(&queue->jobs[queue->lane]);

		ban_edit_take_outcome(&job->edit, rc, err);
		/* End a short edit now, before the long one can write the same prefix. */
		if (queue->lane == EDIT_SHORT && ban_edit_step(&job->edit) == STEP_DONE)
			finish_job(job);
	}
	schedule(queue);
}

static void take_turn(struct ban_queue *queue)
{
	const unsigned int lane = queue->lane;
	struct job *job = lane == UPKEEP ? NULL : TAILQ_FIRST(&queue->jobs[lane]);
	enum step step = STEP_DONE;

	if (lane == UPKEEP)
		step = ban_upkeep_step(queue->editor->upkeep);
	else if (job)
		step = step_job(job);

	if (step == STEP_WAIT)
		queue->ready_ns[lane] = monotonic_ns() + (job ? STORE_RETRY_NS : UPKEEP_RETRY_NS);
	else if (step == STEP_DONE && !job)
		queue->ready_ns[lane] = FOREVER_NS;
	else
		queue->ready_ns[lane] = lane == EDIT_SHORT ? 0 : monotonic_ns() + STEP_GAP_NS;

	/* A short edit keeps the turn until it commits: the lane after the last one is its own. */
	if (lane == EDIT_SHORT && step == STEP_MORE)
		queue->lane = LANES - 1;
	queue->committing = step == STEP_COMMIT;
	if (queue->committing)
		store_commit_later(queue->editor->tables->store, on_committed, queue);
	if (step == STEP_DONE && job)
		finish_job(job);
}

static void on_turn(evutil_socket_t fd, short what, void *argument)
{
	struct ban_queue *queue = argument;

	for (size_t tried = 0; !queue->committing && tried < LANES; tried++) {
		queue->lane = (queue->lane + 1) % LANES;
		if (queue->ready_ns[queue->lane] <= monotonic_ns()) {
			take_turn(queue);
			break;
		}
	}
	/* libevent would otherwise count the next timer from before this step. */
	event_base_update_cache_time(queue->events);
	schedule(queue);
}

/* Callers that do not wait for an answer could outrun the disk, so here the loop waits for it. */
static void limit_backlog(struct ban_queue *queue)
{
	while (queue->backlog > MAX_BACKLOG) {
		store_flush(queue->editor->tables->store);
		if (TAILQ_EMPTY(&queue->jobs[EDIT_SHORT]) ||
		    queue->ready_ns[EDIT_SHORT] > monotonic_ns())
			break;
		queue->lane = EDIT_SHORT;
		take_turn(queue);
	}
}

void ban_queue_add(struct ban_queue *queue, struct ban_trust_change *change,
		   ban_trust_handler *done, void *argument)
{
	struct job *job = xcalloc(1, sizeof(*job));
	/* Queued trust is always long, because bans_apply() may need the short log at any time. */
	bool is_short = change->kind == KIND_BAN && change->prefixes.count <= BANS_AT_ONCE;
	enum edit_length length = is_short ? EDIT_SHORT : EDIT_LONG;

	*job = (struct job){
		.queue = queue,
		.change = *change,
		.done = done,
		.argument = argument,
		.give_up_ns = monotonic_ns() + STORE_PATIENCE_NS,
		.edit = { .editor = queue->editor,
			  .change = &job->change,
			  .length = length,
			  .patience_ns = STORE_PATIENCE_NS },
	};
	job->change.reason = job->reason = xstrdup(change->reason ?: "");
	job->change.owner = job->owner = change->owner ? xstrdup(change->owner) : NULL;
	job->change.caller = job->caller = xstrdup(change->caller);
	change->prefixes = (struct prefixes){ 0 };
	if (length == EDIT_LONG)
		ban_edit_enlist(&job->edit);
	if (TAILQ_EMPTY(&queue->jobs[length]))
		wake(queue, length);
	TAILQ_INSERT_TAIL(&queue->jobs[length], job, node);
	queue->backlog++;
	limit_backlog(queue);
}

void ban_queue_wake_upkeep(struct ban_queue *queue)
{
	wake(queue, UPKEEP);
}

struct ban_queue *ban_queue_new(struct event_base *events, struct ban_editor *editor,
				struct ban_guard *guard)
{
	struct ban_queue *queue = xcalloc(1, sizeof(*queue));

	queue->events = events;
	queue->editor = editor;
	queue->guard = guard;
	queue->turn = evtimer_new(events, on_turn, queue);
	for (enum edit_length length = 0; length < EDIT_LENGTHS; length++)
		TAILQ_INIT(&queue->jobs[length]);
	return queue;
}

static void cancel(struct job *job)
{
	struct error err;
	int rc = fail(&err, ECANCELED, "the daemon is stopping");

	worker_cancel(job->preparing);
	ban_edit_take_outcome(&job->edit, rc, &err);
	if (ban_edit_is_prepared(&job->edit))
		ban_edit_run(&job->edit);
	finish_job(job);
}

void ban_queue_free(struct ban_queue *queue)
{
	store_flush(queue->editor->tables->store);
	for (enum edit_length length = 0; length < EDIT_LENGTHS; length++) {
		for (struct job *job = TAILQ_FIRST(&queue->jobs[length]), *next; job; job = next) {
			next = TAILQ_NEXT(job, node);
			cancel(job);
		}
	}
	event_free(queue->turn);
	free(queue);
}
