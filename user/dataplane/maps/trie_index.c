// SPDX-License-Identifier: MIT
#include "dataplane/maps/trie_index.h"

#include "base/memory.h"

#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

static struct prefixes *bucket_of(struct trie_index *index, const struct prefix *prefix)
{
	uint64_t high = prefix->address >> 64, low = prefix->address;
	uint64_t hash = ((high + prefix->length) * GOLDEN_RATIO + low) * GOLDEN_RATIO;

	return &index->buckets[hash / (UINT64_MAX / TRIE_INDEX_BUCKETS + 1)];
}

void trie_index_add(struct trie_index *index, const struct prefix *prefix)
{
	struct prefixes *bucket = bucket_of(index, prefix);

	*array_append(bucket->items, bucket->count) = *prefix;
}

void trie_index_remove(struct trie_index *index, const struct prefix *prefix)
{
	struct prefixes *bucket = bucket_of(index, prefix);

	for (size_t i = bucket->count; i--;) {
		if (prefix_equal(&bucket->items[i], prefix)) {
			bucket->items[i] = bucket->items[--bucket->count];
			break;
		}
	}
	if (!bucket->count)
		free(take_pointer(bucket->items));
}

void cleanup_trie_index(struct trie_index *index)
{
	for (size_t i = 0; i < TRIE_INDEX_BUCKETS; i++)
		cleanup_prefixes(&index->buckets[i]);
}
