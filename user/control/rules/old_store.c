// SPDX-License-Identifier: MIT
#include "control/rules/old_store.h"

#include <string.h>

#include "base/log.h"
#include "control/rules/resolve.h"
#include "control/rules/saved_rules.h"

#define read_text(buffer, row, column) \
	snprintf(buffer, sizeof(buffer), "%s", column_string(row, column))

static const char select_amendments[] =
	"SELECT rule, fleet, expires_unix_ms, key, value, sources, file_value, '', '', 0 FROM settings"
	" UNION ALL SELECT name, fleet, expires_unix_ms, '', '', '', '', rule, after_rule,"
	" added_unix_us FROM added_rules";

static bool read_row(sqlite3_stmt *row, struct amendment *out)
{
	struct setting *setting = &out->setting;
	struct error ignored;

	*out = (struct amendment){
		.fleet = sqlite3_column_int(row, 1),
		.version = OLD_STORE_VERSION,
		.expires_unix_ns = sqlite3_column_int64(row, 2) * NS_PER_MS ?: FOREVER_NS,
		.baseline = BASELINE_OWN,
		.text = (char *)column_string(row, 7),
		.order = sqlite3_column_int64(row, 9),
	};
	read_text(setting->rule, row, 0);
	read_text(setting->key, row, 3);
	read_text(setting->value.s, row, 4);
	read_text(out->replaced_value.s, row, 6);
	read_text(out->after, row, 8);
	setting->has_from = *column_string(row, 5);
	return !setting->has_from || !prefix_parse(column_string(row, 5), &setting->from, &ignored);
}

/* The store did not say which rules were forced. Those are the ones that the guard would refuse. */
static void mark_forced(const struct config *file, struct amendments *all)
{
	CLEANUP(neighbourhood) struct neighbourhood near = { 0 };
	CLEANUP(resolution) struct resolution resolution = { 0 };
	struct error ignored;

	if (!all->count ||
	    neighbourhood_read(file->interfaces, file->interface_count, &near, &ignored) ||
	    resolve(file, all, &near, unix_ns(), &resolution, &ignored))
		return;
	for (size_t i = 0; i < all->count; i++) {
		struct amendment *rule =
			amendments_find_rule(all, all->items[i].setting.rule, false, false);

		if (rule && resolution.outcomes[i].fate == FATE_GUARDED)
			rule->forced = true;
	}
}

int old_store_read_amendments(struct store *store, const struct config *file,
			      struct amendments *out, struct error *err)
{
	CLEANUP(sqlite3_finalize) sqlite3_stmt *row = NULL;
	struct amendment amendment;
	int rc = store_prepare(store, select_amendments, &row, err);

	while (rc >= 0 && (rc = store_step(store, row, err)) > 0)
		if (read_row(row, &amendment) && (file->fleet || !amendment.fleet))
			amendments_put(out, &amendment);
	mark_forced(file, out);
	return rc;
}

/* From 0.2.0, the text of the unconfirmed rules follows a line with the digest of their bytes. */
static struct fingerprint read_fingerprint(const char *tried)
{
	struct text digest = { "" };
	int text_start = 0;

	sscanf(tried, "# digest sha256-%16s%*s %n", digest.s, &text_start);
	return (struct fingerprint){ strtoull(digest.s, NULL, 16),
				     fingerprint_digest(tried + text_start) };
}

void old_store_read_commit_confirm(struct store *store, const char *state_dir,
				   struct commit_confirm *out)
{
	CLEANUP(sqlite3_finalize) sqlite3_stmt *row = NULL;
	CLEANUP(files_release) struct config_files *files = NULL;
	struct error err;

	if (store_prepare(store, "SELECT revert_unix_ms, tried, earlier FROM trial", &row, &err) ||
	    store_step(store, row, &err) <= 0) {
		if (saved_rules_exist(state_dir, SAVED_EARLIER) &&
		    !saved_rules_read(state_dir, SAVED_LATEST, &files, &err))
			*out = (struct commit_confirm){ .phase = COMMIT_CONFIRM_REVERTED,
							.unconfirmed =
								fingerprint_of(files, NULL) };
		return;
	}

	const void *snapshot = sqlite3_column_blob(row, 2);
	const uint64_t revert_ns = sqlite3_column_int64(row, 0) * NS_PER_MS;

	if (snapshot && (files_restore(snapshot, sqlite3_column_bytes(row, 2), &files, &err) ||
			 saved_rules_write(state_dir, SAVED_EARLIER, files, &err)))
		log_warning("cannot resume the unconfirmed reload: %s", err.text);
	*out = (struct commit_confirm){
		.phase = revert_ns > unix_ns() ? COMMIT_CONFIRM_PENDING : COMMIT_CONFIRM_REVERTED,
		.unconfirmed = read_fingerprint(column_string(row, 1)),
		.clock = CLOCK_REALTIME,
		.revert_ns = revert_ns,
	};
}

void old_store_clear(struct store *store)
{
	struct error ignored;
	int rc = store_begin(store, &ignored);

	rc = rc	   ?:
		     store_run(store,
			       "DELETE FROM settings; DELETE FROM added_rules; DELETE FROM trial",
			       &ignored);
	store_end(store, rc, &ignored);
}
