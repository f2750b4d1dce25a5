/* SPDX-License-Identifier: MIT */
/* What every SQLite database of the daemon needs. */
#pragma once

#include <sqlite3.h>

#include "base/memory.h"

DEFINE_CLEANUP(sqlite3_stmt *, sqlite3_finalize)

/*
 * Opens or creates the file, and reads the version of its format, which is 0 in a new one. Returns
 * SQLite's result. The caller closes *@db even after a failure, whose text it holds.
 */
int database_open(const char *path, int lock_wait_ms, sqlite3 **db, int *version);

/* Returns "" for NULL. The text lasts until the statement's next step. */
static inline const char *column_string(sqlite3_stmt *row, int column)
{
	return (const char *)sqlite3_column_text(row, column) ?: "";
}
