// SPDX-License-Identifier: MIT
/*
 * The store's transactions, and what it does with a file that is locked, damaged, older or newer.
 */
#include <errno.h>
#include <glob.h>
#include <sys/stat.h>

#include "control/store/store.h"

#include "support.h"

#define STATE "state"
#define PATH STATE "/state.db"
#define ADD_ROW "INSERT INTO unfinished DEFAULT VALUES"
#define COUNT_ROWS "SELECT count(*) FROM unfinished"

/* The tables of 0.1.0, with one ban. */
#define RELEASED_STORE                                                                           \
	"CREATE TABLE settings (rule, key, sources, fleet, value, file_value, expires_unix_ms);" \
	"CREATE TABLE trial (revert_unix_ms, tried, earlier);"                                   \
	"CREATE TABLE bans (address, length, fleet, reason, for_ns, expires_unix_ms);"           \
	"INSERT INTO bans VALUES (x'c0000201', 32, 0, 'scan', NULL, NULL);"                      \
	"PRAGMA user_version = 1"

static struct event_base *events;
static struct store *store;
static sqlite3 *other; /* another program's connection to the file */
static struct error err;

static int set_up(void **folder)
{
	events = event_base_new();
	return enter_scratch(folder) || mkdir(STATE, 0700) || sqlite3_open(PATH, &other);
}

static int tear_down(void **folder)
{
	store_close(take_pointer(store));
	sqlite3_close(other);
	event_base_free(events);
	return leave_scratch(folder);
}

static void other_runs(const char *sql)
{
	assert_int_equal(sqlite3_exec(other, sql, NULL, NULL, NULL), SQLITE_OK);
}

static int on_disk(const char *query)
{
	CLEANUP(sqlite3_finalize) sqlite3_stmt *row = NULL;

	assert_int_equal(sqlite3_prepare_v2(other, query, -1, &row, NULL), SQLITE_OK);
	assert_int_equal(sqlite3_step(row), SQLITE_ROW);
	return sqlite3_column_int(row, 0);
}

static int in_store(const char *query)
{
	CLEANUP(sqlite3_finalize) sqlite3_stmt *row = NULL;

	assert_int_equal(store_prepare(store, query, &row, &err), 0);
	assert_int_equal(store_step(store, row, &err), 1);
	return sqlite3_column_int(row, 0);
}

/* Adds a row in a transaction that ends with @outcome. */
static int add_row(int outcome)
{
	int rc = store_begin(store, &err);

	return rc ?: store_end(store, store_run(store, ADD_ROW, &err) ?: outcome, &err);
}

static void count_call(void *calls)
{
	++*(int *)calls;
}

static void a_transaction_is_whole_or_absent(void **state)
{
	store = store_open(events, STATE);
	assert_int_equal(add_row(-EINVAL), -EINVAL);
	assert_int_equal(on_disk(COUNT_ROWS), 0);
	assert_int_equal(add_row(0), 0);
	assert_int_equal(on_disk(COUNT_ROWS), 1);
}

static void a_failure_in_a_group_takes_back_only_its_own_transaction(void **state)
{
	store = store_open(events, STATE);
	store_begin_group(store);
	assert_int_equal(add_row(0), 0);
	assert_int_equal(add_row(-EINVAL), -EINVAL);
	assert_int_equal(add_row(0), 0);
	assert_int_equal(sqlite3_exec(other, COUNT_ROWS, NULL, NULL, NULL), SQLITE_BUSY);
	assert_int_equal(store_end_group(store), 0);
	assert_int_equal(on_disk(COUNT_ROWS), 2);
}

static void on_committed(void *calls, int rc, const struct error *problem)
{
	assert_int_equal(rc, 0);
	count_call(calls);
}

static void a_commit_on_another_thread_is_reported_once(void **state)
{
	int calls = 0;

	store = store_open(events, STATE);
	assert_int_equal(store_begin(store, &err) ?: store_run(store, ADD_ROW, &err), 0);
	store_commit_later(store, on_committed, &calls);
	assert_int_equal(in_store(COUNT_ROWS), 1);
	assert_int_equal(on_disk(COUNT_ROWS), 1);
	assert_int_equal(calls, 0);
	store_flush(store);
	event_base_dispatch(events);
	assert_int_equal(calls, 1);
}

static void a_lock_fails_a_write_only_while_it_is_held(void **state)
{
	store = store_open(events, STATE);
	other_runs("BEGIN EXCLUSIVE");
	assert_int_equal(add_row(0), -EAGAIN);
	assert_contains(err.text, "backup");
	other_runs("ROLLBACK");
	assert_int_equal(add_row(0), 0);
}

static void a_store_that_is_locked_at_the_start_is_loaded_before_any_write(void **state)
{
	int loads = 0;

	other_runs(RELEASED_STORE "; BEGIN EXCLUSIVE");
	store = store_open(events, STATE);
	store_on_open(store, count_call, &loads);
	assert_true(!store_is_open(store) && store_may_open_later(store));
	other_runs("ROLLBACK");
	assert_int_equal(add_row(0), -EAGAIN);
	event_base_dispatch(events);
	assert_int_equal(loads, 1);
	assert_int_equal(in_store("SELECT count(*) FROM bans"), 1);
	assert_int_equal(add_row(0), 0);
}

static void an_older_store_is_migrated(void **state)
{
	static const char unowned[] = "SELECT count(*) FROM bans WHERE owner = ''";

	other_runs(RELEASED_STORE);
	store = store_open(events, STATE);
	assert_int_equal(in_store(unowned), 1);
	assert_int_equal(add_row(0), 0);
	assert_int_equal(on_disk(COUNT_ROWS), 1);
	assert_int_equal(on_disk(unowned), 1);
}

static void a_newer_store_is_left_untouched(void **state)
{
	other_runs("PRAGMA user_version = 99");
	store = store_open(events, STATE);
	assert_false(store_is_open(store) || store_may_open_later(store));
	assert_int_equal(add_row(0), -EIO);
	assert_contains(err.text, "newer headgate");
	assert_int_equal(on_disk("PRAGMA user_version"), 99);
}

static void a_damaged_store_is_kept_beside_a_new_one(void **state)
{
	glob_t kept;

	save(PATH, "This is not a database, but it is long enough to be taken for a header.");
	store = store_open(events, STATE);
	assert_int_equal(add_row(0), 0);
	assert_int_equal(glob(PATH ".damaged-*", 0, NULL, &kept), 0);
	globfree(&kept);
}

static void a_change_that_would_fill_the_disk_is_refused(void **state)
{
	store = store_open(events, STATE);
	assert_int_equal(store_begin(store, &err), 0);
	assert_int_equal(store_check_room(store, 1, &err), 0);
	assert_int_equal(store_end(store, store_check_room(store, 1ULL << 60, &err), &err),
			 -ENOSPC);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_transaction_is_whole_or_absent),
		TEST(a_failure_in_a_group_takes_back_only_its_own_transaction),
		TEST(a_commit_on_another_thread_is_reported_once),
		TEST(a_lock_fails_a_write_only_while_it_is_held),
		TEST(a_store_that_is_locked_at_the_start_is_loaded_before_any_write),
		TEST(an_older_store_is_migrated),
		TEST(a_newer_store_is_left_untouched),
		TEST(a_damaged_store_is_kept_beside_a_new_one),
		TEST(a_change_that_would_fill_the_disk_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
