// SPDX-License-Identifier: MIT
#include "reload/first_rules.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "reload/rules_file.h"
#include "reload/saved_rules.h"
#include "prefix/wide_entries.h"

static struct config_files *read_saved(const char *state_dir)
{
	struct config_files *saved = NULL;
	struct error err;
	int rc = saved_rules_read(state_dir, SAVED_IN_FORCE, &saved, &err);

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

/*
 * Starts from @saved instead of @file, and frees both. The keys that need a restart are never
 * reverted, so they come from @file if it parses. Its lists are not read, since their size may be
 * what killed the last daemon.
 */
static int take_saved(const struct rules_source *source, struct config_files *saved,
		      struct config_files *file, struct first_rules *out, struct error *err)
{
	CLEANUP(config_free) struct config *keys = NULL;

	if (file) {
		files_skip_lists(file);
		config_read(file, &keys, &out->failure);
	}

	int rc = config_read(saved, &out->config, err);

	if (rc)
		return rc;
	if (keys)
		config_take_restart_keys(out->config, keys);
	rules_file_take_interfaces(source, out->config);
	out->file_set_aside = true;
	out->is_saved = true;
	return 0;
}

/* Warns of wide deny entries that @saved did not have. It frees @saved. */
static void warn_of_list_changes(struct config *config, struct config_files *saved)
{
	CLEANUP(config_free) struct config *before = NULL;
	CLEANUP(json_decref) json_t *warnings = json_array();
	struct error ignored;

	if (saved && wide_entries_exist(config->deny))
		config_read(saved, &before, &ignored);
	else
		files_release(saved);
	wide_entries_warn(config->deny, before ? before->deny : NULL, warnings);
	for (size_t i = 0; i < json_array_size(warnings); i++)
		log_warning("%s", json_string_value(json_array_get(warnings, i)));
}

int first_rules_load(const struct rules_source *source, const char *state_dir,
		     struct first_rules *out, struct error *err)
{
	const char *path = source->path ?: CONFIG_DEFAULT_PATH;
	CLEANUP(files_release) struct config_files *saved = read_saved(state_dir);
	CLEANUP(files_release) struct config_files *file = NULL;
	const bool was_unconfirmed =
		stands_in_for(saved, path) &&
		(is_unconfirmed(state_dir, NULL) || saved_rules_exist(state_dir, SAVED_EARLIER));

	*out = (struct first_rules){ 0 };
	/*
	 * Open the file here, because rules_file_load_for_host() would take a missing default file
	 * to mean the built-in rules.
	 */
	if (was_unconfirmed && !files_open(path, NULL, &file, &out->failure))
		config_find_included(file);
	if (was_unconfirmed && (!file || is_unconfirmed(state_dir, file)))
		return take_saved(source, take_pointer(saved), take_pointer(file), out, err);

	int rc = rules_file_load_for_host(source, saved, &out->config, err);

	if (rc && was_unconfirmed) {
		out->failure = *err;
		return take_saved(source, take_pointer(saved), take_pointer(file), out, err);
	}
	if (rc)
		return rc;

	const struct file *list;

	for (size_t i = 1; (list = files_at(out->config->files, i)); i++)
		if (list->fault)
			log_warning("using the last good copy of %s: %s", list->path, list->fault);
	out->is_saved = saved && files_equal(saved, out->config->files);
	if (!out->is_saved)
		warn_of_list_changes(out->config, take_pointer(saved));
	return 0;
}
