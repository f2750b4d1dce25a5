// SPDX-License-Identifier: MIT
/* Compares the wide entries of two deny lists. */
#include "config/prefix/wide_entries.h"

#define MAX_WARNINGS 10

static const struct {
	int length, host_bits;
} widest[HG_FAMILIES] = { [HG_IPV4] = { 8, 24 }, [HG_IPV6] = { 16, 112 } };

bool range_is_wide(const struct range *range)
{
	return (range->last - range->first) >> widest[range->family].host_bits;
}

long double wide_entry_addresses(enum hg_family family)
{
	return (long double)((address_t)1 << widest[family].host_bits);
}

bool wide_entries_exist(const struct list *deny)
{
	for (size_t i = 0; deny && i < deny->count; i++)
		if (range_is_wide(&deny->ranges[i]))
			return true;
	return false;
}

static int compare_ranges(const void *left, const void *right)
{
	const struct range *a = *(const struct range *const *)left;
	const struct range *b = *(const struct range *const *)right;

	if (a->family != b->family)
		return COMPARE(a->family, b->family);
	return COMPARE(a->first, b->first) ?: COMPARE(a->last, b->last);
}

void wide_entries_warn(const struct list *deny, const struct list *before, json_t *warnings)
{
	CLEANUP(free) const struct range **known = NULL;
	size_t known_count = 0, new_count = 0;
	struct error line;

	for (size_t i = 0; before && i < before->count; i++)
		if (range_is_wide(&before->ranges[i]))
			*array_append(known, known_count) = &before->ranges[i];
	if (known)
		qsort(known, known_count, sizeof(void *), compare_ranges);
	for (size_t i = 0; deny && i < deny->count; i++) {
		const struct range *range = &deny->ranges[i];

		if (!range_is_wide(range) ||
		    (known &&
		     bsearch(&range, known, known_count, sizeof(void *), compare_ranges)) ||
		    ++new_count > MAX_WARNINGS)
			continue;
		error_set(
			&line,
			"%s: the new deny entry \"%s\" is wider than /%d; check that the line is whole",
			list_place(deny, range).text, range_text(range).s,
			widest[range->family].length);
		json_array_append_new(warnings, json_text(line.text));
	}
	if (new_count > MAX_WARNINGS)
		json_array_append_new(warnings,
				      json_sprintf("%zu more new deny entries are as wide",
						   new_count - MAX_WARNINGS));
}
