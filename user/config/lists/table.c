// SPDX-License-Identifier: MIT
/* Reads a list of lines, and tells its rows from titles, headers and bad lines. */
#include <errno.h>
#include <regex.h>

#include "base/keywords.h"
#include "base/memory.h"
#include "config/lists/lines.h"
#include "config/lists/row.h"

#define MAX_LINE_KIB 64
#define MAX_TITLES 50

/* A mistyped or defanged address, or a host name, must not pass for a title. A date may. */
#define NO_TITLE                                                                                \
	"(^|[^[:alnum:].])[0-9]{1,3}([[({ ]*(\\.|dot)[])} ]*[0-9x*]{1,3}){2}([^0-9]|$)|\\[:+]|" \
	"^([0-9]|[^ " TABLE_SEPARATORS "]*[.:][^ " TABLE_SEPARATORS "])[^ " TABLE_SEPARATORS "]*$"

struct table {
	struct list_reading *reading;
	struct rows rows;
	struct row row;
	regex_t no_title;
	struct slice first_title;
	uint32_t first_title_line;
	size_t title_count, row_count, unchosen_count;
};

static void read_header(struct slice text, struct header *out)
{
	const char separator = fields_separator(text);
	size_t name_count = 0;

	for (out->count = 0; text.start && out->count < MAX_NAMED_COLUMNS; out->count++) {
		const struct slice name = fields_take(&text, separator);

		name_count += !slice_is_empty(name);
		out->names[out->count] = (struct name){ name, role_of_name(name) };
	}
	out->separator = name_count > 1 ? separator : '\0';
}

/* Publishers often put the header in a comment, so any line before the rows may name the column. */
static void look_for_column(struct rows *rows, struct slice line, const char *name)
{
	struct header header;

	read_header((struct slice){ slice_skip(line, "# "), line.end }, &header);
	for (uint32_t column = header.count; column; column--)
		if (!strcasecmp(slice_text(header.names[column - 1].text).s, name))
			rows->column = column;
}

static bool could_be_title(const struct table *table, struct slice text)
{
	CLEANUP(free) char *title = xasprintf("%.*s", (int)(text.end - text.start), text.start);

	return regexec(&table->no_title, title, 0, NULL, 0);
}

static void fail_no_address(const struct table *table, struct slice text, struct error *err)
{
	error_set(err, "%s holds no address such as 192.0.2.1 or 2001:db8::/32; %s",
		  quoted(slice_text(text).s).s,
		  table->row_count ?
			  "remove the line, or choose the others with `prefix`" :
			  "host names and integers are not read, and no option settles that");
}

static int take_other_line(struct table *table, struct slice near_miss, struct error *err)
{
	const struct slice text = table->row.text;
	const char *word_end = slice_find(text, ' ');
	const enum kind kind = strchr(":]", word_end[-1]) ? kind_of_name(text) : KIND_NONE;

	if (!slice_has_word(text))
		return 0;
	/* A heading starts a section. One that speaks of exceptions may also explain their flag. */
	if (kind && (table->row_count ? word_end == text.end : kind == KIND_EXCEPTION)) {
		error_set(err, "%s announces entries of another kind, and " SEPARATE_KINDS,
			  quoted(slice_text(text).s).s);
		return reading_doubt(table->reading, table->row.line, err);
	}
	if (!near_miss.start && !table->row_count && table->title_count < MAX_TITLES &&
	    could_be_title(table, text)) {
		if (!table->title_count++) {
			table->first_title = text;
			table->first_title_line = table->row.line;
		}
		read_header(text, &table->rows.header);
		return 0;
	}
	if (near_miss.start)
		entries_fail(near_miss, err);
	else
		fail_no_address(table, text, err);
	return reading_skip(table->reading, table->row.line, err);
}

static int take_line(struct table *table, struct lines *lines, struct error *err)
{
	const struct slice line = lines->line;
	const uint32_t number = lines->number;
	const struct list_options *options = table->reading->options;
	const char separator = table->rows.header.separator;
	struct record *record = &table->row.record;
	struct slice rest, near_miss = { 0 };

	if (line.end - line.start > MAX_LINE_KIB << 10) {
		error_set(
			err,
			"the line is longer than the limit of %d KiB; write one entry on each line",
			MAX_LINE_KIB);
		return reading_doubt(table->reading, number, err);
	}
	rest = lines_without_comment(lines);
	table->row.text = rest;
	table->row.line = number;
	if (options->column_name && !table->row_count && !entries_exist(rest))
		look_for_column(&table->rows, line, options->column_name);
	if (slice_is_empty(rest))
		return 0;
	if (options->prefix && !slice_starts_with(rest, slice_of(options->prefix))) {
		table->unchosen_count++;
		return 0;
	}
	if (separator && line_ends_in_quotes(rest, separator)) {
		error_set(err, "a quoted field does not end on its line; " WRITE_ONE_ENTRY);
		if (reading_doubt(table->reading, number, err))
			return -EINVAL;
	}
	record_clear(record);
	while (record->count < RECORD_MAX_VALUES &&
	       entries_take(&rest, &record->entries[record->count].entry, &near_miss))
		record->count++;
	if (!record->count)
		return take_other_line(table, near_miss, err);
	if (options->column_name && !table->rows.column)
		return fail(
			err, EINVAL,
			"%s:%u: no header before this line has a column %s; check `column`, or give its number",
			options->name, number, quoted(options->column_name).s);
	table->row_count++;
	return rows_add(&table->rows, &table->row, err);
}

/* A header alone is an empty table. Any other title may as well be "Not Found". */
static int check_has_rows(const struct table *table, struct error *err)
{
	const struct list_options *options = table->reading->options;
	const struct header *header = &table->rows.header;

	for (size_t i = 0; header->separator != BLANK_SEPARATOR && i < header->count; i++)
		if (header->names[i].role && header->names[i].role != ROLE_NO_SIZE)
			return 0;
	if (table->row_count)
		return 0;
	if (table->title_count) {
		fail_no_address(table, table->first_title, err);
		return reading_fail(table->reading, table->first_title_line, -EINVAL, err);
	}
	if (!table->unchosen_count || table->reading->skipped_count)
		return 0;
	return fail(err, EINVAL, "%s:1: no line starts with %s; check `prefix`, and the file",
		    options->name, quoted(options->prefix).s);
}

int table_read(struct list_reading *reading, struct error *err)
{
	CLEANUP(free) char *copy = NULL;
	struct lines lines = { .rest = { reading->data, reading->data + reading->size } };
	struct table table = { .reading = reading,
			       .rows = { .reading = reading, .column = reading->options->column } };
	int rc = text_plain_punctuation(lines.rest, &copy, err);

	if (regcomp(&table.no_title, NO_TITLE, REG_EXTENDED | REG_ICASE | REG_NOSUB))
		abort();
	if (copy)
		lines.rest = (struct slice){ copy, copy + reading->size };
	while (!rc && lines_next(&lines))
		rc = take_line(&table, &lines, err);
	regfree(&table.no_title);
	return rc ?: check_has_rows(&table, err) ?: rows_finish(&table.rows, err);
}
