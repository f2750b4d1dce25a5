// SPDX-License-Identifier: MIT
/* The schema of fleet.db, and its prepared statements. */
#include "fleet/entries/mirror_db.h"

#include "base/database.h"

#define FORMAT_VERSION 1
#define COLUMNS "name, text, version, expires_ms, keep_ms, confirmed_in"
#define AFTER_EVERY_NAME "\xff" /* no UTF-8 name has this byte */

/*
 * Commits are not synced to disk, because what a power cut loses here is still in Redis or on other
 * hosts. Version 0.1.0 ignores the table `clock`, so it can still use the file.
 */
static const char schema[] =
	"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
	"CREATE TABLE IF NOT EXISTS entries (name TEXT PRIMARY KEY, text TEXT NOT NULL,"
	" version INTEGER NOT NULL, expires_ms INTEGER NOT NULL, keep_ms INTEGER NOT NULL,"
	" namespace TEXT NOT NULL, confirmed_in INTEGER NOT NULL) WITHOUT ROWID;"
	"CREATE INDEX IF NOT EXISTS by_keep ON entries (keep_ms);"
	"CREATE TABLE IF NOT EXISTS clock (namespace TEXT PRIMARY KEY,"
	" ahead_of_redis_ms INTEGER NOT NULL, latest_ms INTEGER NOT NULL) WITHOUT ROWID";

enum statement {
	FIND,
	SCAN,
	TAKE_FOREIGN,
	PUT,
	DELETE,
	PRUNE,
	LOAD_CLOCK,
	SAVE_CLOCK,
};

/* ?1 is always the namespace. */
static const char *const statement_texts[MIRROR_DB_STATEMENTS] = {
	[FIND] = "SELECT " COLUMNS " FROM entries WHERE namespace = ?1 AND name = ?2",
	[SCAN] = ("SELECT " COLUMNS " FROM entries WHERE namespace = ?1 AND name > ?2"
		  " AND name < ?3 ORDER BY name"),
	[TAKE_FOREIGN] = "DELETE FROM entries WHERE name IN (SELECT name FROM entries"
			 " WHERE namespace != ?1 LIMIT ?2) RETURNING " COLUMNS,
	[PUT] = "REPLACE INTO entries VALUES (?2, ?3, ?4, ?5, ?6, ?1, ?7)",
	[DELETE] = "DELETE FROM entries WHERE namespace = ?1 AND name = ?2",
	[PRUNE] = "DELETE FROM entries WHERE name IN (SELECT name FROM entries"
		  " WHERE keep_ms < ?2 LIMIT ?3)",
	[LOAD_CLOCK] = "SELECT ahead_of_redis_ms, latest_ms FROM clock WHERE namespace = ?1",
	[SAVE_CLOCK] = "REPLACE INTO clock VALUES (?1, ?2, ?3)",
};

static int execute(struct mirror_db *db, const char *sql)
{
	return sqlite3_exec(db->sqlite, sql, NULL, NULL, NULL);
}

static int run(sqlite3_stmt *statement)
{
	sqlite3_step(statement);
	return sqlite3_reset(statement);
}

/* An up-to-date file is not written to, so its entries can be read even if the disk is full. */
int mirror_db_open(struct mirror_db *db, const char *path)
{
	int version = 0;
	int rc = database_open(path, 0, &db->sqlite, &version);

	if (version > FORMAT_VERSION)
		rc = MIRROR_DB_NEWER;
	rc = rc ?: execute(db, "PRAGMA locking_mode = EXCLUSIVE");
	rc = rc ?: execute(db, schema);
	if (!rc && version != FORMAT_VERSION)
		rc = execute(db, "PRAGMA user_version = 1");
	for (size_t i = 0; !rc && i < MIRROR_DB_STATEMENTS; i++) {
		rc = sqlite3_prepare_v2(db->sqlite, statement_texts[i], -1, &db->statements[i],
					NULL);
		rc = rc	   ?:
			     sqlite3_bind_text(db->statements[i], 1, db->namespace, -1,
					       SQLITE_STATIC);
	}
	if (rc)
		mirror_db_close(db);
	return rc;
}

void mirror_db_close(struct mirror_db *db)
{
	for (size_t i = 0; i < MIRROR_DB_STATEMENTS; i++)
		sqlite3_finalize(take_pointer(db->statements[i]));
	sqlite3_close(take_pointer(db->sqlite));
	db->damage = 0;
}

