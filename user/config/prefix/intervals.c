// SPDX-License-Identifier: MIT
/* A radix sort that starts at the highest bits in which the addresses differ. */
#include "config/prefix/intervals.h"

#include "base/memory.h"

#define BINS 256
#define FEW_ITEMS 32

static void sort_few(struct interval *items, size_t count)
{
	for (size_t i = 1; i < count; i++) {
		const struct interval item = items[i];
		size_t place = i;

		for (; place && items[place - 1].first > item.first; place--)
			items[place] = items[place - 1];
		items[place] = item;
	}
}

/* Each level settles eight bits, so there are at most sixteen. */
// NOLINTNEXTLINE(misc-no-recursion)
void intervals_sort(struct interval *items, size_t count)
{
	if (count <= FEW_ITEMS) {
		sort_few(items, count);
		return;
	}

	size_t next[BINS], ends[BINS] = { 0 };
	address_t differing = 0;
	unsigned int shift = 0;

	for (size_t i = 0; i < count; i++)
		differing |= items[i].first ^ items[0].first;
	if (!differing)
		return;
	while (differing >> shift >= BINS)
		shift++;
	for (size_t i = 0; i < count; i++)
		ends[(uint8_t)(items[i].first >> shift)]++;
	for (size_t bin = 0; bin < BINS; bin++) {
		next[bin] = bin ? ends[bin - 1] : 0;
		ends[bin] += next[bin];
	}
	for (size_t bin = 0, start = 0; bin < BINS; start = ends[bin++]) {
		while (next[bin] < ends[bin]) {
			const struct interval item = items[next[bin]];
			const size_t place = next[(uint8_t)(item.first >> shift)]++;

			if (place >= ends[bin])
				items[next[bin]] = TAKE(items[place], item);
		}
		intervals_sort(items + start, ends[bin] - start);
	}
}
