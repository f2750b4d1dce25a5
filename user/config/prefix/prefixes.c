// SPDX-License-Identifier: MIT
/* Turns a command's arguments into a sorted array of prefixes, and searches it. */
#include "config/prefix/prefixes.h"

#include <errno.h>
#include <string.h>

#include "base/memory.h"

void cleanup_prefixes(struct prefixes *prefixes)
{
	free(prefixes->items);
}

static int append(struct prefixes *prefixes, const struct prefix *prefix, struct error *err)
{
	if (prefixes->count == PREFIXES_MAX)
		return fail(err, E2BIG,
			    "more than %d prefixes, which no table holds; merge neighbours",
			    PREFIXES_MAX);
	*array_append(prefixes->items, prefixes->count) = *prefix;
	return 0;
}

static struct prefix widest_at_start(const struct range *range)
{
	struct prefix prefix = { range->first, range->family, range->family == HG_IPV4 ? 32 : 128 };

	while (prefix.length) {
		struct prefix wider = prefix_shorten(&prefix, prefix.length - 1);

		if (wider.address != range->first || prefix_range(&wider).last > range->last)
			break;
		prefix = wider;
	}
	return prefix;
}

static int add_range(struct prefixes *prefixes, const char *text, struct error *err)
{
	struct range range;
	int rc = range_parse(text, &range, err);

	while (!rc) {
		struct prefix prefix = widest_at_start(&range);
		address_t last = prefix_range(&prefix).last;

		rc = append(prefixes, &prefix, err);
		if (last == range.last)
			break;
		range.first = last + 1;
	}
	return rc;
}

int prefixes_add(struct prefixes *prefixes, const char *text, const struct hg_nat64 *nat64,
		 struct error *err)
{
	struct prefix prefix;

	if (strchr(text, '-'))
		return add_range(prefixes, text, err);

	int rc = prefix_parse(text, &prefix, err);

	if (rc)
		return rc;
	if (!strchr(text, '/') && address_kind_of(nat64, &prefix) == HG_ADDRESS_IPV6)
		prefix = prefix_shorten(&prefix, 64);
	return append(prefixes, &prefix, err);
}

int prefix_compare(const struct prefix *a, const struct prefix *b)
{
	if (a->family != b->family)
		return a->family - b->family;
	return COMPARE(a->address, b->address) ?: a->length - b->length;
}

static int compare(const void *a, const void *b)
{
	return prefix_compare(a, b);
}

void prefixes_sort(struct prefixes *prefixes)
{
	size_t kept = 1;

	if (!prefixes->count)
		return;
	qsort(prefixes->items, prefixes->count, sizeof(*prefixes->items), compare);
	for (size_t i = 1; i < prefixes->count; i++)
		if (!prefix_equal(&prefixes->items[i], &prefixes->items[kept - 1]))
			prefixes->items[kept++] = prefixes->items[i];
	prefixes->count = kept;
}

const struct prefix *prefixes_find(const struct prefixes *prefixes, const struct prefix *prefix)
{
	if (!prefixes->count)
		return NULL;
	return bsearch(prefix, prefixes->items, prefixes->count, sizeof(*prefix), compare);
}

const struct prefix *prefixes_find_inside(const struct prefixes *prefixes,
					  const struct range *range)
{
	const struct prefix start = { range->first, range->family, 0 };
	size_t low = 0, high = prefixes->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (prefix_compare(&prefixes->items[middle], &start) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	/*
	 * This loop is short: prefixes that start inside the range and end outside it are nested,
	 * so there is at most one of each length.
	 */
	for (; low < prefixes->count; low++) {
		struct range candidate = prefix_range(&prefixes->items[low]);

		if (!range_overlaps(range, &candidate))
			break;
		if (range_contains(range, &candidate))
			return &prefixes->items[low];
	}
	return NULL;
}
