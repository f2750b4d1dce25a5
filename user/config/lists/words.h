/* SPDX-License-Identifier: MIT */
/* The words that change what an entry means. The reader knows no others. */
#pragma once

#include "config/lists/fields.h"

/* What a word says is to be done with an address. Those of several words are ORed. */
enum kind {
	KIND_NONE,
	KIND_DENY = 1,
	KIND_ALLOW = 2,
	KIND_EXCEPTION = 4, /* The address is named because it is not on the list. */
	KIND_TARGET = 256,  /* It is a destination. */
};

enum {
	WORD_YES = 8,
	WORD_NO = 16,
	WORD_SWITCH = 32, /* a flag that takes an entry off the list when it is off */
	WORD_ADDS = 64,	  /* a command that adds an entry to a set */
	WORD_SET = 128,	  /* It comes before a set's name. */
};

/* Returns the bits above that @word has, in any letter case. */
unsigned int meaning_of(struct slice word);

/* Returns the kind of the first word that has one in a name such as "deletedItems". */
enum kind kind_of_name(struct slice name);

/* Returns the kind of @value; or of its @name, if it is a flag such as "disabled=yes". */
enum kind kind_of_value(struct slice name, struct slice value);

/* What the name of a column or a JSON member says that its value is. */
enum role {
	ROLE_UNKNOWN,
	ROLE_ADDRESS,
	ROLE_FIRST,
	ROLE_LAST,
	ROLE_LENGTH,	 /* or the whole prefix */
	ROLE_MASK,	 /* or a length */
	ROLE_NO_SIZE,	 /* a number that is neither a length nor a count */
	ROLE_LOOSE_SIZE, /* an unnamed number, in the place where a table would have a size */
};

enum role role_of_name(struct slice name);
