// SPDX-License-Identifier: MIT
#include "control/bans/ban_store.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/units.h"

/* A parameter has the same number in every statement. */
enum parameter {
	BATCH = 1,
	ADDRESS,
	LENGTH,
	FLEET,
	OWNER,
	REASON,
	FOR,
	EXPIRES,
	LAST_ADDRESS,
	GUARDED
};

#define IS_KEY "address = ?2 AND length = ?3 AND fleet = ?4"
#define IS_OWNER "(?5 IS NULL OR owner = ?5)"
#define IN_SLICE "address > ?2 AND address <= ?9"
/* The row was added outside any batch, by this view's batch, or by a finished one. */
#define IS_ADDED "(added_by IN (0, ?1) OR added_by NOT IN unfinished)"
/* Moreover, neither this view's batch nor a finished one has lifted it. */
#define IS_CURRENT IS_ADDED " AND (lifted_by = 0 OR (lifted_by <> ?1 AND lifted_by IN unfinished))"
#define ROW_COLUMNS "owner, reason, for_ns, expires_unix_ms, guarded"

void cleanup_ban_store(struct ban_store *bans)
{
	sqlite3_finalize(bans->select);
	sqlite3_finalize(bans->insert);
	sqlite3_finalize(bans->lift);
	free(bans->rows);
}

static int prepare(struct ban_store *bans, const char *sql, sqlite3_stmt **statement,
		   struct error *err)
{
	int rc = *statement ? 0 : store_prepare(bans->store, sql, statement, err);

	if (!rc)
		sqlite3_bind_int64(*statement, BATCH, bans->batch);
	return rc;
}

static void bind_key(sqlite3_stmt *statement, const struct prefix *prefix, enum origin origin)
{
	uint8_t bytes[16];

	prefix_to_bytes(prefix, bytes);
	sqlite3_bind_blob(statement, ADDRESS, bytes, prefix->family == HG_IPV4 ? 4 : 16,
			  SQLITE_TRANSIENT);
	sqlite3_bind_int(statement, LENGTH, prefix->length);
	sqlite3_bind_int(statement, FLEET, origin == ORIGIN_FLEET);
}

/* The column `owner` holds a row's host too, after a space, so that it is part of the key. */
static void bind_owner(sqlite3_stmt *statement, const struct ban_row *row)
{
	const struct text owner = row->host ? text_format("%s %" PRIx64, row->owner, row->host) :
					      text_format("%s", row->owner);

	sqlite3_bind_text(statement, OWNER, owner.s, -1, SQLITE_TRANSIENT);
}

/* Cuts @text short as snprintf() would, which is slow for a million rows. */
static void copy_text(char *out, size_t size, const char *text, size_t length)
{
	*(char *)mempcpy(out, text, MIN(length, size - 1)) = '\0';
}

static void read_row(sqlite3_stmt *columns, struct ban_row *row)
{
	uint64_t now_ns = unix_ns(), expires_ns = sqlite3_column_int64(columns, 3) * NS_PER_MS;
	const char *owner = (const char *)sqlite3_column_text(columns, 0) ?: "";
	const char *host = strchrnul(owner, ' '), *reason = column_string(columns, 1);

	copy_text(row->owner, sizeof(row->owner), owner, host - owner);
	row->host = strtoull(host, NULL, 16);
	row->guarded = sqlite3_column_int(columns, 4);
	copy_text(row->reason, sizeof(row->reason), reason, strlen(reason));
	row->for_ns = (uint64_t)sqlite3_column_int64(columns, 2) ?: FOREVER_NS;
	/* A clock that is behind, as early in a boot, must not lengthen a ban by years. */
	if (row->for_ns == FOREVER_NS)
		row->left_ns = FOREVER_NS;
	else
		row->left_ns = expires_ns > now_ns ? MIN(expires_ns - now_ns, row->for_ns) : 0;
}

int ban_store_read(struct ban_store *bans, const struct prefix *prefix, enum origin origin,
		   struct error *err)
{
	int rc = prepare(bans, "SELECT " ROW_COLUMNS " FROM bans WHERE " IS_KEY " AND " IS_CURRENT,
			 &bans->select, err);
	int64_t latest_ms = 0;

