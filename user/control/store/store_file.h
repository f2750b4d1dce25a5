/* SPDX-License-Identifier: MIT */
/* The store's SQLite file: its versions, and opening, checking and migrating it. */
#pragma once

#include <stdbool.h>

#include "base/database.h"
#include "base/error.h"
#include "base/text.h"

#define STORE_LOCK_WAIT_MS 20 /* on the event loop */

/* One attempt to open the file. It shares nothing, so that another thread can make it. */
struct store_file {
	const char *folder, *path;

	sqlite3 *db;	      /* NULL if the file cannot be read */
	int rc;		      /* 0 if the file can be both read and written */
	struct error problem; /* why the last use failed, or "" */
};

/*
 * Opens, checks and migrates the file, and sets the last three members of @file. Without
 * @accept_read_only, a file that cannot be written gets no connection and no costly integrity
 * check.
 */
void store_file_open(struct store_file *file, int lock_wait_ms, bool accept_read_only);

/* Turns SQLite's last error into a cause, a remedy and a negative errno. */
int store_file_fail(const struct store_file *file, struct error *err);

/* Runs a query that returns a single value. */
int store_file_query_value(const struct store_file *file, const char *sql, struct text *answer,
			   struct error *err);

/* Commits if @rc is 0, and otherwise, or if that fails, rolls back. Returns the outcome. */
int store_file_commit(const struct store_file *file, int rc, struct error *err);