static size_t read_rows(struct mirror_db *db, sqlite3_stmt *query, struct entry *out, size_t room)
{
	size_t count = 0;

	for (; count < room && sqlite3_step(query) == SQLITE_ROW; count++) {
		const char *text = (const char *)sqlite3_column_text(query, 1);
		struct entry *entry = &out[count];

		*entry = (struct entry){ .version = sqlite3_column_int64(query, 2),
					 .expires_ms = sqlite3_column_int64(query, 3),
					 .keep_ms = sqlite3_column_int64(query, 4),
					 .confirmed = sqlite3_column_int64(query, 5) == db->era };
		snprintf(entry->name, sizeof(entry->name), "%s", sqlite3_column_text(query, 0));
		entry_unpack_text(entry, text ?: "", sqlite3_column_bytes(query, 1));
	}
	if (sqlite3_reset(query) == SQLITE_CORRUPT)
		db->damage = SQLITE_CORRUPT;
	return count;
}

bool mirror_db_find(struct mirror_db *db, const char *name, struct entry *out)
{
	if (!db->sqlite)
		return false;
	sqlite3_bind_text(db->statements[FIND], 2, name, -1, SQLITE_TRANSIENT);
	return read_rows(db, db->statements[FIND], out, 1);
}

size_t mirror_db_scan(struct mirror_db *db, const char *after, const char *before,
		      struct entry *out, size_t room)
{
	sqlite3_stmt *query = db->statements[SCAN];

	if (!db->sqlite)
		return 0;
	sqlite3_bind_text(query, 2, after, -1, SQLITE_TRANSIENT);
	sqlite3_bind_text(query, 3, before ?: AFTER_EVERY_NAME, -1, SQLITE_TRANSIENT);
	return read_rows(db, query, out, room);
}

size_t mirror_db_take_foreign(struct mirror_db *db, struct entry *out, size_t room)
{
	size_t count;

	if (!db->sqlite)
		return 0;
	sqlite3_bind_int64(db->statements[TAKE_FOREIGN], 2, (int64_t)room);
	count = read_rows(db, db->statements[TAKE_FOREIGN], out, room);
	/* If the delete failed, report no rows, or the caller would get the same ones for ever. */
	return sqlite3_errcode(db->sqlite) ? 0 : count;
}

void mirror_db_load_clock(struct mirror_db *db, struct saved_clock *out)
{
	sqlite3_stmt *query = db->statements[LOAD_CLOCK];

	if (db->sqlite && sqlite3_step(query) == SQLITE_ROW)
		*out = (struct saved_clock){ sqlite3_column_int64(query, 0),
					     sqlite3_column_int64(query, 1) };
	sqlite3_reset(query);
}

static int put(struct mirror_db *db, const struct entry *entry)
{
	sqlite3_stmt *statement = db->statements[PUT];
	char text[ENTRY_TEXT_SIZE];

	sqlite3_bind_text(statement, 2, entry->name, -1, SQLITE_STATIC);
	sqlite3_bind_text(statement, 3, text, (int)entry_pack_text(entry, text), SQLITE_TRANSIENT);
	sqlite3_bind_int64(statement, 4, entry->version);
	sqlite3_bind_int64(statement, 5, entry->expires_ms);
	sqlite3_bind_int64(statement, 6, entry->keep_ms);
	sqlite3_bind_int64(statement, 7, entry->confirmed ? db->era : ~db->era);
	return run(statement);
}

int mirror_db_store(struct mirror_db *db, const struct entry *entries, size_t count,
		    const struct saved_clock *clock)
{
	if (!db->sqlite)
		return SQLITE_CANTOPEN;

	int rc = execute(db, "BEGIN");

	for (size_t i = 0; !rc && i < count; i++)
		rc = put(db, &entries[i]);
	sqlite3_bind_int64(db->statements[SAVE_CLOCK], 2, clock->ahead_of_redis_ms);
	sqlite3_bind_int64(db->statements[SAVE_CLOCK], 3, clock->latest_ms);
	rc = rc ?: run(db->statements[SAVE_CLOCK]);
	rc = rc ?: execute(db, "COMMIT");
	if (rc)
		execute(db, "ROLLBACK");
	return rc;
}

int mirror_db_delete(struct mirror_db *db, const char *name)
{
	sqlite3_bind_text(db->statements[DELETE], 2, name, -1, SQLITE_STATIC);
	return run(db->statements[DELETE]);
}

int mirror_db_prune(struct mirror_db *db, int64_t before_ms, size_t most)
{
	if (!db->sqlite)
		return SQLITE_CANTOPEN;
	sqlite3_bind_int64(db->statements[PRUNE], 2, before_ms);
	sqlite3_bind_int64(db->statements[PRUNE], 3, (int64_t)most);
	return run(db->statements[PRUNE]);
}
