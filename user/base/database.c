// SPDX-License-Identifier: MIT
#include "base/database.h"

int database_open(const char *path, int lock_wait_ms, sqlite3 **db, int *version)
{
	CLEANUP(sqlite3_finalize) sqlite3_stmt *query = NULL;
	int rc = sqlite3_open(path, db);

	rc = rc ?: sqlite3_busy_timeout(*db, lock_wait_ms);
	rc = rc ?: sqlite3_prepare_v2(*db, "PRAGMA user_version", -1, &query, NULL);
	if (rc || sqlite3_step(query) != SQLITE_ROW)
		return rc ?: sqlite3_reset(query);
	*version = sqlite3_column_int(query, 0);
	return SQLITE_OK;
}
