// SPDX-License-Identifier: MIT
#include "control/rules/first_rules.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "config/prefix/wide_entries.h"
#include "control/rules/rules_file.h"
#include "control/rules/saved_rules.h"

static struct config_files *read_saved(const char *state_dir, enum saved_rules which)
{
	struct config_files *saved = NULL;
	struct error err;
	int rc = saved_rules_read(state_dir, which, &saved, &err);

	if (rc && rc != -ENOENT)
		log_warning("%s", err.text);
	return saved;
}

/* Saved rules can stand in only for the file that they were read from. */
static bool stands_in_for(const struct config_files *saved, const char *path)
{
	const char *saved_path = saved ? files_rules(saved)->path : NULL;

	return saved_path && !strcmp(*saved_path ? saved_path : CONFIG_DEFAULT_PATH, path);
}

/* The file on disk without its lists, whose size may be what killed the last daemon. */
struct glance {
	struct config *keys; /* NULL if it does not parse */
	struct fingerprint fingerprint;
	struct error failure;
};

static void cleanup_glance(struct glance *glance)
{
	config_free(glance->keys);
}

static struct glance glance_at(const struct rules_source *source)
{
	CLEANUP(files_release) struct config_files *files = NULL;
	struct glance glance = { 0 };

	if (files_open(source->path ?: CONFIG_DEFAULT_PATH, NULL, &files, &glance.failure))
		return glance;
	files_skip_lists(files);
	if (config_read(files_hold(files), &glance.keys, &glance.failure))
		return glance;
	*glance.failure.text = '\0';
	rules_file_take_interfaces(source, glance.keys);
	glance.fingerprint = fingerprint_of(files, glance.keys);
	return glance;
}

/* The keys that need a restart are never reverted, so they come from @keys, unless it is NULL. */
static int restore(const struct rules_source *source, struct config_files *saved,
		   const struct config *keys, struct config **out, struct error *err)
{
	int rc = config_read(files_hold(saved), out, err);

	if (rc)
		return rc;
	if (keys)
		config_take_restart_keys(*out, keys);
	rules_file_take_interfaces(source, *out);
	return 0;
}

/* Warns of lists whose copy stands in, and of wide deny entries that @saved did not have. */
static void warn_of_lists(const struct config *file, struct config_files *saved)
{
	CLEANUP(config_free) struct config *before = NULL;
	CLEANUP(json_decref) json_t *warnings = json_array();
	const struct file *list;
	struct error ignored;

	for (size_t i = 1; (list = files_at(file->files, i)); i++)
		if (list->fault)
			log_warning("using the last good copy of %s: %s", list->path, list->fault);
	if (saved && files_equal(saved, file->files))
		return;
	if (saved && wide_entries_exist(file->deny))
		config_read(files_hold(saved), &before, &ignored);
	wide_entries_warn(file->deny, before ? before->deny : NULL, warnings);
	for (size_t i = 0; i < json_array_size(warnings); i++)
		log_warning("%s", json_string_value(json_array_get(warnings, i)));
}

/* Loads the file on disk. If a revert is pending, that now covers the file as it is. */
static int take_file(const struct rules_source *source, struct config_files *copies,
		     struct config_files *earlier, struct first_rules *out, struct error *err)
{
	int rc = rules_file_load_for_host(source, copies, &out->file, err);

	if (rc)
		return rc;
	warn_of_lists(out->file, copies);
	out->is_saved = copies && files_equal(copies, out->file->files);
	if (out->commit_confirm.phase == COMMIT_CONFIRM_PENDING && earlier &&
	    restore(source, earlier, out->file, &out->earlier, err))
		log_warning("cannot resume the unconfirmed reload: %s", err->text);
	if (out->earlier)
		out->commit_confirm.unconfirmed = fingerprint_of(out->file->files, out->file);
	else
		out->commit_confirm = (struct commit_confirm){ 0 };
	return 0;
}

int first_rules_load(const struct rules_source *source, const char *state_dir,
		     struct commit_confirm recorded, struct first_rules *out, struct error *err)
{
	CLEANUP(files_release) struct config_files *latest = read_saved(state_dir, SAVED_LATEST);
	CLEANUP(files_release)
	struct config_files *earlier = recorded.phase ? read_saved(state_dir, SAVED_EARLIER) : NULL;
	struct config_files *last_good = earlier ?: latest;
	const bool can_fall_back = stands_in_for(last_good, source->path ?: CONFIG_DEFAULT_PATH);
	const bool is_due = recorded.phase == COMMIT_CONFIRM_REVERTED;
	CLEANUP(glance) struct glance disk = { 0 };

	*out = (struct first_rules){ .commit_confirm = recorded };
	if (is_due && can_fall_back)
		disk = glance_at(source);
	out->failure = disk.failure;

	/* An operator who has edited the file since the revert means the new one. */
	if (!is_due || !can_fall_back ||
	    (disk.keys && !fingerprint_matches(disk.fingerprint, recorded.unconfirmed))) {
		const int rc = take_file(source, is_due ? last_good : latest, earlier, out, err);

		out->is_saved &= !is_due;
		if (!rc || !can_fall_back)
			return rc;
		out->failure = *err;
		if (!is_due)
			disk = glance_at(source);
	}
	if (recorded.phase)
		out->commit_confirm.phase = COMMIT_CONFIRM_REVERTED;
	out->is_saved = earlier || !recorded.phase;
	return restore(source, last_good, disk.keys, &out->file, err);
}

void cleanup_first_rules(struct first_rules *first)
{
	config_free(take_pointer(first->file));
	config_free(take_pointer(first->earlier));
}
