// SPDX-License-Identifier: MIT
#include "control/rules/amendments_file.h"

#include <errno.h>
#include <string.h>

#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "control/rules/saved_rules.h"

#define NAME "amendments.json"
#define COPY "amendments.copy"
#define FORMAT 1

static json_t *encode(const struct amendment *amendment)
{
	const struct setting *setting = &amendment->setting;
	json_t *object = json_pack(
		"{s:o, s:b, s:b, s:I, s:I}", "rule", json_text(setting->rule), "fleet",
		amendment->fleet, "beneath", amendment->beneath, "version",
		(json_int_t)amendment->version, "expires_unix_ns",
		amendment_is_lasting(amendment) ? -1 : (json_int_t)amendment->expires_unix_ns);

	if (amendment_is_rule(amendment))
		json_object_update_new(object, json_pack("{s:s, s:o, s:I, s:b}", "text",
							 amendment->text ?: "", "after",
							 json_text(amendment->after), "order",
							 (json_int_t)amendment->order, "forced",
							 amendment->forced));
	else
		json_object_update_new(
			object,
			json_pack("{s:o, s:o, s:s, s:o, s:i}", "key", json_text(setting->key),
				  "value", json_text(setting->value.s), "from",
				  setting->has_from ? prefix_text(&setting->from).s : "",
				  "replaced", json_text(amendment->replaced_value.s), "baseline",
				  amendment->baseline));
	if (amendment->has_ended)
		json_object_update_new(object,
				       json_pack("{s:s, s:o}", "ended",
						 fate_names[amendment->outcome.fate], "cause",
						 json_text(amendment->outcome.cause ?: "")));
	return object;
}

#define read_text(buffer, object, key) \
	snprintf(buffer, sizeof(buffer), "%s", member_text(object, key))

/* The strings of @out point into @object. */
static bool decode(const json_t *object, struct amendment *out)
{
	struct setting *setting = &out->setting;
	const char *cause = member_text(object, "cause");
	struct error ignored;

	*out = (struct amendment){
		.fleet = member_is_true(object, "fleet"),
		.beneath = member_is_true(object, "beneath"),
		.version = member_integer(object, "version"),
		.expires_unix_ns = member_integer(object, "expires_unix_ns"),
		.baseline = member_integer(object, "baseline"),
		.text = (char *)member_text(object, "text"),
		.order = member_integer(object, "order"),
		.forced = member_is_true(object, "forced"),
		.outcome.cause = *cause ? (char *)cause : NULL,
	};
	read_text(setting->rule, object, "rule");
	read_text(setting->key, object, "key");
	read_text(setting->value.s, object, "value");
	read_text(out->replaced_value.s, object, "replaced");
	read_text(out->after, object, "after");
	for (enum fate fate = 0; fate < FATES; fate++)
		if (!strcmp(fate_names[fate], member_text(object, "ended")))
			out->outcome.fate = fate;
	out->has_ended = out->outcome.fate;
	setting->has_from = *member_text(object, "from");
	return *setting->rule && (!setting->has_from || !prefix_parse(member_text(object, "from"),
								      &setting->from, &ignored));
}

/* Returns the contents of the file @name, or NULL if any part is damaged. */
static json_t *read_whole(const char *state_dir, const char *name, struct error *why)
{
	CLEANUP(free) char *path = xasprintf("%s/%s", state_dir, name);
	json_error_t error;
	CLEANUP(json_decref) json_t *root = json_load_file(path, 0, &error);
	const json_t *items = json_object_get(root, "amendments"), *item;
	bool is_whole = json_is_array(items);
	struct amendment amendment;
	size_t i;

	json_array_foreach(items, i, item)
		is_whole &= decode(item, &amendment);
	if (is_whole || member_integer(root, "format") > FORMAT)
		return take_pointer(root);
	error_set(why, "%s", root ? "its list is not whole" : error.text);
	return NULL;
}

/* The copy takes its place at once, in case this start fails before it has written anything. */
static void set_aside(struct amendments_file *file, const char *path, const char *why,
		      bool has_copy)
{
	CLEANUP(free) char *kept = set_aside_damaged(path);
	CLEANUP(free) char *copy = xasprintf("%s/" COPY, file->state_dir);

	if (kept && has_copy)
		rename(copy, path);
	error_set(&file->problem, "%s could not be read (%s), and is kept as %s; %s", path, why,
		  kept ?: path,
		  has_copy ? "its copy is in force, so check the disk and restart" :
			     "this host's own settings and added rules must be given again");
}

struct amendments amendments_file_load(struct amendments_file *file)
{
	CLEANUP(free) char *path = xasprintf("%s/" NAME, file->state_dir);
	struct amendments all = { 0 };
	struct error why;

	/* Whoever has removed the file means its contents to go, so the copy does not count. */
	if (access(path, F_OK))
		return all;

	CLEANUP(json_decref) json_t *copy = read_whole(file->state_dir, COPY, &why);
	CLEANUP(json_decref) json_t *original = read_whole(file->state_dir, NAME, &why);
	const json_t *root = original ?: copy, *item;
	const bool same_fleet = !strcmp(member_text(root, "namespace"), file->namespace);
	struct amendment amendment;
	size_t i;

	if (!original)
		set_aside(file, path, why.text, copy);
	file->is_newer = member_integer(root, "format") > FORMAT;
	if (file->is_newer)
		error_set(
			&file->problem,
			"%s is from a newer headgate, so its settings and added rules do not apply, and no new ones can be kept; upgrade, or move it away and restart",
			path);
	if (*file->problem.text)
		log_warning("%s", file->problem.text);
	if (file->is_newer)
		return all;
	file->has_old_store = member_is_true(root, "has_old_store");
	json_array_foreach(json_object_get(root, "amendments"), i, item)
		if (decode(item, &amendment) && (same_fleet || !amendment.fleet))
			amendments_put(&all, &amendment);
	if (json_equal(original, copy))
		file->written = json_dumps(root, JSON_INDENT(1));
	return all;
}

static void write_text(const void *text, FILE *out)
{
	fprintf(out, "%s\n", (const char *)text);
}

int amendments_file_save(struct amendments_file *file, const struct amendments *all,
			 struct error *err)
{
	json_t *items = json_array();

	for_each_item(amendment, all)
		json_array_append_new(items, encode(amendment));

	CLEANUP(json_decref)
	json_t *root = json_pack("{s:i, s:o, s:b, s:o}", "format", FORMAT, "namespace",
				 json_text(file->namespace), "has_old_store", file->has_old_store,
				 "amendments", items);
	CLEANUP(free) char *text = json_dumps(root, JSON_INDENT(1));

	if (!text)
		memory_exhausted();
	if (file->is_newer)
		return fail(err, EIO, "%s", file->problem.text);
	if (file->written && !strcmp(text, file->written))
		return 0;
	free(take_pointer(file->written));

	const int rc = saved_file_write(file->state_dir, NAME, write_text, text, err);

	if (rc)
		return rc;
	/* The change is stored by now. An outdated copy could bring back what it has lifted. */
	if (saved_file_write(file->state_dir, COPY, write_text, text, &(struct error){ "" }))
		saved_file_remove(file->state_dir, COPY);
	else
		file->written = take_pointer(text);
	return 0;
}
