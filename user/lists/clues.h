/* SPDX-License-Identifier: MIT */
/* What the words and numbers beside an address say about it, in a line or in JSON. */
#pragma once

#include <stddef.h>

#include "lists/fields.h"
#include "prefix/prefix.h"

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

/* Returns whether @number could be the prefix length of the lone @address, or its count. */
bool could_be_size(const struct range *address, uint64_t number);

/* Returns whether @number is the length of one address, and so says nothing either way. */
bool is_host_length(const struct range *address, uint64_t number);

/* A score or a port fits an address now and then, by chance. A size fits nearly always. */
struct size_tally {
	size_t addresses, fitting;
	uint32_t first_line; /* of one that fits */
};

void size_tally_add(struct size_tally *tally, bool fits, uint32_t line);

/* Fails, without a place, if the numbers look like sizes. */
int size_tally_check(const struct size_tally *tally, struct error *err);
