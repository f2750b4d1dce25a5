/* SPDX-License-Identifier: MIT */
/*
 * The store is state.db, the SQLite file that keeps bans across a reboot.
 * This module owns the connection and its transactions; the modules that use a
 * table own its SQL. A change is on disk before it is acknowledged.
 *
 * Limiting must go on whatever is wrong with the file, so opening it never fails. Instead:
 *
 *   The file is      Reads   Writes  And then
 *   damaged          work    work    it is renamed, and an empty store takes its place
 *   newer than ours  fail    fail    it is left untouched
 *   not writable     work    fail    it is opened again until it is writable
 *   not readable     fail    fail    it is opened again until it is readable; see store_on_open()
 */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

#include "base/clock.h"
#include "base/database.h"
#include "base/error.h"
#include "control/status/status.h"

/*
 * A call fails with -EAGAIN if the cause may soon pass, as when a backup has locked the file. The
 * store itself waits only for a moment, because it runs on the event loop. A caller that serves a
 * command tries again from a timer, every STORE_RETRY_NS, until STORE_PATIENCE_NS have passed.
 */
#define STORE_RETRY_NS (100 * NS_PER_MS)
#define STORE_PATIENCE_NS (10 * NS_PER_S)

/* Never fails. It brings an older file to the current version. */
struct store *store_open(struct event_base *events, const char *state_dir);

/* Takes NULL. */
void store_close(struct store *store);

/* Returns whether the store can be read. */
bool store_is_open(const struct store *store);

/* Returns whether the store has not been readable since the start, but may yet become so. */
bool store_may_open_later(const struct store *store);

/*
 * Calls @load from the event loop when a store that was unreadable at the start opens. That happens
 * at most once, and before any write. It never happens if the store was readable from the start.
 */
void store_on_open(struct store *store, void (*load)(void *argument), void *argument);

/* Adds the store's problems to a status. */
void store_report(const struct store *store, struct status *status);

/* Prepares a statement, which the caller finalizes within the same turn of the event loop. */
int store_prepare(struct store *store, const char *sql, sqlite3_stmt **out, struct error *err);

/* Returns 1 for a row. At the end it returns 0, and the statement is ready to be bound again. */
int store_step(struct store *store, sqlite3_stmt *statement, struct error *err);

/* Runs statements that have no parameters and return no rows. */
int store_run(struct store *store, const char *sql, struct error *err);

/* Begins a transaction. It locks the file, so that nothing up to the commit fails with -EAGAIN. */
int store_begin(struct store *store, struct error *err);

/* Returns -ENOSPC unless the store can grow by @bytes with room to spare. Needs a transaction. */
int store_check_room(struct store *store, uint64_t bytes, struct error *err);

/* Commits if @rc is 0, and otherwise, or if that fails, rolls back. Returns the outcome. */
int store_end(struct store *store, int rc, struct error *err);

typedef void store_committed(void *argument, int rc, const struct error *err);

/*
 * Commits on another thread, and then calls @done from the event loop. Any other use of the store
 * blocks until that thread has finished. Only one such commit can be under way, and every statement
 * must have been finalized.
 */
void store_commit_later(struct store *store, store_committed *done, void *argument);

/* Waits for the commit of store_commit_later(), if there is one, and calls its @done now. */
void store_flush(struct store *store);

/*
 * A group commit: the transactions between these two calls reach the disk together, at the end. If
 * that fails they are all lost, although each has reported success. So use it only for changes that
 * can be fetched again, such as the fleet's.
 */
void store_begin_group(struct store *store);
int store_end_group(struct store *store);
