// SPDX-License-Identifier: MIT
#include "observe/history/history_db.h"

#include <errno.h>
#include <string.h>
#include <zlib.h>

#include "base/database.h"

#define VERSION 2
#define FIRST_VERSION_WITH_INCIDENTS 2
#define MAX_DETAIL_BYTES (16 << 20)
#define LOCK_WAIT_MS 2000

/* Each takes the file from the version that is its index to the next. */
static const char *const migrations[VERSION] = {
	/* The source is "" if there is none, because a key cannot hold NULL. */
	"CREATE TABLE episodes (started_unix_ms INTEGER NOT NULL, source TEXT NOT NULL,"
	" rule TEXT NOT NULL, kind INTEGER NOT NULL, latest_unix_ms INTEGER NOT NULL,"
	" open INTEGER NOT NULL, packets INTEGER NOT NULL,"
	" PRIMARY KEY (started_unix_ms, source, rule, kind)) WITHOUT ROWID;"
	"PRAGMA user_version = 1",
	/* The detail is compressed by zlib, from detail_bytes. */
	"CREATE TABLE incidents (started_unix_s INTEGER PRIMARY KEY, latest_unix_s INTEGER NOT NULL,"
	" stored_bytes INTEGER NOT NULL, detail_bytes INTEGER NOT NULL, brief TEXT NOT NULL,"
	" detail BLOB NOT NULL);"
	"CREATE INDEX incident_sizes ON incidents (started_unix_s, latest_unix_s, stored_bytes);"
	"PRAGMA user_version = 2",
};

DEFINE_CLEANUP(sqlite3 *, sqlite3_close)

/* Nothing can be saved from a damaged file, and it holds addresses, so it is deleted. */
static int fail_db(sqlite3 *db, const char *path, struct error *err)
{
	const int code = sqlite3_errcode(db);
	const bool is_damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB;

	if (is_damaged)
		history_db_delete(path);
	return fail(err, EIO, "cannot use the history %s: %s; %s", path, sqlite3_errmsg(db),
		    is_damaged ? "it starts again" : "check that folder and its disk");
}

/* Returns the file's version, which is 0 if it is empty. */
static int open_db(const char *path, sqlite3 **db, struct error *err)
{
	int version = 0;

	if (database_open(path, LOCK_WAIT_MS, db, &version))
		return fail_db(*db, path, err);
	if (version < 0 || version > VERSION)
		return fail(
			err, EPROTO,
			"the history %s is from a newer headgate, and is left untouched; upgrade, or move it away",
			path);
	return version;
}

/* Opens the file, begins a transaction, and brings the tables up to date in it. */
static int begin_writing(const char *path, sqlite3 **db, struct error *err)
{
	int version = open_db(path, db, err);

	if (version < 0)
		return version;

	int code =
		sqlite3_exec(*db, "PRAGMA secure_delete = ON; BEGIN IMMEDIATE", NULL, NULL, NULL);

	for (; !code && version < VERSION; version++)
		code = sqlite3_exec(*db, migrations[version], NULL, NULL, NULL);
	return code ? fail_db(*db, path, err) : 0;
}

static bool insert_all(sqlite3 *db, const struct episodes *episodes)
{
	CLEANUP(sqlite3_finalize) sqlite3_stmt *insert = NULL;

	if (sqlite3_prepare_v2(db, "REPLACE INTO episodes VALUES (?, ?, ?, ?, ?, ?, ?)", -1,
			       &insert, NULL))
		return false;
	for (size_t i = 0; i < episodes->count; i++) {
		const struct episode *episode = &episodes->items[i];
		const struct text source =
			episode->has_source ? prefix_text(&episode->source) : (struct text){ "" };

		sqlite3_bind_int64(insert, 1, episode->started_ms);
		sqlite3_bind_text(insert, 2, source.s, -1, SQLITE_STATIC);
		sqlite3_bind_text(insert, 3, episode->rule, -1, SQLITE_STATIC);
		sqlite3_bind_int(insert, 4, (int)episode->kind);
		sqlite3_bind_int64(insert, 5, episode->latest_ms);
		sqlite3_bind_int(insert, 6, episode->is_open);
		sqlite3_bind_int64(insert, 7, (int64_t)episode->packets);
		if (sqlite3_step(insert) != SQLITE_DONE || sqlite3_reset(insert))
			return false;
	}
	return true;
}

