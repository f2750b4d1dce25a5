// SPDX-License-Identifier: MIT
#include "observe/history/archive.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/worker.h"
#include "observe/history/history_db.h"
#include "observe/history/history_result.h"

#define WRITE_EVERY_NS (10 * NS_PER_S) /* while only counts change */
#define PRUNE_EVERY_NS NS_PER_HOUR
#define DEFAULT_LIMIT 1000
#define MAX_LIMIT 10000
#define MAX_WAITING_CALLS 16

struct question {
	struct api_call *call; /* or NULL */
	struct history_query query;
};

/* One turn of the thread: it writes the changes, and then does a question or an errand. */
struct turn {
	struct episodes changes;
	uint64_t keep_ns; /* 0 deletes the file */
	bool is_sampling_off;
	struct question question;
	struct errand *errand; /* or NULL */
	json_t *reply;
	int write_rc, task_rc;
	struct error write_err, task_err;
};

struct archive {
	struct archive_options options;
	char *path;
	struct worker *worker; /* While it runs, it owns @turn. */
	struct turn turn;
	struct question waiting[MAX_WAITING_CALLS];
	size_t waiting_count;
	STAILQ_HEAD(, errand) errands;
	bool is_urgent;
	uint64_t turned_ns; /* when the last turn began */
	struct error problem;
};

static int64_t unix_ms_ago(uint64_t ago_ns)
{
	const uint64_t now_ns = unix_ns();

	return (int64_t)((now_ns - MIN(ago_ns, now_ns)) / NS_PER_MS);
}

static void answer(const char *path, struct turn *turn)
{
	CLEANUP(history_result)
	struct history_result result = {
		.is_off = !turn->keep_ns,
		.is_sampling_off = turn->is_sampling_off,
		.problem = turn->write_rc ? xstrdup(turn->write_err.text) : NULL,
	};
	CLEANUP(episodes) struct episodes found = { 0 };
	struct history_query query = turn->question.query;
	const uint64_t limit = query.limit++;

	turn->task_rc = history_db_read(path, &query, &found, &turn->task_err);
	result.has_more = found.count > limit;
	for (size_t i = 0; i < MIN(found.count, limit); i++)
		history_result_add(&result, &found.items[i], unix_ms_ago(0));
	turn->reply = history_result_encode(&result);
}

static void work(void *argument)
{
	struct archive *archive = argument;
	struct turn *turn = &archive->turn;

	if (turn->keep_ns)
		turn->write_rc = history_db_write(archive->path, &turn->changes,
						  unix_ms_ago(turn->keep_ns), &turn->write_err);
	else
		history_db_delete(archive->path);
	if (turn->question.call)
		answer(archive->path, turn);
	if (turn->errand)
		turn->task_rc = turn->errand->work(
			turn->errand, turn->keep_ns ? archive->path : NULL, &turn->task_err);
}

static void set_problem(struct archive *archive, int rc, const struct error *err)
{
	if (rc && strcmp(archive->problem.text, err->text) != 0)
		log_warning("%s", err->text);
	archive->problem = rc ? *err : (struct error){ "" };
}

/* A failed write is tried again, or the file would show an ended episode as open for ever. */
static void end_turn(struct archive *archive)
{
	struct turn *turn = &archive->turn;

	archive->worker = NULL;
	if (!turn->write_rc && turn->errand && turn->errand->writes)
		set_problem(archive, turn->task_rc, &turn->task_err);
	else
		set_problem(archive, turn->write_rc, &turn->write_err);
	if (turn->write_rc)
		tracker_give_back(archive->options.tracker, &turn->changes);
	if (turn->question.call) {
		turn->question.call->reply = turn->reply;
		api_finish(turn->question.call, turn->task_rc, &turn->task_err);
	}
	cleanup_episodes(&turn->changes);
	if (turn->errand)
		turn->errand->done(turn->errand, turn->task_rc, &turn->task_err);
}

static uint64_t keep_ns_of(const struct archive *archive)
{
	return config_history_ns(archive->options.rules->file);
}

/* Returns whether the turn has anything to write. */
static bool prepare_turn(struct archive *archive)
{
	const uint64_t keep_ns = keep_ns_of(archive), kept_ns = archive->turn.keep_ns;

	if (keep_ns != kept_ns)
		tracker_touch_all(archive->options.tracker);
	archive->turn =
		(struct turn){ .changes = tracker_take_changes(archive->options.tracker),
			       .keep_ns = keep_ns,
			       .is_sampling_off = archive->options.rules->file->sampling_off };
	archive->is_urgent = false;
	return archive->turn.changes.count || keep_ns != kept_ns;
}

