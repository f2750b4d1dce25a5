/* SPDX-License-Identifier: MIT */
/* Keeps the places in a JSON file at which entries stand: the names of the members on the way. */
#pragma once

#include "config/lists/agreement.h"

struct place {
	char *names;	      /* each ends in a newline */
	size_t chosen_length; /* of the names up to the last that `key` has */
	bool is_plain_list;   /* It is an array of strings, and in no other array. */

	uint64_t hash;
	enum kind kind;	   /* by its names, but for those in `key` */
	const char *group; /* the names of the first place that means the same */
	bool has_prefixes;
};

struct places {
	const struct words *keys;
	struct place *items;
	size_t count, last_found;
	size_t prefix_list_count; /* of plain lists that have prefixes */
};

/* Returns the index of the place that is like @place, which it copies if there is none. */
size_t places_add(struct places *places, struct place place, const struct entry *entry);

struct label places_label(const struct places *places, size_t index);

/* Says why the entries of two labels may not be one list. They may be the same exception. */
void places_fail(const struct places *places, const struct label *a, const struct label *b,
		 struct error *err);

void places_release(struct places *places);
