/* SPDX-License-Identifier: MIT */
/* Finds the addresses, prefixes and ranges in a text, wherever they stand. */
#pragma once

#include <stddef.h>

#include "config/lists/fields.h"
#include "config/prefix/prefix.h"

#define PORT_CHARACTERS ":0123456789"

struct entry {
	struct slice text; /* without a port */
	struct range range;
	bool is_lone;	   /* It is one sound address, with no slash or dash. */
	bool is_malformed; /* It has an entry's shape and characters, but is none. */
};

/*
 * Takes the next entry off @rest, and returns false if there is none. A word that merely starts
 * like an address, as a host name may, is passed over, and put into @near_miss.
 */
bool entries_take(struct slice *rest, struct entry *out, struct slice *near_miss);

bool entries_exist(struct slice text);

/* Fails with what is wrong with @text, which is malformed or a near miss. */
int entries_fail(struct slice text, struct error *err);

/* Returns the length that @mask stands for, as a netmask or a router's wildcard; or -1. */
int netmask_length(const struct entry *mask);

/* Makes a lone @address the prefix of @length, unless it is not the first address of one. */
bool entry_widen(struct entry *address, uint64_t length);

/* Makes a lone address the range up to @last, unless that is no later lone address. */
bool entry_extend(struct entry *first, const struct entry *last);