	free(take_pointer(bans->rows));
	bans->row_count = 0;
	if (rc)
		return rc;
	bind_key(bans->select, prefix, origin);
	while ((rc = store_step(bans->store, bans->select, err)) > 0) {
		struct ban_row *row = array_append(bans->rows, bans->row_count);
		int64_t expires_ms = sqlite3_column_int64(bans->select, 3) ?: INT64_MAX;

		/* Keep the row that ends last at the front. */
		if (expires_ms > latest_ms) {
			latest_ms = expires_ms;
			*row = bans->rows[0];
			row = bans->rows;
		}
		read_row(bans->select, row);
	}
	return rc;
}

void ban_store_align(struct ban_store *bans, uint64_t kernel_left_ns)
{
	if (!kernel_left_ns)
		return;
	if (!bans->row_count)
		array_append(bans->rows, bans->row_count)->for_ns = kernel_left_ns;
	bans->rows[0].left_ns = kernel_left_ns;
	for (size_t i = 1; i < bans->row_count; i++)
		bans->rows[i].left_ns = MIN(bans->rows[i].left_ns, kernel_left_ns);
}

uint64_t ban_store_firm_left_ns(const struct ban_store *bans)
{
	uint64_t left_ns = 0;

	for (size_t i = 0; i < bans->row_count; i++)
		if (!ban_owner_is_a_rule(bans->rows[i].owner))
			left_ns = MAX(left_ns, bans->rows[i].left_ns);
	return left_ns;
}

/* Reads the address in the column @first, and the length in the next. */
static struct prefix read_prefix(sqlite3_stmt *columns, int first)
{
	return prefix_from_bytes(sqlite3_column_bytes(columns, first) == 4 ? HG_IPV4 : HG_IPV6,
				 sqlite3_column_blob(columns, first),
				 sqlite3_column_int(columns, first + 1));
}

int ban_store_prefixes_of(struct ban_store *bans, const char *owner, struct prefixes *out,
			  struct error *err)
{
	CLEANUP(sqlite3_finalize) sqlite3_stmt *select = NULL;
	int rc = prepare(bans,
			 "SELECT address, length FROM bans WHERE owner >= ?5 AND owner < ?5 || '!'"
			 " AND NOT fleet AND length(address) IN (4, 16) AND " IS_CURRENT,
			 &select, err);

	if (rc)
		return rc;
	sqlite3_bind_text(select, OWNER, owner, -1, SQLITE_STATIC);
	while ((rc = store_step(bans->store, select, err)) > 0)
		*array_append(out->items, out->count) = read_prefix(select, 0);
	return rc;
}

int ban_store_add(struct ban_store *bans, const struct prefix *prefix, enum origin origin,
		  const struct ban_row *row, bool in_batch, struct error *err)
{
	int rc = prepare(bans, "REPLACE INTO bans VALUES (?2, ?3, ?4, ?6, ?7, ?8, ?5, ?1, 0, ?10)",
			 &bans->insert, err);

	if (rc)
		return rc;
	sqlite3_clear_bindings(bans->insert);
	sqlite3_bind_int64(bans->insert, BATCH, in_batch ? bans->batch : 0);
	bind_key(bans->insert, prefix, origin);
	bind_owner(bans->insert, row);
	sqlite3_bind_int(bans->insert, GUARDED, row->guarded);
	sqlite3_bind_text(bans->insert, REASON, row->reason, -1, SQLITE_STATIC);
	if (row->for_ns != FOREVER_NS) {
		sqlite3_bind_int64(bans->insert, FOR, (int64_t)row->for_ns);
		sqlite3_bind_int64(bans->insert, EXPIRES,
				   (int64_t)((unix_ns() + row->left_ns) / NS_PER_MS));
	}
	return store_step(bans->store, bans->insert, err);
}

/* A lift outside a batch deletes an unfinished batch's rows too, since it is the later change. */
int ban_store_lift(struct ban_store *bans, const struct prefix *prefix, enum origin origin,
		   const struct ban_row *like, bool in_batch, struct error *err)
{
	int rc = prepare(bans,
			 in_batch ? "UPDATE bans SET lifted_by = ?1 WHERE " IS_KEY " AND " IS_OWNER
				    " AND " IS_CURRENT :
				    "DELETE FROM bans WHERE " IS_KEY " AND " IS_OWNER,
			 &bans->lift, err);

	if (rc)
		return rc;
	bind_key(bans->lift, prefix, origin);
	if (like)
		bind_owner(bans->lift, like);
	else
		sqlite3_bind_null(bans->lift, OWNER);
	return store_step(bans->store, bans->lift, err);
}