int history_db_write(const char *path, const struct episodes *changes, int64_t oldest_ms,
		     struct error *err)
{
	if (!changes->count && access(path, F_OK))
		return 0;

	CLEANUP(sqlite3_close) sqlite3 *db = NULL;
	const int rc = begin_writing(path, &db, err);
	CLEANUP(free)
	char *prune = xasprintf(
		"DELETE FROM episodes WHERE started_unix_ms < %1$lld AND latest_unix_ms < %1$lld;"
		"DELETE FROM episodes WHERE NOT open AND started_unix_ms <="
		" (SELECT started_unix_ms FROM episodes ORDER BY 1 DESC LIMIT 1 OFFSET %2$d);"
		"DELETE FROM incidents WHERE started_unix_s * 1000 < %1$lld AND"
		" latest_unix_s * 1000 < %1$lld;"
		"COMMIT",
		(long long)oldest_ms, HISTORY_MAX_EPISODES);

	if (!rc && (!insert_all(db, changes) || sqlite3_exec(db, prune, NULL, NULL, NULL)))
		return fail_db(db, path, err);
	return rc;
}

static bool read_row(sqlite3_stmt *row, struct episode *out)
{
	const char *source = column_string(row, 1);
	struct error ignored;

	*out = (struct episode){
		.started_ms = sqlite3_column_int64(row, 0),
		.has_source = *source,
		.kind = sqlite3_column_int(row, 3),
		.latest_ms = sqlite3_column_int64(row, 4),
		.is_open = sqlite3_column_int(row, 5),
		.packets = sqlite3_column_int64(row, 6),
	};
	snprintf(out->rule, sizeof(out->rule), "%s", column_string(row, 2));
	return out->kind < EPISODE_KINDS &&
	       (!*source || !prefix_parse(source, &out->source, &ignored));
}

static bool is_about(const struct episode *episode, const struct prefix *address)
{
	return episode->has_source && (prefix_contains(&episode->source, address) ||
				       prefix_contains(address, &episode->source));
}

int history_db_read(const char *path, const struct history_query *query, struct episodes *out,
		    struct error *err)
{
	CLEANUP(sqlite3_close) sqlite3 *db = NULL;
	CLEANUP(sqlite3_finalize) sqlite3_stmt *row = NULL;
	const int version = access(path, F_OK) ? 0 : open_db(path, &db, err);
	int code = SQLITE_DONE;

	if (version <= 0)
		return version;
	if (sqlite3_prepare_v2(
		    db,
		    "SELECT * FROM episodes WHERE open OR (NOT ? AND latest_unix_ms >= ?)"
		    " ORDER BY started_unix_ms DESC",
		    -1, &row, NULL))
		return fail_db(db, path, err);
	sqlite3_bind_int(row, 1, query->only_open);
	sqlite3_bind_int64(row, 2, query->since_ms);
	while (out->count < query->limit && (code = sqlite3_step(row)) == SQLITE_ROW) {
		struct episode episode;

		if (read_row(row, &episode) &&
		    (!query->has_address || is_about(&episode, &query->address)))
			*array_append(out->items, out->count) = episode;
	}
	return code == SQLITE_ROW || code == SQLITE_DONE ? 0 : fail_db(db, path, err);
}

