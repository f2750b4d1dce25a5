/* SPDX-License-Identifier: MIT */
/*
 * Turns the bytes of a list file into entries: it reads what can mean only one thing, and refuses
 * the rest by name. Nothing in this folder reads the disk.
 *
 * Text and JSON are cut into records, and the same three steps follow for both:
 *
 *   entries.c    finds the addresses, prefixes and ranges in a text
 *   record.c     joins those that their names make one, and weighs the values beside them
 *   agreement.c  demands that the file says the same of all its entries
 *
 * For text, lines.c and fields.c split, table.c finds the rows, row.c leaves each with one entry,
 * and row_label.c reads what it says of that. For JSON, json.c parses, objects.c selects, and
 * places.c knows under which members an entry stands. words.c has the vocabulary.
 */
#pragma once

#include "config/prefix/list.h"

/* One pass over the file that is the last part of @list. */
struct list_reading {
	struct list *list;
	const struct list_options *options;
	const char *data; /* a NUL follows it */
	size_t size;
	size_t *room; /* as for list_add() */
	/*
	 * These bytes were in force, perhaps under a release that asked less of them. They must go
	 * on protecting the host, so their first error only goes into @fault.
	 */
	bool was_in_force;

	size_t entry_count, skipped_count;
	struct error first_skipped;  /* the error of the first line that `skip_bad` excused */
	struct error warning, fault; /* or "" */
};

/* Returns the format that @options give, or else the one that the file's name implies. */
enum list_format list_file_format(const struct list_options *options);

/* Appends the file's entries to the list. An error starts with the file's name. */
int list_file_read(struct list_reading *reading, struct error *err);

/* The rest is for the readers of the formats. */

#define WHITE_SPACE " \t\r\n"
#define WRITE_ONE_ENTRY \
	"no option settles that; write one entry on each line, and a range with a dash"
#define SEPARATE_KINDS "no option settles that; keep each kind in a file of its own"

int table_read(struct list_reading *reading, struct error *err);
int json_list_read(struct list_reading *reading, struct error *err);
int mmdb_read(struct list_reading *reading, struct error *err);

int reading_add(struct list_reading *reading, struct range range, uint32_t line, struct error *err);

/* Puts the file's name and @line before the text of @err, and returns @rc. */
int reading_fail(const struct list_reading *reading, uint32_t line, int rc, struct error *err);

/* Takes the fault of @line from @err, and fails with it unless `skip_bad` excuses one more line. */
int reading_skip(struct list_reading *reading, uint32_t line, struct error *err);

/* The same for a line that can be read in two ways, which `skip_bad` never excuses. */
int reading_doubt(struct list_reading *reading, uint32_t line, struct error *err);
