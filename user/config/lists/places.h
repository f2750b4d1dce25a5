/* SPDX-License-Identifier: MIT */
/*
 * Keeps the places in a JSON document at which entries stand, and fails if they may mean different
 * things. A place is the names of the members that lead to it.
 */
#pragma once

#include "config/lists/clues.h"
#include "config/lists/list_file.h"

struct place {
	struct error names;   /* each ends in a newline */
	size_t chosen_length; /* of the names up to the last that `key` has */
	struct text pair;     /* "FIRST, LAST" if its entries are made of two such members; or "" */
	enum kind kind;	      /* by its names, but for those in `key` */
	bool is_plain_list;   /* It is an array of strings, and in no other array. */

	uint64_t hash;
	bool has_prefixes;
	uint32_t first_line[HG_FAMILIES]; /* of an entry that is taken, or 0 */
};

struct places {
	struct place *items;
	size_t count, last_found;
};

/* Returns the index of the place that is like @place, which it adds if there is none. */
size_t places_find(struct places *places, struct place *place);

int places_check(const struct places *places, struct list_reading *reading, struct error *err);
