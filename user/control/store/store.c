// SPDX-License-Identifier: MIT
#include "control/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>

#include "base/files.h"
#include "base/log.h"
#include "base/timer.h"
#include "base/worker.h"
#include "control/store/store_file.h"

/* A start can wait longer for a lock, because the event loop is not running yet. */
#define START_LOCK_WAIT_MS 500
#define RETRY_INTERVAL_NS (250 * NS_PER_MS)
/* Opening a large file is costly, so the next try waits at least this many times that cost. */
#define RETRY_COST_FACTOR 10
/* A file up to this size opens in a few milliseconds, so the event loop may open it. */
#define QUICK_OPEN_BYTES (1 << 20)
/* A large change must leave this much of the disk free, for the journals of later changes. */
#define SPARE_BYTES (256 << 10)
#define MAX_LOADERS 4

struct store {
	struct event_base *events;
	char *folder, *path;
	struct store_file file;
	bool may_open_later; /* see store_may_open_later() */
	bool in_group;	     /* between store_begin_group() and store_end_group() */
	bool locked;	     /* the last use failed because another process holds the lock */
	struct error damage; /* says that a damaged file was renamed, or is "" */

	/* While the file has a problem, a timer has a thread open it again, into @attempt. */
	struct event *retry_timer;
	struct worker *opener;
	struct store_file attempt;
	uint64_t attempt_cost_ns; /* the CPU time that the last attempt took */

	/* The callbacks of store_on_open(). */
	struct {
		void (*load)(void *argument);
		void *argument;
	} loaders[MAX_LOADERS];
	size_t loader_count;

	/* The commit of store_commit_later(); @worker is NULL unless it is under way. */
	struct {
		struct worker *worker;
		store_committed *done;
		void *argument;
		int rc;
		struct error err;
	} commit;
};

static struct store_file unopened(const struct store *store)
{
	return (struct store_file){ .folder = store->folder, .path = store->path };
}

/* Renames the damaged file, so that the next open creates a new one. Returns whether it could. */
static bool set_aside(struct store *store)
{
	CLEANUP(free) char *kept = set_aside_damaged(store->path);

	if (!kept)
		return false;
	error_set(
		&store->damage,
		"the store was damaged, and is kept as %s; any ban that `headgate list bans` lacks must be given again",
		kept);
	log_warning("%s", store->damage.text);
	return true;
}

static off_t size_of(const char *path)
{
	struct stat status;

	return stat(path, &status) ? 0 : status.st_size;
}

/* Switches to the connection of @attempt. If it has none, the old one stays, for reads. */
static void use_attempt(struct store *store, const struct store_file *attempt)
{
	if (!attempt->db && store->file.db) {
		store->file.rc = attempt->rc;
		store->file.problem = attempt->problem;
		return;
	}
	if (!attempt->rc)
		log_info("the store can be used again");
	sqlite3_close(store->file.db);
	store->file = *attempt;
}

/* -EPROTO means that the file is of a newer version, which no retry can change. */
static bool needs_retry(const struct store *store)
{
	return (store->file.rc && store->file.rc != -EPROTO) || store->locked;
}

static void schedule_retry(struct store *store)
{
	if (needs_retry(store) && !store->opener && !evtimer_pending(store->retry_timer, NULL))
		timer_set(store->retry_timer,
			  MAX(RETRY_INTERVAL_NS, RETRY_COST_FACTOR * store->attempt_cost_ns));
}

static void open_again(void *argument)
{
	struct store *store = argument;
	uint64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	store_file_open(&store->attempt, STORE_LOCK_WAIT_MS, store->may_open_later);
	store->attempt_cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
}

