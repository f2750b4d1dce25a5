// SPDX-License-Identifier: MIT
/* Nobody knows which part of the edit did the harm, so lists are compared line by line. */
#include "control/rules/reverted_lists.h"

#include <string.h>

/* The hashes of a file's lines, sorted. */
struct lines {
	uint64_t *hashes;
	size_t count;
};

static void cleanup_lines(struct lines *lines)
{
	free(lines->hashes);
}

static int compare_hashes(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* It takes the FNV-1a hash of each line, without its comment and its white space. */
static struct lines lines_of(const struct file *file)
{
	static const uint64_t empty = 0xcbf29ce484222325, prime = 0x100000001b3;
	struct lines lines = { 0 };
	uint64_t hash = empty;
	bool in_comment = false;

	for (size_t i = 0; i <= file->size; i++) {
		const unsigned char byte = i < file->size ? file->data[i] : '\n';

		in_comment = byte != '\n' && (in_comment || byte == '#');
		if (byte == '\n' && hash != empty)
			*array_append(lines.hashes, lines.count) = TAKE(hash, empty);
		else if (!in_comment && byte > ' ')
			hash = (hash ^ byte) * prime;
	}
	if (lines.count)
		qsort(lines.hashes, lines.count, sizeof(hash), compare_hashes);
	return lines;
}

static bool has(const struct lines *lines, uint64_t hash)
{
	return lines->count &&
	       bsearch(&hash, lines->hashes, lines->count, sizeof(hash), compare_hashes);
}

/* An edit that added lines lasts while one is there. One that only removed, while one is missing.
 */
static bool still_has_edit(const struct file *before, const struct file *edited,
			   const struct file *present)
{
	CLEANUP(lines) struct lines old = lines_of(before), tried = lines_of(edited);
	CLEANUP(lines) struct lines now = lines_of(present);
	bool added = false;

	for (size_t i = 0; i < tried.count; i++) {
		if (has(&old, tried.hashes[i]))
			continue;
		if (has(&now, tried.hashes[i]))
			return true;
		added = true;
	}
	for (size_t i = 0; !added && i < old.count; i++)
		if (!has(&tried, old.hashes[i]) && !has(&now, old.hashes[i]))
			return true;
	return false;
}

void reverted_lists_hold_back(struct config_files *files, const struct config_files *in_force,
			      const struct config_files *reverted)
{
	const struct file *before, *present;
	struct error fault;

	for (size_t i = 1; (before = files_at(in_force, i)); i++) {
		const struct file *edited = files_find_list(reverted, before->path);

		if (!edited || file_same_bytes(before, edited) ||
		    files_list(files, before->path, &present, &fault) ||
		    !still_has_edit(before, edited, present))
			continue;
		error_set(
			&fault,
			"list %s still has an edit that was reverted, so its last good copy stays; if the edit is right, a plain `headgate reload` accepts it",
			before->path);
		files_fall_back_on(files, in_force);
		files_use_copy(files, before->path, fault.text);
		files_fall_back_on(files, NULL);
	}
}
