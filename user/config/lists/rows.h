/* SPDX-License-Identifier: MIT */
/*
 * Reads the rows of a list of lines: those that hold an entry. What a row means can depend on the
 * header and on the other rows, so struct rows keeps what they have shown.
 */
#pragma once

#include "config/lists/entries.h"
#include "config/lists/list_file.h"
#include "config/lists/row_kind.h"

#define ROW_MAX_ENTRIES 16
#define MAX_NAMED_COLUMNS 64

struct row {
	struct slice text; /* without its comment and the blanks around it */
	uint32_t line;
	struct entry entries[ROW_MAX_ENTRIES];
	size_t count;
};

struct rows {
	struct list_reading *reading;
	uint32_t column; /* from `column`, or 0 */

	char separator; /* the header's, or 0 without one */
	uint32_t header_columns, length_column;
	enum role roles[MAX_NAMED_COLUMNS + 1]; /* by column */

	struct first_row {
		uint32_t line;
		struct row_kind kind;
	} first[HG_FAMILIES];
	struct size_tally sizes;

	/* Rows of two addresses that only their shape makes a range, and rows of one entry. */
	size_t pair_count, other_count;
	struct range last_pair;
	bool last_pair_is_block;
};

/* Takes @title for the header, until a later one replaces it. */
void rows_take_header(struct rows *rows, struct slice title);

/* Adds the entry of @row, whose text must last until rows_finish(). */
int rows_add(struct rows *rows, struct row *row, struct error *err);

/* Fails for what only the whole file shows. */
int rows_finish(struct rows *rows, struct error *err);