static void on_opened(void *argument)
{
	struct store *store = argument;

	store->opener = NULL;
	if (store->attempt.rc == -EBADMSG)
		set_aside(store);
	use_attempt(store, &store->attempt);
	if (!store->file.rc)
		store->attempt_cost_ns = 0;
	if (store->file.rc == -EPROTO)
		store->may_open_later = false;
	if (store->file.db && TAKE(store->may_open_later, false))
		for (size_t i = 0; i < store->loader_count; i++)
			store->loaders[i].load(store->loaders[i].argument);
	schedule_retry(store);
}

static void on_retry(evutil_socket_t fd, short what, void *argument)
{
	struct store *store = argument;
	struct error ignored;

	if (store->file.rc) {
		store->attempt = unopened(store);
		store->opener = worker_start(store->events, open_again, on_opened, store);
	} else if (store->locked) {
		/* An empty transaction clears the problem if the lock is gone. */
		store_end(store, store_begin(store, &ignored), &ignored);
	}
	schedule_retry(store);
}

struct store *store_open(struct event_base *events, const char *state_dir)
{
	struct store *store = xcalloc(1, sizeof(*store));

	store->events = events;
	store->folder = xstrdup(state_dir);
	store->path = xasprintf("%s/state.db", state_dir);
	store->retry_timer = evtimer_new(events, on_retry, store);
	do {
		sqlite3_close(store->file.db);
		store->file = unopened(store);
		store_file_open(&store->file, START_LOCK_WAIT_MS, true);
	} while (store->file.rc == -EBADMSG && !*store->damage.text && set_aside(store));
	if (store->file.rc)
		log_warning("%s", store->file.problem.text);
	store->may_open_later = !store->file.db && needs_retry(store);
	schedule_retry(store);
	return store;
}

void store_close(struct store *store)
{
	if (!store)
		return;
	worker_cancel(store->commit.worker);
	worker_cancel(store->opener);
	if (store->opener)
		sqlite3_close(store->attempt.db);
	event_free(store->retry_timer);
	sqlite3_close(store->file.db);
	free(store->folder);
	free(store->path);
	free(store);
}

bool store_is_open(const struct store *store)
{
	return store->file.db;
}

bool store_may_open_later(const struct store *store)
{
	return store->may_open_later;
}

void store_on_open(struct store *store, void (*load)(void *argument), void *argument)
{
	if (store->loader_count == MAX_LOADERS)
		abort();
	store->loaders[store->loader_count].load = load;
	store->loaders[store->loader_count++].argument = argument;
}

void store_report(const struct store *store, struct status *status)
{
	if (*store->damage.text)
		status_problem(status, "%s", store->damage.text);
	if (*store->file.problem.text)
		status_problem(status, "%s", store->file.problem.text);
}

/* Keeps the outcome of a use for `status`, unless the file has a more lasting problem. */
static int record_outcome(struct store *store, int rc, const struct error *err)
{
	if (store->file.rc)
		return rc;
	store->file.problem = rc ? *err : (struct error){ "" };
	store->locked = rc == -EAGAIN;
	schedule_retry(store);
	return rc;
}

static int fail_store(struct store *store, struct error *err)
{
	return record_outcome(store, store_file_fail(&store->file, err), err);
}

/* Fails with the reason why the file cannot be opened, as -EAGAIN if a retry may help. */
static int fail_unusable(const struct store *store, struct error *err)
{
	*err = store->file.problem;
	if (store->file.rc == -EPROTO)
		return -EIO;
	return store->file.rc == -ENOSPC ? -ENOSPC : -EAGAIN;
}

/* Waits for a commit on another thread, since the connection serves one thread at a time. */
static int acquire_connection(struct store *store, struct error *err)
{
	worker_wait(store->commit.worker);
	return store->file.db ? 0 : fail_unusable(store, err);
}

int store_prepare(struct store *store, const char *sql, sqlite3_stmt **out, struct error *err)
{
	int rc = acquire_connection(store, err);

	if (!rc && sqlite3_prepare_v2(store->file.db, sql, -1, out, NULL))
		return fail_store(store, err);
	return rc;
}

