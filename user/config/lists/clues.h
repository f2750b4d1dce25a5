/* SPDX-License-Identifier: MIT */
/* What the words and numbers beside an address say about it, in a line or in JSON. */
#pragma once

#include <stddef.h>

#include "config/lists/fields.h"
#include "config/prefix/prefix.h"

/* What a word says is to be done with an address. A list must be of one kind. */
enum kind {
	KIND_NONE,
	KIND_ALLOW,
	KIND_DENY,
	KIND_EXCEPTION, /* The address is named because it is not on the list. */
};

enum kind kind_of_word(struct slice word);

/* Returns the kind of the first word that has one in a name such as "deletedItems". */
enum kind kind_of_name(struct slice name);

/* What the name of a column or a JSON member says that its value is. */
enum role {
	ROLE_UNKNOWN,
	ROLE_ADDRESS,
	ROLE_FIRST,
	ROLE_LAST,
	ROLE_LENGTH,  /* or the whole prefix, or a netmask */
	ROLE_NO_SIZE, /* a number that is neither a length nor a count */
};

enum role role_of_name(struct slice name);

struct size_fit {
	bool fits;	     /* as a shorter prefix's length, or as a count of addresses */
	bool is_host_length; /* 32 or 128, as a column of lengths mostly has */
};

/* Weighs a @number that stands beside the lone @address. */
struct size_fit size_fit_of(const struct range *address, uint64_t number);

/* A score or a port fits an address now and then, by chance. A size fits nearly always. */
struct size_tally {
	size_t addresses[2], fitting[2]; /* by is_host_length */
	uint32_t first_line;		 /* of one that fits */
};

void size_tally_add(struct size_tally *tally, struct size_fit fit, uint32_t line);

/* Fails, without a place, if the numbers look like sizes. */
int size_tally_check(const struct size_tally *tally, struct error *err);
