/* SPDX-License-Identifier: MIT */
/* A list of address ranges, written inline or loaded from list files. */
#pragma once

#include <stddef.h>

#include "config/prefix/list_options.h"
#include "config/prefix/nat64.h"

#define LIST_MAX_ENTRIES 4194304 /* in all the lists of one rules file */

struct list_part {
	char *path; /* the file in which the part's entries are written, for messages */
	const struct list_options *options; /* NULL unless it is a list file */
};

/* This is updated as entries are added, so that switching to new rules never walks a list. */
struct list_summary {
	uint64_t hash; /* a hash of the entries that does not depend on their order */
	/*
	 * The OR of every entry's first address and inverted last address. If its low N bits are
	 * zero, no entry covers only part of an aligned block of 2^N addresses.
	 */
	address_t edges[HG_FAMILIES];
};

struct list {
	struct range *ranges; /* as written: unsorted, and they may overlap */
	size_t count;
	struct list_part *parts;
	size_t part_count;
	struct list_summary summary;
};

/* Returns the narrowest entry that contains @range, or NULL, in linear time. @list may be NULL. */
const struct range *list_find_holder(const struct list *list, const struct range *range);

/* Like list_find_holder(), for a source of @kind. A NAT64 address falls back on its IPv4 client. */
const struct range *list_find_source(const struct list *list, enum hg_address_kind kind,
				     const struct prefix *source);

/* Appends @range, and decrements *@room, the entries left for all lists. Fails if that is 0. */
int list_add(struct list *list, const struct range *range, size_t *room, struct error *err);

/* Returns what selected @entry from a MaxMind DB, such as "country AQ"; or "" for another entry. */
struct text list_entry_value(const struct list *list, const struct range *entry);

/* Returns where @entry is from, for a message: "FILE:LINE", or "FILE, country AQ". */
struct error list_place(const struct list *list, const struct range *entry);

/* Returns the place of @word among @words, from 1; or 0. */
size_t words_find(const struct words *words, const char *word);

void list_free(struct list *list);
