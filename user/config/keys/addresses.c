// SPDX-License-Identifier: MIT
/* Reads and prints address lists, whose items are entries or {file: NAME}. */
#include <string.h>

#include "base/memory.h"
#include "config/schema.h"
#include "config/yaml/syntax.h"

/*
 * A list that was read already. Keys that name it again, by an alias or by the same files, get the
 * same struct list, so it is stored and compiled once.
 */
struct known_list {
	const struct node *node;
	const struct list *list;
};

/* Returns the index of the part for @path and @options, which it adds if it is new. */
static size_t find_part(struct list *list, const char *path, const struct list_options *options)
{
	for (size_t i = 0; i < list->part_count; i++)
		if (list->parts[i].options == options && !strcmp(list->parts[i].path, path))
			return i;
	*array_append(list->parts, list->part_count) = (struct list_part){ xstrdup(path), options };
	return list->part_count - 1;
}

static int read_file_entry(struct reader *reader, const struct node *node, struct list *list)
{
	const size_t parts_before = list->part_count;
	struct feed *feed;
	int rc = feed_find(reader, node, &feed);

	if (rc || find_part(list, feed->file->path, &feed->options) < parts_before ||
	    files_skips_lists(reader->config->files))
		return rc;
	return feed_add_to(list, reader, node, feed);
}

/* YAML reads an unquoted "2001:db8::" as a mapping with the key "2001:db8:". */
static bool is_misread_address(const struct node *node, struct text *address)
{
	struct error unused;
	struct range range;

	if (node->type != NODE_MAPPING || !node->count)
		return false;
	*address = text_format("%s:", node->items[0]->text);
	return !range_parse(address->s, &range, &unused);
}

static int read_entry(struct reader *reader, const struct node *node, void *object)
{
	struct list *list = object;
	struct text address;
	struct range range;

	if (is_misread_address(node, &address))
		return fail_at(reader, node, QUOTE_IT, address.s, address.s);
	if (node->type == NODE_MAPPING)
		return read_file_entry(reader, node, list);
	if (range_parse(node->text, &range, reader->err)) {
		bool is_name =
			strpbrk(node->text, "ghijklmnopqrstuvwxyz") && !strchr(node->text, '%');

		if (is_name || strchr(node->text, ','))
			return fail_value(reader, node,
					  "a list such as [192.0.2.0/24, {file: NAME}]");
		return locate(reader, node, -EINVAL);
	}
	range.line = node->line;
	range.part = find_part(list, node->path, NULL);
	return locate(reader, node, list_add(list, &range, &reader->entry_room, reader->err));
}

/* The files of a list, in order and without repeats. */
struct file_set {
	const struct list_options **items;
	size_t count;
	bool has_inline_entries;
};

static int collect_file(struct reader *reader, const struct node *node, void *object)
{
	struct file_set *set = object;
	struct feed *feed;

	set->has_inline_entries |= !node_value(node, "file");
	if (set->has_inline_entries)
		return 0;
	if (feed_find(reader, node, &feed))
		return -EINVAL;
	for (size_t i = 0; i < set->count; i++)
		if (set->items[i] == &feed->options)
			return 0;
	*array_append(set->items, set->count) = &feed->options;
	return 0;
}

/* Lists with inline entries never count as the same, because each entry remembers its line. */
static bool consists_of(const struct list *list, const struct file_set *set)
{
	if (set->has_inline_entries || !set->count || list->part_count != set->count)
		return false;
	for (size_t i = 0; i < set->count; i++)
		if (list->parts[i].options != set->items[i])
			return false;
	return true;
}

/* Gives the list that was read already for the files in @node, or NULL. */
static int find_same_files(struct reader *reader, const struct node *node, const struct list **out)
{
	const size_t items_read = reader->items_read;
	struct file_set set = { 0 };
	int rc = read_each(reader, node, collect_file, &set);

	*out = NULL;
	for (size_t i = 0; !rc && !*out && i < reader->list_count; i++)
		if (consists_of(reader->lists[i].list, &set))
			*out = reader->lists[i].list;
	free(set.items);
	/* A new list is walked again, and its values must count only once. */
	if (!*out)
		reader->items_read = items_read;
	return rc;
}

int read_addresses(struct reader *reader, const struct node *node, void *field)
{
	const struct node *only =
		node->type == NODE_LIST && node->count == 1 ? node->items[0] : node;
	const struct list **out = field;
	struct list *list;
	int rc;

	for (size_t i = 0; i < reader->list_count; i++) {
		if (reader->lists[i].node == only) {
			*out = reader->lists[i].list;
			return 0;
		}
	}
	rc = find_same_files(reader, node, out);
	if (rc || *out)
		return rc;
	list = files_new_list(reader->config->files);
	rc = read_each(reader, node, read_entry, list);
	if (rc)
		return rc;
	*array_append(reader->lists, reader->list_count) = (struct known_list){ only, list };
	*out = list;
	return 0;
}

int read_selection(struct reader *reader, const struct node *node, void *field)
{
	const struct list **out = field;
	int rc = read_addresses(reader, node, out);

	if (!rc && !(*out)->part_count)
		warn_at(reader, node,
			text_format("%s is empty, so it matches nothing", reader->key).s);
	return rc;
}

int write_addresses(struct writer *writer, const void *field)
{
	const struct list *list = *(const struct list *const *)field;
	int *node;

	if (!list)
		return 0;
	node = write_once(writer, list);
	if (*node)
		return *node;
	*node = write_list(writer, LAYOUT_INLINE);
	for (size_t i = 0; i < list->count; i++)
		if (!list->parts[list->ranges[i].part].options)
			write_item(writer, *node,
				   write_text(writer, range_text(&list->ranges[i]).s));
	for (size_t i = 0; i < list->part_count; i++)
		if (list->parts[i].options)
			write_item(writer, *node,
				   write_mapping(writer, list_file_keys, list->parts[i].options,
						 LAYOUT_INLINE));
	return *node;
}
