// SPDX-License-Identifier: MIT
/* Builds and searches lists. */
#include "config/prefix/list.h"

#include <errno.h>
#include <string.h>

#include "base/headroom.h"
#include "layout.h"

const struct range *list_find_holder(const struct list *list, const struct range *range)
{
	const struct range *best = NULL;

	for (size_t i = 0; list && i < list->count; i++) {
		const struct range *entry = &list->ranges[i];

		if (range_contains(entry, range) &&
		    (!best || entry->last - entry->first < best->last - best->first))
			best = entry;
	}
	return best;
}

const struct range *list_find_source(const struct list *list, enum hg_address_kind kind,
				     const struct prefix *source)
{
	struct range range = prefix_range(source);
	const struct range *holder = list_find_holder(list, &range);
	struct prefix client;

	if (holder || !nat64_clients(kind, source, &client))
		return holder;
	range = prefix_range(&client);
	return list_find_holder(list, &range);
}

static void summarize(struct list_summary *summary, const struct range *range)
{
	static const struct hg_seed seed = HG_FIXED_SEED;
	union hg_address first = { .halves = { range->first >> 64, range->first } };
	union hg_address last = { .halves = { range->last >> 64, range->last } };

	summary->hash += hg_source_hash(&seed, 0, range->family, &first) ^
			 hg_source_hash(&seed, 1, range->family, &last);
	summary->edges[range->family] |= range->first | ~range->last;
}

int list_add(struct list *list, const struct range *range, size_t *room, struct error *err)
{
	if (!*room)
		return fail(
			err, E2BIG,
			"the lists have more than %d entries in all; merge neighbours into wider prefixes",
			LIST_MAX_ENTRIES);
	if (array_reserve(list->ranges, list->count, err))
		return -ENOMEM;
	--*room;
	list->ranges[list->count++] = *range;
	summarize(&list->summary, range);
	return 0;
}

struct text list_entry_value(const struct list *list, const struct range *entry)
{
	const struct list_options *options = list->parts[entry->part].options;

	if (options && options->countries.count)
		return text_format("country %s", options->countries.items[entry->line - 1]);
	if (options && options->asns.count)
		return text_format("asn %s", options->asns.items[entry->line - 1]);
	return (struct text){ "" };
}

struct error list_place(const struct list *list, const struct range *entry)
{
	const struct text value = list_entry_value(list, entry);
	struct error place;

	if (value.s[0])
		error_set(&place, "%s, %s", list->parts[entry->part].path, value.s);
	else
		error_set(&place, "%s:%u", list->parts[entry->part].path, entry->line);
	return place;
}

size_t words_find(const struct words *words, const char *word)
{
	for (size_t i = 0; i < words->count; i++)
		if (!strcmp(words->items[i], word))
			return i + 1;
	return 0;
}

void list_free(struct list *list)
{
	for (size_t i = 0; i < list->part_count; i++)
		free(list->parts[i].path);
	free(list->parts);
	free(list->ranges);
	free(list);
}