int store_step(struct store *store, sqlite3_stmt *statement, struct error *err)
{
	int code = sqlite3_step(statement);

	if (code == SQLITE_ROW)
		return 1;

	int rc = code == SQLITE_DONE ? 0 : fail_store(store, err);

	sqlite3_reset(statement);
	return rc;
}

int store_run(struct store *store, const char *sql, struct error *err)
{
	int rc = acquire_connection(store, err);

	if (!rc && sqlite3_exec(store->file.db, sql, NULL, NULL, NULL))
		return fail_store(store, err);
	return rc;
}

/*
 * Opens a small file again now, so that a change just after a repair need not wait for the timer.
 */
static void open_if_quick(struct store *store)
{
	struct store_file attempt = unopened(store);

	if (store->may_open_later || store->file.rc == -EPROTO ||
	    size_of(store->path) > QUICK_OPEN_BYTES)
		return;
	worker_cancel(store->opener);
	if (take_pointer(store->opener))
		sqlite3_close(store->attempt.db);
	store_file_open(&attempt, STORE_LOCK_WAIT_MS, false);
	use_attempt(store, &attempt);
	schedule_retry(store);
}

int store_begin(struct store *store, struct error *err)
{
	if (store->file.rc)
		open_if_quick(store);
	if (store->file.rc)
		return fail_unusable(store, err);
	return store_run(store, store->in_group ? "SAVEPOINT part" : "BEGIN EXCLUSIVE", err);
}

int store_check_room(struct store *store, uint64_t bytes, struct error *err)
{
	struct text reusable;
	struct statvfs disk;
	int rc = store_file_query_value(
		&store->file,
		"SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size",
		&reusable, err);

	if (rc || statvfs(store->folder, &disk) || !disk.f_blocks)
		return rc;

	uint64_t free_bytes = (geteuid() ? disk.f_bavail : disk.f_bfree) * disk.f_frsize;

	if (free_bytes >= SPARE_BYTES &&
	    free_bytes - SPARE_BYTES + strtoull(reusable.s, NULL, 10) >= bytes)
		return 0;
	return fail(
		err, ENOSPC,
		"the disk of the store %s is too full for this change, which needs %s; free some space",
		store->path, text_bytes(bytes + SPARE_BYTES).s);
}

int store_end(struct store *store, int rc, struct error *err)
{
	const char *undo = store->in_group ? "ROLLBACK TO part; RELEASE part" : "ROLLBACK";

	if (store->file.rc)
		return rc;
	rc = rc ?: store_run(store, store->in_group ? "RELEASE part" : "COMMIT", err);
	if (!rc)
		return record_outcome(store, 0, NULL);
	sqlite3_exec(store->file.db, undo, NULL, NULL, NULL);
	return rc;
}

static void commit(void *argument)
{
	struct store *store = argument;

	store->commit.rc = store_file_commit(&store->file, 0, &store->commit.err);
}

static void on_committed(void *argument)
{
	struct store *store = argument;

	store->commit.worker = NULL;
	record_outcome(store, store->commit.rc, &store->commit.err);
	store->commit.done(store->commit.argument, store->commit.rc, &store->commit.err);
}

void store_commit_later(struct store *store, store_committed *done, void *argument)
{
	store->commit.done = done;
	store->commit.argument = argument;
	store->commit.worker = worker_start(store->events, commit, on_committed, store);
}

void store_flush(struct store *store)
{
	if (!store->commit.worker)
		return;
	worker_cancel(store->commit.worker);
	on_committed(store);
}

void store_begin_group(struct store *store)
{
	struct error ignored; /* each transaction of the group gets the same error */

	store->in_group = !store_begin(store, &ignored);
}

int store_end_group(struct store *store)
{
	struct error err;
	int rc = TAKE(store->in_group, false) ? store_end(store, 0, &err) : 0;

	if (rc)
		log_warning("%s", err.text);
	return rc;
}