static bool insert_incident(sqlite3 *db, const struct stored_incident *incident)
{
	CLEANUP(free) char *brief = json_dumps(incident->brief, JSON_COMPACT);
	CLEANUP(free) char *detail = json_dumps(incident->detail, JSON_COMPACT);
	uLong packed_bytes = compressBound(strlen(detail));
	CLEANUP(free) Bytef *packed = xcalloc(packed_bytes, 1);
	CLEANUP(sqlite3_finalize) sqlite3_stmt *insert = NULL;

	if (compress2(packed, &packed_bytes, (Bytef *)detail, strlen(detail), Z_BEST_SPEED))
		memory_exhausted();
	if (sqlite3_prepare_v2(db, "REPLACE INTO incidents VALUES (?, ?, ?, ?, ?, ?)", -1, &insert,
			       NULL))
		return false;
	sqlite3_bind_int64(insert, 1, (int64_t)incident->started_s);
	sqlite3_bind_int64(insert, 2, (int64_t)incident->latest_s);
	sqlite3_bind_int64(insert, 3, (int64_t)(strlen(brief) + packed_bytes));
	sqlite3_bind_int64(insert, 4, (int64_t)strlen(detail));
	sqlite3_bind_text(insert, 5, brief, -1, SQLITE_STATIC);
	sqlite3_bind_blob(insert, 6, packed, (int)packed_bytes, SQLITE_STATIC);
	return sqlite3_step(insert) == SQLITE_DONE;
}

int history_db_write_incident(const char *path, const struct stored_incident *incident,
			      struct error *err)
{
	CLEANUP(sqlite3_close) sqlite3 *db = NULL;
	const int rc = begin_writing(path, &db, err);
	CLEANUP(free)
	char *prune = xasprintf(
		"DELETE FROM incidents WHERE started_unix_s IN (SELECT started_unix_s FROM"
		" (SELECT started_unix_s, count() OVER newer AS number,"
		"  sum(stored_bytes) OVER newer AS bytes FROM incidents INDEXED BY incident_sizes"
		"  WINDOW newer AS (ORDER BY started_unix_s DESC))"
		" WHERE number > %d OR bytes > %d);"
		"COMMIT",
		HISTORY_MAX_INCIDENTS, HISTORY_MAX_INCIDENT_BYTES);

	if (!rc && (!insert_incident(db, incident) || sqlite3_exec(db, prune, NULL, NULL, NULL)))
		return fail_db(db, path, err);
	return rc;
}

/* Returns NULL if the detail is damaged. */
static json_t *unpack_detail(sqlite3_stmt *row)
{
	uLong bytes = sqlite3_column_int64(row, 1);

	if (bytes > MAX_DETAIL_BYTES)
		return NULL;

	CLEANUP(free) char *text = xcalloc(bytes + 1, 1);
	const Bytef *packed = sqlite3_column_blob(row, 2);

	return uncompress((Bytef *)text, &bytes, packed, sqlite3_column_bytes(row, 2)) ?
		       NULL :
		       json_loadb(text, bytes, 0, NULL);
}

int history_db_read_incidents(const char *path, const struct incident_query *query, json_t *out,
			      struct error *err)
{
	CLEANUP(sqlite3_close) sqlite3 *db = NULL;
	CLEANUP(sqlite3_finalize) sqlite3_stmt *row = NULL;
	const int version = access(path, F_OK) ? 0 : open_db(path, &db, err);
	int code = SQLITE_DONE;

	if (version < FIRST_VERSION_WITH_INCIDENTS)
		return version < 0 ? version : 0;
	if (sqlite3_prepare_v2(db,
			       "SELECT brief, detail_bytes, iif(?, detail, NULL) FROM incidents"
			       " WHERE latest_unix_s >= ? AND started_unix_s <= ?"
			       " ORDER BY started_unix_s DESC",
			       -1, &row, NULL))
		return fail_db(db, path, err);
	sqlite3_bind_int(row, 1, query->details > 0);
	sqlite3_bind_int64(row, 2, (int64_t)query->since_s);
	sqlite3_bind_int64(row, 3, (int64_t)query->until_s);
	for (size_t i = 0; i < query->limit && (code = sqlite3_step(row)) == SQLITE_ROW; i++) {
		json_t *detail = i < query->details ? unpack_detail(row) : NULL;

		json_array_append_new(out, detail ?: json_loads(column_string(row, 0), 0, NULL));
	}
	return code == SQLITE_ROW || code == SQLITE_DONE ? 0 : fail_db(db, path, err);
}

void history_db_delete(const char *path)
{
	CLEANUP(free) char *journal = xasprintf("%s-journal", path);

	unlink(path);
	unlink(journal);
}
