/* SPDX-License-Identifier: MIT */
/* A row is a line that holds an entry. What it means can depend on the header and on other rows. */
#pragma once

#include "config/lists/agreement.h"

#define MAX_NAMED_COLUMNS 64

struct header {
	char separator; /* or 0 if it has under two names */
	uint32_t count;
	struct name names[MAX_NAMED_COLUMNS];
};

struct row {
	struct slice text; /* without its comment and the blanks around it */
	uint32_t line;
	const struct header *header; /* or NULL if none fits it */
	char separator;
	struct record record;
};

struct rows {
	struct list_reading *reading;
	struct header header;
	uint32_t column; /* from `column`, or 0 */
	struct agreement agreement;

	/* Rows of two addresses that only their shape makes a range, and rows of one entry. */
	size_t pair_count, single_count;
	struct range last_pair;
};

/* Adds the entry of @row, whose text must last until rows_finish(). */
int rows_add(struct rows *rows, struct row *row, struct error *err);

/* Fails for what only the whole file shows. */
int rows_finish(struct rows *rows, struct error *err);

/* Returns the character before @place, apart from blanks and quotes; or a comma at the start. */
char row_before(const struct row *row, const char *place);

struct name row_column_name(const struct row *row, uint32_t column);

/* Reads what @row says beside its first entry, into its record and its @label. */
void row_read_label(const struct rows *rows, struct row *row, struct label *label);

/* Fails if @label sets @row apart from the other rows. */
int row_check_label(struct rows *rows, const struct row *row, const struct label *label,
		    struct error *err);
