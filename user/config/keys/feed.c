// SPDX-License-Identifier: MIT
/* Turns each {file: NAME} into a struct feed, and parses that once, however often it is named. */
#include <string.h>

#include "config/lists/list_file.h"
#include "config/schema.h"

#define MAX_FEEDS 4096 /* keeps the parts of a list within 16 bits */
#define MAX_FEEDS_OF_ONE_FILE 256
#define MAX_PARSED_MIB 1024

/* Each feed is one pass over its file. What was in force has been afforded before. */
static int check_room(struct reader *reader, const struct node *node, const struct file *file)
{
	const struct config *config = reader->config;
	size_t same_file_count = 0, parsed_bytes = file->size;

	for (size_t i = 0; i < config->feed_count; i++) {
		same_file_count += config->feeds[i]->file == file;
		parsed_bytes += config->feeds[i]->file->size;
	}
	if (config->feed_count == MAX_FEEDS)
		return fail_at(reader, node,
			       "list files are read in more than the limit of %d ways; join some",
			       MAX_FEEDS);
	if (!file->was_in_force && (same_file_count >= MAX_FEEDS_OF_ONE_FILE ||
				    parsed_bytes > (size_t)MAX_PARSED_MIB << 20))
		return fail_at(
			reader, node,
			"list \"%s\" is read with too many sets of options: the limit is %d, and %d MiB for all readings together; give one option several values",
			file->path, MAX_FEEDS_OF_ONE_FILE, MAX_PARSED_MIB);
	return 0;
}

int feed_find(struct reader *reader, const struct node *node, struct feed **out)
{
	struct config *config = reader->config;
	struct feed wanted = { 0 };

	*out = node->meaning;
	if (*out)
		return 0;
	if (read_list_options(reader, node, &wanted.options) ||
	    locate(reader, node_value(node, "file"),
		   files_list(config->files, wanted.options.name, &wanted.file, reader->err)))
		return -EINVAL;
	wanted.text = files_keep(config->files, write_line(list_file_keys, &wanted.options));
	for (size_t i = 0; !*out && i < config->feed_count; i++)
		if (config->feeds[i]->file == wanted.file &&
		    !strcmp(config->feeds[i]->text, wanted.text))
			*out = config->feeds[i];
	if (!*out) {
		if (check_room(reader, node, wanted.file))
			return -EINVAL;
		*out = files_keep(config->files, xcalloc(1, sizeof(**out)));
		**out = wanted;
		*array_append(config->feeds, config->feed_count) = *out;
	}
	((struct node *)node)->meaning = *out;
	return 0;
}

static bool takes_addresses(const char *key)
{
	return !strcasecmp(key, "allow") || !strcasecmp(key, "deny") || !strcasecmp(key, "from") ||
	       !strcasecmp(key, "to");
}

/* DOCUMENT_MAX_DEPTH bounds the depth. */
// NOLINTNEXTLINE(misc-no-recursion)
static int find_under(struct reader *reader, const struct node *node, const char *key)
{
	const bool is_mapping = node->type == NODE_MAPPING;
	struct feed *unused;
	int rc = 0;

	if (TAKE(((struct node *)node)->is_visited, true))
		return 0;
	reader->key = key;
	if (is_mapping && takes_addresses(key))
		return node_value(node, "file") ? feed_find(reader, node, &unused) : 0;
	for (size_t i = is_mapping; !rc && i < node->count; i += 1 + is_mapping)
		rc = find_under(reader, node->items[i],
				is_mapping ? node->items[i - 1]->text : key);
	return rc;
}

int feed_find_all(struct reader *reader, const struct node *root)
{
	const char *key = reader->key;
	int rc = find_under(reader, root, key);

	reader->key = key;
	return rc;
}

static int copy_entries(struct list *list, struct reader *reader, const struct feed *feed)
{
	for (size_t i = 0; i < feed->count; i++) {
		struct range range = feed->list->ranges[feed->start + i];

		range.part = list->part_count - 1;

		int rc = list_add(list, &range, &reader->entry_room, reader->err);

		if (rc)
			return fail(reader->err, -rc, "%s: %s", list_place(list, &range).text,
				    reader->err->text);
	}
	return 0;
}

/*
 * Adds all of a file's entries, or none. If the file was being written, that error comes first,
 * because it would explain a bad line.
 */
static int parse_entries(struct list *list, struct reader *reader, const struct node *node,
			 struct feed *feed)
{
	const struct list before = *list;
	struct file *file = (struct file *)feed->file;
	struct list_reading reading = { .list = list,
					.options = &feed->options,
					.data = file->data,
					.size = file->size,
					.room = &reader->entry_room,
					.was_in_force = file->was_in_force };
	int rc = feed->list ? copy_entries(list, reader, feed) :
			      list_file_read(&reading, reader->err);

	rc = file_check_unchanged(file, reader->err) ?: rc;
	if (rc) {
		reader->entry_room += list->count - before.count;
		list->count = before.count;
		list->summary = before.summary;
	}
	if (rc || feed->list)
		return rc;
	feed->list = list;
	feed->start = before.count;
	feed->count = reading.entry_count;
	file->entry_count += reading.entry_count;
	if (reading.fault.text[0] && !file->fault)
		file->fault = files_keep(reader->config->files, xstrdup(reading.fault.text));
	if (!reading.entry_count)
		error_set(&reading.warning, "list \"%s\" has no entries", file->path);
	if (reading.warning.text[0])
		warn_at(reader, node, reading.warning.text);
	return 0;
}

int feed_add_to(struct list *list, struct reader *reader, const struct node *node,
		struct feed *feed)
{
	const struct config *config = reader->config;
	int rc = parse_entries(list, reader, node, feed);

	if (!rc || !files_use_copy(config->files, feed->file->path, reader->err->text))
		return rc;
	for (size_t i = 0; i < config->feed_count; i++)
		reader->mixes_copies |=
			config->feeds[i]->file == feed->file && config->feeds[i]->list;
	return reader->mixes_copies ? 0 : parse_entries(list, reader, node, feed);
}
