// SPDX-License-Identifier: MIT
#include "control/bans/upkeep.h"

#include <errno.h>
#include <sys/param.h>

#include "base/log.h"

/* How many rows one step looks at. */
#define RESTORE_ROWS 2000
#define PURGE_ROWS 24000
#define MIN_PURGE_ROWS 100

#define PURGE_AFTER_ROWS 1000

/* A ban that the kernel still has keeps its time, whatever the wall clock has done since. */
static int restore_ban(const struct prefix *prefix, enum origin origin, const struct ban_row *ban,
		       void *argument, struct error *err)
{
	struct ban_upkeep *upkeep = argument;
	struct hg_ban_trust_entry before = ban_tables_get(upkeep->tables, KIND_BAN, prefix);
	const uint64_t expires_ns = ban_trust_deadline_ns(monotonic_ns(), ban->left_ns);

	upkeep->restored++;
	if (before.flags & HG_BAN_SUSPENDED)
		*array_append(upkeep->tables->suspended.items, upkeep->tables->suspended.count) =
			*prefix;
	if (before.origins.expires_ns[origin])
		return 0;
	if (!ban_owner_is_a_rule(ban->owner))
		return ban_tables_put(upkeep->tables, KIND_BAN, prefix, &before, origin, expires_ns,
				      expires_ns, err);

	/* A shorter ban on the prefix may be firm. */
	CLEANUP(ban_store) struct ban_store stored = ban_tables_stored(upkeep->tables);

	return ban_tables_put_stored(upkeep->tables, &stored, prefix, origin, err);
}

static int restore_some(struct ban_upkeep *upkeep, struct ban_store *stored, struct error *err)
{
	if (ban_recovery_is_pending(&upkeep->recovery)) {
		int settled = ban_recovery_step(&upkeep->recovery, upkeep->tables, stored, err);

		/* The interrupted change may have left the rows of an unfinished batch. */
		if (settled > 0)
			ban_upkeep_purge(upkeep);
		return MIN(settled, 0);
	}

	int rc = ban_store_walk(stored, &upkeep->restore_cursor, RESTORE_ROWS, restore_ban, upkeep,
				err);

	upkeep->restoring = !upkeep->restore_cursor.at_end;
	upkeep->backfilling =
		!upkeep->restoring && upkeep->restored < ban_tables_count_bans(upkeep->tables);
	return rc;
}

static enum step restore_step(struct ban_upkeep *upkeep)
{
	struct error err, ignored;
	/* The savepoint makes SQLite lock the file once, and not for each read. */
	int rc = store_run(upkeep->tables->store, "SAVEPOINT restore", &err);

	if (!rc) {
		CLEANUP(ban_store) struct ban_store stored = ban_tables_stored(upkeep->tables);

		rc = restore_some(upkeep, &stored, &err);
		store_run(upkeep->tables->store, "RELEASE restore", &ignored);
	}
	if (rc == -EAGAIN || store_may_open_later(upkeep->tables->store))
		return STEP_WAIT;
	if (!rc)
		return STEP_MORE;
	if (store_is_open(upkeep->tables->store))
		log_warning("the stored bans may not all be in force: %s", err.text);
	ban_recovery_abandon(&upkeep->recovery);
	upkeep->restoring = false;
	return STEP_MORE;
}

struct backfill {
	struct ban_upkeep *upkeep;
	struct ban_store *stored;
	int rc;
	struct error *err;
};

static void backfill_entry(const struct prefix *prefix, const struct hg_ban_trust_entry *entry,
			   void *argument)
{
	struct backfill *backfill = argument;

	for (enum origin origin = 0; !backfill->rc && origin < HG_BAN_TRUST_ORIGINS; origin++) {
		uint64_t left_ns =
			ban_trust_left_ns(monotonic_ns(), entry->origins.expires_ns[origin]);

		if (!left_ns)
			continue;
		backfill->rc = ban_store_read(backfill->stored, prefix, origin, backfill->err);
		if (backfill->rc || backfill->stored->row_count)
			continue;
		ban_store_align(backfill->stored, left_ns);
		backfill->stored->rows->guarded = entry->flags & HG_BAN_SUSPENDED;
		if (origin == ORIGIN_FLEET)
			snprintf(backfill->stored->rows->reason, BAN_REASON_SIZE,
				 ENTRY_RECOVERED_TEXT);
		backfill->rc = ban_store_add(backfill->stored, prefix, origin,
					     backfill->stored->rows, false, backfill->err);
		backfill->upkeep->backfilled++;
	}
}

