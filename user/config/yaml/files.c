// SPDX-License-Identifier: MIT
/* Keeps the bytes of a config's files, and saves and restores snapshots of them. */
#include "config/yaml/files.h"

#include <endian.h>
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>

#include "config/yaml/pattern.h"

#define SNAPSHOT_FORMAT "headgate rules snapshot 1"
#define INCLUDED_MARK "include:" /* starts the path of an included file in a snapshot */

struct config_files {
	atomic_uint references;
	struct config_files *base; /* for a derived config, the owner of the files */
	const struct config_files *copies;
	bool restored, skips_lists;
	bool has_all_rules; /* No more files are to be included. */
	char *base_dir;
	struct file read[1 + FILES_MAX_LISTS]; /* the rules, then the lists */
	size_t read_count;
	size_t list_bytes;
	struct file *included;
	size_t included_count;
	struct list **lists;
	size_t list_count;
	void **kept;
	size_t kept_count;
};

static struct config_files *files_new(void)
{
	struct config_files *files = xcalloc(1, sizeof(*files));

	files->references = 1;
	return files;
}

struct config_files *files_hold(struct config_files *files)
{
	files->references++;
	return files;
}

struct config_files *files_derive(struct config_files *base)
{
	struct config_files *files = files_new();

	files->base = files_hold(base);
	return files;
}

void files_release(struct config_files *files)
{
	while (files && !--files->references) {
		struct config_files *base = files->base;

		for (size_t i = 0; i < files->list_count; i++)
			list_free(files->lists[i]);
		for (size_t i = 0; i < files->kept_count; i++)
			free(files->kept[i]);
		free(files->included);
		free(files->lists);
		free(files->kept);
		free(files);
		files = base;
	}
}

void *files_keep(struct config_files *files, void *memory)
{
	*array_append(files->kept, files->kept_count) = memory;
	return memory;
}

struct list *files_new_list(struct config_files *files)
{
	struct list *list = xcalloc(1, sizeof(*list));

	*array_append(files->lists, files->list_count) = list;
	return list;
}

const struct file *files_rules(const struct config_files *files)
{
	return &files->read[0];
}

const struct file *files_at(const struct config_files *files, size_t index)
{
	while (files->base)
		files = files->base;
	return index < files->read_count ? &files->read[index] : NULL;
}

const struct file *files_included(const struct config_files *files, size_t index)
{
	while (files->base)
		files = files->base;
	return index < files->included_count ? &files->included[index] : NULL;
}

bool files_equal_rules(const struct config_files *a, const struct config_files *b)
{
	for (size_t i = 0;; i++) {
		const struct file *left = files_included(a, i), *right = files_included(b, i);

		if (!left || !right)
			return !left && !right && file_same_bytes(files_at(a, 0), files_at(b, 0));
		if (strcmp(left->path, right->path) != 0 || !file_same_bytes(left, right))
			return false;
	}
}

bool files_equal(const struct config_files *a, const struct config_files *b)
{
	if (!files_equal_rules(a, b))
		return false;
	for (size_t i = 0;; i++) {
		const struct file *left = files_at(a, i), *right = files_at(b, i);

		if (!left || !right)
			return !left && !right;
		if (strcmp(left->path, right->path) != 0 || !file_same_bytes(left, right))
			return false;
	}
}

