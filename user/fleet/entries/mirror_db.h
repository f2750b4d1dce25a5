/* SPDX-License-Identifier: MIT */
/* The mirror's SQL: one database of entries, in a file or in memory. */
#pragma once

#include <sqlite3.h>

#include "control/bans/fleet_entry.h"
#include "fleet/entries/mirror_clock.h"

#define MIRROR_DB_STATEMENTS 8
#define MIRROR_DB_NEWER (-1) /* not an SQLite code: a newer headgate wrote the file */

/* Functions that return an int return one of SQLite's codes. A closed database reads as empty. */
struct mirror_db {
	sqlite3 *sqlite; /* NULL while it is closed */
	sqlite3_stmt *statements[MIRROR_DB_STATEMENTS];
	const char *namespace;
	/*
	 * An entry counts as confirmed if it was stored with this number. Changing it thus makes
	 * all entries unconfirmed without a write.
	 */
	int64_t era;
	int damage; /* SQLITE_CORRUPT once the file is known to be damaged, else 0 */
};

int mirror_db_open(struct mirror_db *db, const char *path);
void mirror_db_close(struct mirror_db *db);

bool mirror_db_find(struct mirror_db *db, const char *name, struct entry *out);
size_t mirror_db_scan(struct mirror_db *db, const char *after, const char *before,
		      struct entry *out, size_t room);
size_t mirror_db_take_foreign(struct mirror_db *db, struct entry *out, size_t room);
void mirror_db_load_clock(struct mirror_db *db, struct saved_clock *out);

/* Each of these is one transaction. */
int mirror_db_store(struct mirror_db *db, const struct entry *entries, size_t count,
		    const struct saved_clock *clock);
int mirror_db_delete(struct mirror_db *db, const char *name);
int mirror_db_prune(struct mirror_db *db, int64_t before_ms, size_t most);
