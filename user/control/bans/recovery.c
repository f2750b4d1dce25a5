// SPDX-License-Identifier: MIT
#include "control/bans/recovery.h"

#include "base/log.h"
#include "control/bans/step.h"

struct pin_path recovery_log_pin(const struct ban_tables *tables, enum ban_trust_kind kind,
				 enum edit_length length)
{
	return pin_of_map(tables->dataplane->pin_dir,
			  text_format("undo_%s_%s", length == EDIT_LONG ? "long" : "short",
				      ban_trust_kind_names[kind])
				  .s);
}

void recovery_take_back(struct ban_tables *tables, struct ban_store *stored,
			enum ban_trust_kind kind, enum origin origin,
			const struct undo_entry *entry)
{
	struct prefix prefix = undo_entry_prefix(entry);
	struct error err;
	int rc = 0;

	if (entry->state == UNDO_WRITTEN) {
		struct hg_ban_trust_entry current = ban_tables_get(tables, kind, &prefix);

		rc = ban_tables_put(tables, kind, &prefix, &current, origin, entry->expires_ns,
				    entry->firm_until_s * NS_PER_S, &err);
	} else if (entry->state == UNDO_SUPERSEDED && kind == KIND_BAN) {
		/* The logged value is older than the later change, which the store has. */
		rc = ban_tables_put_stored(tables, stored, &prefix, origin, &err);
	}
	if (rc)
		log_error("cannot take back %s: %s", prefix_text(&prefix).s, err.text);
}

void recovery_take_back_trust(struct ban_tables *tables)
{
	if (!tables->dataplane->adopted[MAP_BAN_TRUST_TABLES])
		return;
	for (enum edit_length length = 0; length < EDIT_LENGTHS; length++) {
		struct undo_log log;

		if (!undo_log_open(&log, recovery_log_pin(tables, KIND_TRUST, length).s))
			continue;
		for (size_t i = 0; i < log.record->count; i++)
			recovery_take_back(tables, NULL, KIND_TRUST, ORIGIN_LOCAL,
					   &log.record->entries[i]);
		log_info("took back a change of trust that was interrupted");
		undo_log_remove(&log);
	}
}

void ban_recovery_open(struct ban_recovery *recovery, const struct ban_tables *tables)
{
	if (!tables->dataplane->adopted[MAP_BAN_TRUST_TABLES])
		return;
	for (enum edit_length length = 0; length < EDIT_LENGTHS; length++)
		undo_log_open(&recovery->logs[length],
			      recovery_log_pin(tables, KIND_BAN, length).s);
}

bool ban_recovery_is_pending(const struct ban_recovery *recovery)
{
	return recovery->logs[EDIT_SHORT].record || recovery->logs[EDIT_LONG].record;
}

/*
 * The first pass over the log copies each prefix's ban from the store to the kernel. If the change
 * was an `unban` and no ban remains, it was committed, so the second pass lifts the automatic bans.
 */
int ban_recovery_step(struct ban_recovery *recovery, struct ban_tables *tables,
		      struct ban_store *stored, struct error *err)
{
	struct undo_log *log =
		&recovery->logs[recovery->logs[EDIT_SHORT].record ? EDIT_SHORT : EDIT_LONG];
	const size_t count = log->record->count;
	const uint64_t until_ns = monotonic_ns() + STEP_NS;

	for (; recovery->position < 2 * count; recovery->position++) {
		const struct undo_entry *entry = &log->record->entries[recovery->position % count];
		struct prefix prefix = undo_entry_prefix(entry);

		if (monotonic_ns() > until_ns)
			return 0;
		if (entry->state != UNDO_WRITTEN && entry->state != UNDO_SUPERSEDED)
			continue;
		if (recovery->position < count) {
			int rc = ban_tables_put_stored(tables, stored, &prefix, ORIGIN_LOCAL, err);

			if (rc)
				return rc;
			recovery->ban_remains |= entry->state == UNDO_WRITTEN &&
						 stored->row_count && stored->rows[0].left_ns;
		} else if (log->record->lifts_automatic && !recovery->ban_remains) {
			ban_tables_lift_automatic(tables, &prefix);
		}
	}
	log_info("a change of bans was interrupted; all of it or none is now in force");
	undo_log_remove(log);
	recovery->position = 0;
	recovery->ban_remains = false;
	return 1;
}

void ban_recovery_abandon(struct ban_recovery *recovery)
{
	for (enum edit_length length = 0; length < EDIT_LENGTHS; length++)
		undo_log_remove(&recovery->logs[length]);
}

void ban_recovery_close(struct ban_recovery *recovery)
{
	for (enum edit_length length = 0; length < EDIT_LENGTHS; length++)
		undo_log_close(&recovery->logs[length]);
}