/* Symbolic links are not resolved, so that a reload follows one that now points elsewhere. */
static char *join_path(const char *folder, const char *name)
{
	if (name[0] == '/')
		return xstrdup(name);
	while (name[0] == '.' && (name[1] == '/' || !name[1]))
		name += 1 + strspn(name + 1, "/");
	return xasprintf("%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name);
}

const char *files_path(struct config_files *files, const char *name)
{
	return files_keep(files, join_path(files->base_dir, name));
}

static char *absolute_base_dir(const char *path, const char *base_dir)
{
	CLEANUP(free) char *working_dir = getcwd(NULL, 0);
	CLEANUP(free) char *folder = xstrdup(path);
	char *slash = strrchr(folder, '/');

	/* Standard input has no folder of its own. */
	if (!slash || !strcmp(path, "/dev/stdin") || !strncmp(path, "/dev/fd/", strlen("/dev/fd/")))
		folder[0] = '\0';
	else
		slash[1] = '\0';
	return join_path(working_dir ?: ".", base_dir ?: folder);
}

static const struct file *add_file(struct config_files *files, const char *path, struct file file)
{
	file.path = files_keep(files, xstrdup(path));
	files_keep(files, file.data);
	files->read[files->read_count] = file;
	return &files->read[files->read_count++];
}

static void add_included(struct config_files *files, const char *path, struct file file)
{
	file.path = files_keep(files, xstrdup(path));
	files_keep(files, file.data);
	*array_append(files->included, files->included_count) = file;
}

int files_open(const char *path, const char *base_dir, struct config_files **out, struct error *err)
{
	struct file file = { 0 };
	int rc = file_read_rules(path, &file, err);

	if (rc)
		return rc;
	*out = files_new();
	(*out)->base_dir = files_keep(*out, absolute_base_dir(path, base_dir));
	add_file(*out, path, file);
	return 0;
}

static bool is_same_inode(const struct file *file, const struct stat *status)
{
	return file->status.st_dev == status->st_dev && file->status.st_ino == status->st_ino;
}

/* A file that is named again, or is the rules file itself, is passed over. */
static int include_file(struct config_files *files, const char *path, bool by_wildcard,
			struct error *err)
{
	size_t room_bytes = FILES_MAX_RULES_BYTES - files->read[0].size;
	struct file file = { 0 };
	struct stat status;

	if (stat(path, &status))
		return fail(err, errno,
			    "cannot include %s: %m; put the file there, or remove its name", path);
	if (is_same_inode(&files->read[0], &status) || (by_wildcard && S_ISDIR(status.st_mode)))
		return 0;
	for (size_t i = 0; i < files->included_count; i++) {
		if (is_same_inode(&files->included[i], &status))
			return 0;
		room_bytes -= files->included[i].size;
	}
	if (!S_ISREG(status.st_mode))
		return fail(
			err, EINVAL,
			"cannot include %s, which is a folder, a pipe or a device; name files, as in rules.d/*.yaml",
			path);
	if (files->included_count == FILES_MAX_INCLUDED)
		return fail(err, E2BIG, "%s is past the limit of %d included files; join some",
			    path, FILES_MAX_INCLUDED);

	int rc = file_read_included(path, room_bytes, &file, err);

	if (rc)
		return rc;
	add_included(files, path, file);
	return 0;
}

int files_include(struct config_files *files, const char *pattern, struct error *err)
{
	if (files->has_all_rules)
		return 0;
	if (!pattern_has_wildcard(pattern))
		return include_file(files, files_path(files, pattern), false, err);

	glob_t found = { 0 };
	int rc = pattern_expand(files->base_dir, pattern, &found, err);

	for (size_t i = 0; !rc && i < found.gl_pathc; i++)
		if (!path_is_leftover(found.gl_pathv[i]))
			rc = include_file(files, found.gl_pathv[i], true, err);
	globfree(&found);
	return rc;
}

struct config_files *files_from_text(const char *rules)
{
	struct config_files *files = files_new();

	files->base_dir = files_keep(files, xstrdup("/"));
	add_file(files, "", (struct file){ .data = xstrdup(rules), .size = strlen(rules) });
	return files;
}

static struct file copy_of(const struct file *file)
{
	return (struct file){ .data = memcpy(xcalloc(file->size + 1, 1), file->data, file->size),
			      .size = file->size,
			      .was_in_force = file->was_in_force };
}

struct config_files *files_same_rules(const struct config_files *files)
{
	struct config_files *again = files_new();

	again->base_dir = files_keep(again, xstrdup(files->base_dir));
	add_file(again, files->read[0].path, copy_of(&files->read[0]));
	for (size_t i = 0; i < files->included_count; i++)
		add_included(again, files->included[i].path, copy_of(&files->included[i]));
	again->has_all_rules = true;
	return again;
}

struct config_files *files_reread(const struct config_files *files)
{
	struct config_files *again = files_same_rules(files);

	again->copies = files->copies;
	again->list_bytes = files->list_bytes;
	for (size_t i = 1; i < files->read_count; i++) {
		struct file file = copy_of(&files->read[i]);

		file.status = files->read[i].status;
		file.is_suspect = files->read[i].is_suspect;
		file.has_shrunk = files->read[i].has_shrunk;
		if (files->read[i].fault)
			file.fault = files_keep(again, xstrdup(files->read[i].fault));
		add_file(again, files->read[i].path, file);
	}
	return again;
}

void files_skip_lists(struct config_files *files)
{
	files->skips_lists = true;
}

bool files_skips_lists(const struct config_files *files)
{
	return files->skips_lists;
}

void files_fall_back_on(struct config_files *files, const struct config_files *copies)
{
	files->copies = copies;
}

/* Returns the index of the list file @path, or 0 if it has not been read. */
static size_t find_list(const struct config_files *files, const char *path)
{
	for (size_t i = 1; files && i < files->read_count; i++)
		if (!strcmp(files->read[i].path, path))
			return i;
	return 0;
}

const struct file *files_find_list(const struct config_files *files, const char *path)
{
	const size_t index = find_list(files, path);

	return index ? &files->read[index] : NULL;
}

bool files_use_copy(struct config_files *files, const char *path, const char *fault)
{
	size_t index = find_list(files, path), copy_index = find_list(files->copies, path);

	if (!copy_index ||
	    (index && file_same_bytes(&files->read[index], &files->copies->read[copy_index])))
		return false;

	struct file copy = copy_of(&files->copies->read[copy_index]);

	copy.fault = files_keep(files, xstrdup(fault));
	copy.was_in_force = true;
	if (!index) {
		add_file(files, path, copy);
		return true;
	}
	copy.path = files->read[index].path;
	files_keep(files, copy.data);
	files->list_bytes -= files->read[index].fault ? 0 : files->read[index].size;
	files->read[index] = copy;
	return true;
}

int files_list(struct config_files *files, const char *name, const struct file **out,
	       struct error *err)
{
	CLEANUP(free) char *path = join_path(files->base_dir, name);
	size_t index = find_list(files, path);
	struct file file = { 0 };
	int rc = 0;

	*out = &files->read[index ?: files->read_count];
	if (index)
		return 0;
	if (files->restored)
		return fail(err, ENOENT, "list \"%s\" is missing from the saved rules", path);
	if (files->read_count == ARRAY_SIZE(files->read))
		return fail(err, E2BIG, "list \"%s\" is past the limit of %d list files; join some",
			    path, FILES_MAX_LISTS);
	if (files->skips_lists)
		file.data = xstrdup("");
	else
		rc = file_read_list(path, FILES_MAX_LIST_BYTES - files->list_bytes, &file, err);
	if (rc)
		return files_use_copy(files, path, err->text) ? 0 : rc;

	const struct file *copy = files_find_list(files->copies, path);

	file.was_in_force = copy && file_same_bytes(copy, &file);
	files->list_bytes += file.size;
	add_file(files, path, file);
	return 0;
}

/*
 * A snapshot is a sequence of fields, each a little-endian 64-bit length and that many bytes. They
 * are the format, the base folder, and then each file's path and contents. Included files come
 * last.
 */
static void put_field(FILE *out, const char *data, size_t length)
{
	uint64_t header = htole64(length);

	fwrite(&header, sizeof(header), 1, out);
	fwrite(data, 1, length, out);
}

/* Returns a NUL-terminated copy of the next field, or NULL if the snapshot is cut short. */
static char *take_field(const char **cursor, const char *end, size_t *size)
{
	uint64_t length;
	char *copy;

	if ((size_t)(end - *cursor) < sizeof(length))
		return NULL;
	memcpy(&length, *cursor, sizeof(length));
	length = le64toh(length);
	if (length > end - *cursor - sizeof(length))
		return NULL;
	copy = memcpy(xcalloc(length + 1, 1), *cursor + sizeof(length), length);
	*cursor += sizeof(length) + length;
	*size = length;
	return copy;
}

void files_write_snapshot(const struct config_files *files, FILE *out)
{
	while (files->base)
		files = files->base;
	put_field(out, SNAPSHOT_FORMAT, strlen(SNAPSHOT_FORMAT));
	put_field(out, files->base_dir, strlen(files->base_dir));
	for (size_t i = 0; i < files->read_count; i++) {
		put_field(out, files->read[i].path, strlen(files->read[i].path));
		put_field(out, files->read[i].data, files->read[i].size);
	}
	for (size_t i = 0; i < files->included_count; i++) {
		CLEANUP(free) char *path = xasprintf(INCLUDED_MARK "%s", files->included[i].path);

		put_field(out, path, strlen(path));
		put_field(out, files->included[i].data, files->included[i].size);
	}
}

int files_restore(const void *snapshot, size_t size, struct config_files **out, struct error *err)
{
	CLEANUP(files_release) struct config_files *files = files_new();
	const char *cursor = snapshot, *end = cursor + size;
	CLEANUP(free) char *format = take_field(&cursor, end, &size);

	if (!format || strcmp(format, SNAPSHOT_FORMAT) != 0)
		return fail(err, EINVAL, "the saved rules are damaged, or from a newer headgate");
	files->restored = files->has_all_rules = true;
	files->base_dir = files_keep(files, take_field(&cursor, end, &size));
	do {
		CLEANUP(free) char *path = take_field(&cursor, end, &size);
		const bool is_included = path && files->read_count &&
					 !strncmp(path, INCLUDED_MARK, strlen(INCLUDED_MARK));
		struct file file = { .was_in_force = true };

		if (path && files->base_dir && files->base_dir[0] &&
		    (is_included || files->read_count < ARRAY_SIZE(files->read)))
			file.data = take_field(&cursor, end, &file.size);
		if (!file.data)
			return fail(err, EINVAL, "the saved rules are damaged");
		if (is_included)
			add_included(files, path + strlen(INCLUDED_MARK), file);
		else
			add_file(files, path, file);
	} while (cursor < end);
	*out = take_pointer(files);
	return 0;
}
