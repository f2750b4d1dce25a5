// SPDX-License-Identifier: MIT
/* List files: the table that is built from one agrees with a plain search, at every edge. */
#include "../unit/prefix_walk.h"
#include "fuzz.h"
#include "config/lists/list_file.h"

DEFINE_CLEANUP(struct list *, list_free)

static void check_address(const struct list *list, const struct prefix_table *table,
			  enum hg_family family, address_t address)
{
	if (family == HG_IPV4)
		address = (uint32_t)address;

	const struct range one = { .first = address, .last = address, .family = family };

	assert(table->labels[prefix_table_class(table, family, address)] ==
	       !!list_find_holder(list, &one));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(free) char *text = as_text(data, size);
	CLEANUP(list_free) struct list *list = xcalloc(1, sizeof(*list));
	const struct prefix_layer layer = { .lists = { list }, .list_count = 1 };
	size_t room = LIST_MAX_ENTRIES;
	struct prefix_table table;
	struct error err;
	const struct list_options options = { .name = "list",
					      .format = text[0] == '{' ? LIST_JSON : LIST_BY_NAME,
					      .column = size % 3,
					      .skip_bad = size % 2 };
	struct list_reading reading = { .list = list,
					.options = &options,
					.data = text,
					.size = size,
					.room = &room,
					.was_in_force = size % 5 == 0 };

	*array_append(list->parts, list->part_count) =
		(struct list_part){ xstrdup("list"), &options };
	if (list_file_read(&reading, &err)) {
		assert(!strncmp(err.text, "list:", strlen("list:")));
		return 0;
	}
	if (prefix_table_build(&layer, 1, &table, &err))
		abort();
	for (const struct range *at = list->ranges; list->count && at < list->ranges + list->count;
	     at++) {
		const address_t edges[] = { at->first - 1, at->first, at->last, at->last + 1 };

		for (size_t i = 0; i < ARRAY_SIZE(edges); i++)
			check_address(list, &table, at->family, edges[i]);
	}
	prefix_table_release(&table);
	return 0;
}
