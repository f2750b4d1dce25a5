// SPDX-License-Identifier: MIT
#include "config/prefix/presence.h"

/* A range that would take more keys is widened, but never beyond its first byte. */
#define MAX_KEYS_PER_RANGE 4

void presence_add_range(struct hg_presence_filter *filter, unsigned int table,
			const struct range *range)
{
	const unsigned int host_bits = range->family == HG_IPV4 ? 0 : 64;
	uint64_t first = range->first >> host_bits, last = range->last >> host_bits;
	unsigned int cut = 0;

	while (last - first >= MAX_KEYS_PER_RANGE &&
	       cut + 1 < hg_presence_key_bytes(range->family)) {
		first >>= 8;
		last >>= 8;
		cut++;
	}
	for (uint64_t i = 0; i <= last - first; i++)
		hg_presence_add(filter, table, range->family, cut, first + i);
}

static void replace_word(__u64 *word, const __u64 *next)
{
	if (__atomic_load_n(word, __ATOMIC_SEQ_CST) == __atomic_load_n(next, __ATOMIC_SEQ_CST))
		return;
	__sync_fetch_and_and(word, __atomic_load_n(next, __ATOMIC_SEQ_CST));
	__sync_fetch_and_or(word, __atomic_load_n(next, __ATOMIC_SEQ_CST));
}

void presence_replace(struct hg_presence_filter *filter, const struct hg_presence_filter *next)
{
	for (size_t i = 0; i < HG_PRESENCE_WORDS; i++)
		replace_word(&filter->words[i], &next->words[i]);
	for (size_t table = 0; table < HG_PRESENCE_TABLES; table++)
		for (size_t family = 0; family < HG_FAMILIES; family++)
			replace_word(&filter->cuts[table][family], &next->cuts[table][family]);
	__atomic_store_n(&filter->is_built, true, __ATOMIC_RELEASE);
}
