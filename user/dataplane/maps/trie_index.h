/* SPDX-License-Identifier: MIT */
/*
 * A copy of an LPM trie's keys, in hash buckets, so that the trie can be walked in slices. The
 * kernel cannot resume a walk at a key that was deleted, and a whole walk takes too long for the
 * event loop. A bucket's number is a cursor that stays valid.
 */
#pragma once

#include "config/prefix/prefixes.h"

#define TRIE_INDEX_BUCKETS 256

struct trie_index {
	struct prefixes buckets[TRIE_INDEX_BUCKETS];
};

/* @prefix must not be in the index yet. */
void trie_index_add(struct trie_index *index, const struct prefix *prefix);

/* This moves the bucket's last key into the gap, so a walk that removes keys must go backwards. */
void trie_index_remove(struct trie_index *index, const struct prefix *prefix);

void cleanup_trie_index(struct trie_index *index);