static void on_turn_done(void *archive);

static void start_turn(struct archive *archive)
{
	archive->turned_ns = monotonic_ns();
	archive->worker = worker_start(archive->options.events, work, on_turn_done, archive);
}

static bool take_errand(struct archive *archive)
{
	archive->turn.errand = STAILQ_FIRST(&archive->errands);
	if (archive->turn.errand)
		STAILQ_REMOVE_HEAD(&archive->errands, link);
	return archive->turn.errand;
}

static void serve_next(struct archive *archive)
{
	if (archive->worker || (!archive->waiting_count && STAILQ_EMPTY(&archive->errands)))
		return;
	if (STAILQ_EMPTY(&archive->errands))
		archive->options.settle(archive->options.context);
	prepare_turn(archive);
	if (!take_errand(archive))
		archive->turn.question = archive->waiting[--archive->waiting_count];
	start_turn(archive);
}

void archive_submit(struct archive *archive, struct errand *errand)
{
	STAILQ_INSERT_TAIL(&archive->errands, errand, link);
	serve_next(archive);
}

const char *archive_path(const struct archive *archive)
{
	return archive->path;
}

static void on_turn_done(void *archive)
{
	end_turn(archive);
	serve_next(archive);
}

void archive_tick(struct archive *archive, bool is_urgent)
{
	const uint64_t idle_ns = monotonic_ns() - archive->turned_ns, keep_ns = keep_ns_of(archive);
	const bool must_prune =
		!archive->turned_ns || idle_ns >= MIN(keep_ns ?: FOREVER_NS, PRUNE_EVERY_NS);

	archive->is_urgent |= is_urgent;
	if (archive->worker || !(archive->is_urgent || must_prune || idle_ns >= WRITE_EVERY_NS ||
				 keep_ns != archive->turn.keep_ns))
		return;
	if (prepare_turn(archive) || must_prune)
		start_turn(archive);
}

static int get_history(struct api_call *call, struct error *err)
{
	struct archive *archive = call->module;
	const char *address = evhttp_find_header(&call->query, "address");
	const char *since = evhttp_find_header(&call->query, "since");
	struct history_query query = { .has_address = address, .limit = DEFAULT_LIMIT };
	int rc = query_number(&call->query, "limit", 1, MAX_LIMIT, &query.limit, err);

	if (!rc && address)
		rc = prefix_parse(address, &query.address, err);
	if (!rc && since)
		rc = history_since_parse(since, &query.since_ms, err);
	if (!rc && archive->waiting_count == MAX_WAITING_CALLS)
		rc = fail(err, EBUSY, "%d others are reading the history; try again",
			  MAX_WAITING_CALLS);
	if (rc)
		return rc;
	archive->waiting[archive->waiting_count++] = (struct question){ call, query };
	serve_next(archive);
	return API_LATER;
}

const struct api_route archive_routes[] = {
	{ EVHTTP_REQ_GET, "/v1/history", get_history, ROLE_OPERATOR },
	{ 0 },
};

struct archive *archive_new(const struct archive_options *options)
{
	struct archive *archive = xcalloc(1, sizeof(*archive));

	archive->options = *options;
	archive->path = xasprintf("%s/history.db", options->state_dir);
	STAILQ_INIT(&archive->errands);
	return archive;
}

struct episodes archive_read_open(struct archive *archive)
{
	const struct history_query query = { .only_open = true, .limit = MAX_LIMIT };
	struct episodes open = { 0 };
	struct error err;

	set_problem(archive, history_db_read(archive->path, &query, &open, &err), &err);
	return open;
}

const char *archive_problem(const struct archive *archive)
{
	return *archive->problem.text ? archive->problem.text : NULL;
}

void archive_close(struct archive *archive, bool saves)
{
	struct error stopping;

	worker_cancel(archive->worker);
	if (archive->worker)
		end_turn(archive);
	while (!STAILQ_EMPTY(&archive->errands)) {
		prepare_turn(archive);
		take_errand(archive);
		work(archive);
		end_turn(archive);
	}
	if (saves && prepare_turn(archive)) {
		work(archive);
		end_turn(archive);
	}
	while (archive->waiting_count)
		api_finish(archive->waiting[--archive->waiting_count].call,
			   fail(&stopping, ECANCELED, "the daemon is stopping"), &stopping);
	free(archive->path);
	free(archive);
}
