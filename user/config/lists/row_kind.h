/* SPDX-License-Identifier: MIT */
/* Tells lines that say different things about their entries, as a firewall's commands do. */
#pragma once

#include "config/lists/clues.h"

struct row_kind {
	enum kind kind;
	struct slice word; /* that gave the kind */
	struct slice set;  /* the command that adds the entry to a set, or the set's name */
	struct slice lead; /* a `prefix` that selects this kind of line, if there is one */
	char mark;	   /* the punctuation that starts the line, as in a diff; or 0 */
};

/* Judges @line, whose entry is @entry. Its first @chosen_length characters are its `prefix`. */
struct row_kind row_kind_of(struct slice line, struct slice entry, size_t chosen_length);

/* Returns whether the lines agree. IPv4 and IPv6 need a set each, so @same_family compares sets. */
bool row_kinds_agree(const struct row_kind *a, const struct row_kind *b, bool same_family);
