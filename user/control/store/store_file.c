// SPDX-License-Identifier: MIT
#include "control/store/store_file.h"

#include <errno.h>
#include <string.h>

#include "base/files.h"

/* Step N takes the store from version N to N + 1. A released step never changes. */
static const char *const migrations[] = {
	"CREATE TABLE settings (rule TEXT NOT NULL, key TEXT NOT NULL, sources TEXT NOT NULL,"
	" fleet INTEGER NOT NULL, value TEXT NOT NULL, file_value TEXT NOT NULL,"
	" expires_unix_ms INTEGER, PRIMARY KEY (rule, key, sources, fleet));"
	"CREATE TABLE trial (revert_unix_ms INTEGER NOT NULL, tried TEXT NOT NULL,"
	" earlier BLOB NOT NULL);"
	"CREATE TABLE bans (address BLOB NOT NULL, length INTEGER NOT NULL, fleet INTEGER NOT NULL,"
	" reason TEXT NOT NULL, for_ns INTEGER, expires_unix_ms INTEGER,"
	" PRIMARY KEY (address, length, fleet)) WITHOUT ROWID;",

	/* Bans gain owners and batches (see ban_store.h), and rules can be added. */
	"ALTER TABLE bans RENAME TO bans_1;"
	"CREATE TABLE bans (address BLOB NOT NULL, length INTEGER NOT NULL, fleet INTEGER NOT NULL,"
	" reason TEXT NOT NULL, for_ns INTEGER, expires_unix_ms INTEGER,"
	" owner TEXT NOT NULL DEFAULT '', added_by INTEGER NOT NULL DEFAULT 0,"
	" lifted_by INTEGER NOT NULL DEFAULT 0,"
	" PRIMARY KEY (address, length, fleet, owner, added_by)) WITHOUT ROWID;"
	"INSERT INTO bans SELECT *, '', 0, 0 FROM bans_1;"
	"DROP TABLE bans_1;"
	"CREATE TABLE unfinished (batch INTEGER PRIMARY KEY AUTOINCREMENT);"
	"CREATE TABLE added_rules (name TEXT NOT NULL, fleet INTEGER NOT NULL, rule TEXT NOT NULL,"
	" after_rule TEXT NOT NULL, added_unix_us INTEGER NOT NULL, expires_unix_ms INTEGER,"
	" PRIMARY KEY (name, fleet));",

	/* Whether an older ban was made with --force is unknown, so it stays in force. */
	"ALTER TABLE bans ADD COLUMN guarded INTEGER NOT NULL DEFAULT 0;",
};

#define STORE_VERSION ((int)ARRAY_SIZE(migrations))

int store_file_fail(const struct store_file *file, struct error *err)
{
	const char *remedy = "check that folder and its disk";
	int code = EIO;

	switch (sqlite3_errcode(file->db)) {
	case SQLITE_CORRUPT:
	case SQLITE_NOTADB:
		code = EBADMSG;
		remedy = "restart the daemon, which sets it aside";
		break;
	case SQLITE_FULL:
		code = ENOSPC;
		remedy = "free some space";
		break;
	case SQLITE_BUSY:
		code = EAGAIN;
		remedy = "try again when the program that holds it, such as a backup, has finished";
		break;
	default:
		break;
	}
	return fail(err, code, "cannot use the store %s: %s; %s", file->path,
		    sqlite3_errmsg(file->db), remedy);
}

static int execute(const struct store_file *file, const char *sql, struct error *err)
{
	return sqlite3_exec(file->db, sql, NULL, NULL, NULL) ? store_file_fail(file, err) : 0;
}

int store_file_query_value(const struct store_file *file, const char *sql, struct text *answer,
			   struct error *err)
{
	CLEANUP(sqlite3_finalize) sqlite3_stmt *statement = NULL;

	if (sqlite3_prepare_v2(file->db, sql, -1, &statement, NULL) ||
	    sqlite3_step(statement) != SQLITE_ROW)
		return store_file_fail(file, err);
	*answer = text_format("%s", sqlite3_column_text(statement, 0));
	return 0;
}

int store_file_commit(const struct store_file *file, int rc, struct error *err)
{
	rc = rc ?: execute(file, "COMMIT", err);
	if (rc)
		sqlite3_exec(file->db, "ROLLBACK", NULL, NULL, NULL);
	return rc;
}

static int migrate(const struct store_file *file, int version, struct error *err)
{
	int rc = execute(file, "BEGIN EXCLUSIVE", err);

	for (; !rc && version < STORE_VERSION; version++)
		rc = execute(file, migrations[version], err);
	rc = rc ?: execute(file, text_format("PRAGMA user_version = %d", STORE_VERSION).s, err);
	return store_file_commit(file, rc, err);
}

/*
 * Returns a migrated copy of the file in memory, or NULL. With it, the bans of an
 * older version apply even while the file itself cannot be migrated.
 */
static sqlite3 *migrated_copy(const struct store_file *file, int version)
{
	struct store_file copy = { .path = file->path };
	sqlite3_backup *backup = NULL;

	if (!sqlite3_open(":memory:", &copy.db))
		backup = sqlite3_backup_init(copy.db, "main", file->db, "main");

	bool whole = backup && sqlite3_backup_step(backup, -1) == SQLITE_DONE;

	sqlite3_backup_finish(backup);
	if (!whole || migrate(&copy, version, &copy.problem))
		sqlite3_close(take_pointer(copy.db));
	return copy.db;
}

static int open_database(struct store_file *file, int lock_wait_ms, int *version, struct error *err)
{
	if (database_open(file->path, lock_wait_ms, &file->db, version))
		return store_file_fail(file, err);
	if (*version > STORE_VERSION)
		return fail(
			err, EPROTO,
			"the store %s has version %d, from a newer headgate, and is left untouched: its bans do not apply, and no new ones can be kept; upgrade, or move it away and restart",
			file->path, *version);
	return 0;
}

static int check_integrity(const struct store_file *file, int version, struct error *err)
{
	struct text answer;
	int rc = store_file_query_value(file, "PRAGMA quick_check(1)", &answer, err);

	if (!rc && (version < 0 || strcmp(answer.s, "ok") != 0))
		return fail(err, EBADMSG, "the store %s fails its integrity check", file->path);
	return rc;
}

void store_file_open(struct store_file *file, int lock_wait_ms, bool accept_read_only)
{
	struct error *err = &file->problem;
	int version = 0, rc = make_folders(file->folder, 0700, err);

	rc = rc ?: open_database(file, lock_wait_ms, &version, err);
	if (!rc && sqlite3_db_readonly(file->db, "main")) {
		file->rc = fail(
			err, EROFS,
			"cannot use the store %s: it is read-only; check that folder and its disk",
			file->path);
		rc = accept_read_only ? 0 : file->rc;
	}
	rc = rc ?: check_integrity(file, version, err);
	rc = rc ?: execute(file, "PRAGMA synchronous = EXTRA; PRAGMA secure_delete = FAST", err);
	if (!rc && !file->rc && version < STORE_VERSION)
		file->rc = migrate(file, version, err);
	if (rc || (file->rc && version < STORE_VERSION)) {
		sqlite3 *copy = !rc && accept_read_only ? migrated_copy(file, version) : NULL;

		sqlite3_close(file->db);
		file->db = copy;
		file->rc = rc ?: file->rc;
	}
	if (file->db)
		sqlite3_busy_timeout(file->db, STORE_LOCK_WAIT_MS);
}