int ban_store_begin_batch(struct ban_store *bans, struct error *err)
{
	CLEANUP(sqlite3_finalize) sqlite3_stmt *insert = NULL;
	int rc = store_prepare(bans->store, "INSERT INTO unfinished DEFAULT VALUES", &insert, err);

	rc = rc ?: store_step(bans->store, insert, err);
	if (!rc)
		bans->batch = sqlite3_last_insert_rowid(sqlite3_db_handle(insert));
	return rc;
}

int ban_store_finish_batch(struct ban_store *bans, struct error *err)
{
	return store_run(
		bans->store,
		text_format("DELETE FROM unfinished WHERE batch = %" PRId64, bans->batch).s, err);
}

/* Finds the address about @rows rows on. A slice includes every row of its last address. */
static int find_slice_end(struct ban_store *bans, const struct ban_cursor *cursor, int rows,
			  struct ban_cursor *end, struct error *err)
{
	CLEANUP(sqlite3_finalize) sqlite3_stmt *select = NULL;
	int rc = store_prepare(
		bans->store,
		"SELECT address FROM bans WHERE address > ?1 ORDER BY address LIMIT 1 OFFSET ?2",
		&select, err);

	if (rc)
		return rc;
	sqlite3_bind_blob(select, 1, cursor->address, cursor->size, SQLITE_STATIC);
	sqlite3_bind_int(select, 2, rows);
	rc = store_step(bans->store, select, err);
	memset(end->address, UINT8_MAX, sizeof(end->address));
	end->size = sizeof(end->address);
	end->at_end = rc <= 0 || sqlite3_column_bytes(select, 0) >= end->size;
	if (!end->at_end) {
		end->size = sqlite3_column_bytes(select, 0);
		memcpy(end->address, sqlite3_column_blob(select, 0), end->size);
	}
	return MIN(rc, 0);
}

static int prepare_slice(struct ban_store *bans, const char *sql, const struct ban_cursor *cursor,
			 int rows, struct ban_cursor *end, sqlite3_stmt **out, struct error *err)
{
	int rc = find_slice_end(bans, cursor, rows, end, err) ?: prepare(bans, sql, out, err);

	if (rc)
		return rc;
	sqlite3_bind_blob(*out, ADDRESS, cursor->address, cursor->size, SQLITE_STATIC);
	sqlite3_bind_blob(*out, LAST_ADDRESS, end->address, end->size, SQLITE_STATIC);
	return 0;
}

int ban_store_purge(struct ban_store *bans, struct ban_cursor *cursor, int rows, struct error *err)
{
	CLEANUP(sqlite3_finalize) sqlite3_stmt *purge = NULL;
	struct ban_cursor end;
	int rc = prepare_slice(bans,
			       "DELETE FROM bans WHERE " IN_SLICE
			       " AND (expires_unix_ms <= ?8 OR NOT " IS_ADDED
			       " OR (lifted_by <> 0 AND lifted_by NOT IN unfinished))",
			       cursor, rows, &end, &purge, err);

	if (rc)
		return rc;
	sqlite3_bind_int64(purge, EXPIRES, (int64_t)(unix_ns() / NS_PER_MS));
	rc = store_step(bans->store, purge, err);
	if (!rc)
		*cursor = end;
	return rc;
}

static int visit_row(sqlite3_stmt *columns, ban_visitor *visit, void *argument, struct error *err)
{
	struct prefix prefix = read_prefix(columns, 5);
	enum origin origin = sqlite3_column_int(columns, 7) ? ORIGIN_FLEET : ORIGIN_LOCAL;
	struct ban_row row;

	read_row(columns, &row);
	return row.left_ns ? visit(&prefix, origin, &row, argument, err) : 0;
}

int ban_store_walk(struct ban_store *bans, struct ban_cursor *cursor, int rows, ban_visitor *visit,
		   void *argument, struct error *err)
{
	CLEANUP(sqlite3_finalize) sqlite3_stmt *select = NULL;
	struct ban_cursor end;
	/* Beside max(), SQLite takes the other columns from the row that has the maximum. */
	int rc = prepare_slice(bans,
			       "SELECT " ROW_COLUMNS ", address, length, fleet,"
			       " max(ifnull(expires_unix_ms, 1e19)) FROM bans WHERE " IN_SLICE
			       " AND length(address) IN (4, 16) AND " IS_CURRENT
			       " GROUP BY address, length, fleet",
			       cursor, rows, &end, &select, err);

	while (!rc && (rc = store_step(bans->store, select, err)) > 0)
		rc = visit_row(select, visit, argument, err);
	if (!rc)
		*cursor = end;
	return rc;
}