static int backfill_some(struct ban_upkeep *upkeep, struct ban_store *stored, struct error *err)
{
	struct backfill backfill = { upkeep, stored, 0, err };
	int rc = sweeper_visit(upkeep->tables->sweeper, upkeep->backfill_map,
			       &upkeep->backfill_cursor, backfill_entry, &backfill, err);

	if (!upkeep->backfill_cursor)
		upkeep->backfill_map =
			upkeep->backfill_map == TABLE_BANNED ? TABLE_BANNED_TRIE : BAN_TRUST_MAPS;
	return rc ?: backfill.rc;
}

void ban_upkeep_report(struct ban_upkeep *upkeep, int rc, const struct error *err)
{
	if (upkeep->backfilling) {
		upkeep->backfilling = !rc && upkeep->backfill_map != BAN_TRUST_MAPS;
		if (rc)
			log_warning("some bans will not outlast a reboot: %s", err->text);
		else if (!upkeep->backfilling && upkeep->backfilled)
			log_info("stored %zu ban%s again that only the kernel had",
				 upkeep->backfilled, upkeep->backfilled == 1 ? "" : "s");
	} else if (rc) {
		/*
		 * Retry with fewer rows: on a disk that is nearly full, a smaller journal may fit.
		 */
		upkeep->purge_rows /= 4;
		upkeep->purging = upkeep->purge_rows >= MIN_PURGE_ROWS;
	} else {
		upkeep->purging = !upkeep->purge_cursor.at_end;
	}
}

static int write_some(struct ban_upkeep *upkeep, struct error *err)
{
	CLEANUP(ban_store) struct ban_store stored = ban_tables_stored(upkeep->tables);

	if (upkeep->backfilling)
		return backfill_some(upkeep, &stored, err);
	return ban_store_purge(&stored, &upkeep->purge_cursor, upkeep->purge_rows, err);
}

enum step ban_upkeep_step(struct ban_upkeep *upkeep)
{
	struct error err;

	if (upkeep->restoring)
		return restore_step(upkeep);
	if (!upkeep->backfilling && !upkeep->purging)
		return STEP_DONE;
	/* A ban that may yet be taken back must not be copied into the store. */
	if (upkeep->backfilling && upkeep->tables->provisional)
		return STEP_WAIT;

	int rc = store_begin(upkeep->tables->store, &err);

	if (rc == -EAGAIN)
		return STEP_WAIT;
	rc = rc ?: write_some(upkeep, &err);
	if (!rc)
		return STEP_COMMIT;
	ban_upkeep_report(upkeep, store_end(upkeep->tables->store, rc, &err), &err);
	return STEP_MORE;
}

void ban_upkeep_purge(struct ban_upkeep *upkeep)
{
	upkeep->purging = true;
	upkeep->purge_cursor = (struct ban_cursor){ 0 };
	upkeep->purge_rows = PURGE_ROWS;
	upkeep->wake(upkeep->wake_argument);
}

int ban_upkeep_count_rows(struct ban_upkeep *upkeep, struct ban_store *stored, size_t rows,
			  struct error *err)
{
	/* A purge scans the whole table, so a larger table waits for more rows. */
	bool due =
		upkeep->rows_since_purge > PURGE_AFTER_ROWS + ban_tables_count_bans(upkeep->tables);

	upkeep->rows_since_purge = rows + (due ? 0 : upkeep->rows_since_purge);
	if (!due)
		return 0;
	ban_upkeep_purge(upkeep);

	int rc = ban_store_purge(stored, &upkeep->purge_cursor, upkeep->purge_rows, err);

	upkeep->purging = !upkeep->purge_cursor.at_end;
	return rc;
}

static void on_store_open(void *argument)
{
	struct ban_upkeep *upkeep = argument;

	upkeep->wake(upkeep->wake_argument);
}

void ban_upkeep_start(struct ban_upkeep *upkeep)
{
	enum step step = STEP_MORE;
	struct error err;

	upkeep->restoring = true;
	upkeep->backfill_map = TABLE_BANNED;
	upkeep->rows_since_purge = UINT32_MAX; /* unknown, so the first change purges */
	ban_recovery_open(&upkeep->recovery, upkeep->tables);
	while (step != STEP_WAIT && (upkeep->restoring || upkeep->backfilling)) {
		step = ban_upkeep_step(upkeep);
		if (step == STEP_COMMIT)
			ban_upkeep_report(upkeep, store_end(upkeep->tables->store, 0, &err), &err);
	}
	store_on_open(upkeep->tables->store, on_store_open, upkeep);
	upkeep->wake(upkeep->wake_argument);
}

void ban_upkeep_stop(struct ban_upkeep *upkeep)
{
	ban_recovery_close(&upkeep->recovery);
}
