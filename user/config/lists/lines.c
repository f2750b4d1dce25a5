// SPDX-License-Identifier: MIT
/* Splits a list into lines, and tells its rows from comments, titles and bad lines. */
#include "config/lists/lines.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "base/headroom.h"
#include "base/keywords.h"
#include "config/lists/rows.h"

#define MAX_LINE_KIB 64
#define MAX_TITLES 50
#define BLANKS " \t\v\f"

struct cursor {
	struct slice rest;
	const char *next_return; /* the first CR that is not behind it, or the end */
	uint32_t number;	 /* of @line */
	struct slice line;	 /* without the blanks around it */
};

static struct slice without_blanks(struct slice text)
{
	while (text.start < text.end && isspace((unsigned char)*text.start))
		text.start++;
	while (text.end > text.start && isspace((unsigned char)text.end[-1]))
		text.end--;
	return text;
}

/* Moves to the next line that is not blank. Returns false at the end. */
static bool next_line(struct cursor *cursor)
{
	while (cursor->rest.start < cursor->rest.end) {
		/* A byte order mark can start any line, because lists are often joined with cat. */
		const char *start = text_skip_bom(cursor->rest.start);

		if (!cursor->next_return || cursor->next_return < start)
			cursor->next_return =
				memchr(start, '\r', cursor->rest.end - start) ?: cursor->rest.end;

		const char *end =
			memchr(start, '\n', cursor->next_return - start) ?: cursor->next_return;

		cursor->rest.start =
			end + (end[0] == '\r' && end[1] == '\n' ? 2 : end < cursor->rest.end);
		cursor->number++;
		cursor->line = without_blanks((struct slice){ start, end });
		if (cursor->line.start < cursor->line.end)
			return true;
	}
	return false;
}

static int take_whole(struct slice line, entry_taker *take, void *argument, struct error *err)
{
	struct text entry;

	if (memchr(line.start, '\0', line.end - line.start))
		return fail(
			err, EINVAL,
			"a NUL byte, as in UTF-16 or a compressed file; save the list as plain UTF-8 text");
	line.end = slice_find((struct slice){ line.start, slice_find(line, '#') }, ';');
	if (slice_skip(line, BLANKS ",|") == line.end)
		return 0;
	if (!copy_trimmed(line.start, line.end - line.start, &entry))
		return fail(err, EINVAL, "%s is too long for an entry; write one on each line",
			    quoted(entry.s).s);

	int rc = take(entry.s, argument, err);

	if (rc == -EINVAL && !strchr(entry.s, '-') && strpbrk(entry.s, ", \t"))
		return fail(
			err, EINVAL,
			"%s is not one address, prefix or range; write one on each line, and start a comment with #",
			quoted(entry.s).s);
	return rc;
}

int lines_each_entry(const char *path, const char *data, size_t size, entry_taker *take,
		     void *argument, struct error *err)
{
	struct cursor cursor = { .rest = { data, data + size } };

	while (next_line(&cursor)) {
		int rc = take_whole(cursor.line, take, argument, err);

		if (rc)
			return fail(err, -rc, "%s:%u: %s", path, cursor.number, err->text);
	}
	return 0;
}

static bool has_entry(struct slice text)
{
	struct slice near_miss;
	struct entry entry;

	return entries_take(&text, &entry, &near_miss);
}

/* One semicolon between an entry and a sentence starts a comment. Any other separates fields. */
static bool starts_remark(struct slice line, const char *semicolon)
{
	const struct slice after = without_blanks((struct slice){ semicolon + 1, line.end });
	const struct slice word = { after.start, slice_find(after, ' ') };

	return after.start == after.end ||
	       (word.end < after.end && slice_find(after, ';') == after.end && !has_entry(word) &&
		has_entry((struct slice){ line.start, semicolon }));
}

static struct slice without_comment(const struct rows *rows, struct slice line)
{
	const char *mark = slice_find(line, '#');

	/* Before the entry, as in "64500,Net #1,192.0.2.1", it is part of a name. */
	if (mark > line.start && mark + 1 < line.end && isdigit((unsigned char)mark[1]) &&
	    !has_entry((struct slice){ line.start, mark }))
		mark = slice_find((struct slice){ mark + 1, line.end }, '#');
	line.end = mark;
	mark = memmem(line.start, line.end - line.start, "//", 2);
	if (mark && (mark == line.start || isspace((unsigned char)mark[-1])))
		line.end = mark;
	mark = slice_find(line, ';');
	/* At the start it is a comment too, unless the row needs it to have the header's fields. */
	if (mark < line.end &&
	    (mark > line.start ? starts_remark(line, mark) :
				 rows->separator != ';' || fields_column_at(line, ';', line.end) !=
								   rows->header_columns))
		line.end = mark;
	return without_blanks(line);
}

static bool starts_with(struct slice line, const char *prefix)
{
	return (size_t)(line.end - line.start) >= strlen(prefix) &&
	       !memcmp(line.start, prefix, strlen(prefix));
}

/* Publishers often put the header in a comment, so any line before the rows may name the column. */
static void look_for_column(struct rows *rows, struct slice line, const char *name)
{
	line.start = slice_skip(line, "# ");

	const char separator = fields_separator(line);

	for (uint32_t column = 1; line.start; column++)
		if (!strcasecmp(slice_text(fields_take(&line, separator)).s, name)) {
			rows->column = column;
			return;
		}
}

/* Returns whether @text has only punctuation, as a rule or a spreadsheet's empty row does. */
static bool is_empty(struct slice text)
{
	for (; text.start < text.end; text.start++)
		if (isalnum((unsigned char)*text.start) || *text.start & 0x80)
			return false;
	return true;
}

/* A mistyped address or a host name must not pass for a title. */
static bool could_be_title(struct slice text)
{
	const struct text title = slice_text(text);
	const char *mark = strpbrk(title.s, ".:");

	return strpbrk(title.s, " " TABLE_SEPARATORS) ||
	       (!isdigit((unsigned char)title.s[0]) && (!mark || !mark[1]));
}

struct lines {
	struct rows rows;
	struct row row;
	struct slice first_title, header;
	uint32_t first_title_line;
	size_t title_count, row_count, unchosen_count;
};

static void fail_no_address(const struct lines *lines, struct slice text, struct error *err)
{
	error_set(err, "%s holds no address such as 192.0.2.1 or 2001:db8::/32; %s",
		  quoted(slice_text(text).s).s,
		  lines->row_count ?
			  "remove the line, or choose the others with `prefix`" :
			  "host names and integers are not read, and no option settles that");
}

static int take_other_line(struct lines *lines, struct slice near_miss, struct error *err)
{
	const struct slice text = lines->row.text;
	const size_t length = text.end - text.start;
	struct list_reading *reading = lines->rows.reading;

	/* Tables that were joined with cat repeat their header. */
	if (is_empty(text) || (length == (size_t)(lines->header.end - lines->header.start) &&
			       !memcmp(text.start, lines->header.start, length)))
		return 0;
	if (!near_miss.start && !lines->row_count && lines->title_count < MAX_TITLES &&
	    could_be_title(text)) {
		if (!lines->title_count++) {
			lines->first_title = text;
			lines->first_title_line = lines->row.line;
		}
		lines->header = text;
		rows_take_header(&lines->rows, text);
		return 0;
	}
	if (slice_find(text, ' ') == text.end && kind_of_name(text) && strchr(":]", text.end[-1])) {
		error_set(
			err,
			"%s starts entries of another kind, and no option settles that; keep each kind in a file of its own",
			quoted(slice_text(text).s).s);
		return reading_doubt(reading, lines->row.line, err);
	}
	if (near_miss.start)
		entries_fail(near_miss, err);
	else
		fail_no_address(lines, text, err);
	return reading_skip(reading, lines->row.line, err);
}

static int take_line(struct lines *lines, const struct cursor *cursor, struct error *err)
{
	struct list_reading *reading = lines->rows.reading;
	const struct list_options *options = reading->options;
	struct slice rest, near_miss = { 0 };
	struct row *row = &lines->row;

	if (cursor->line.end - cursor->line.start > MAX_LINE_KIB << 10) {
		error_set(
			err,
			"the line is longer than the limit of %d KiB; write one entry on each line",
			MAX_LINE_KIB);
		return reading_doubt(reading, cursor->number, err);
	}
	rest = row->text = without_comment(&lines->rows, cursor->line);
	row->line = cursor->number;
	row->count = 0;
	if (options->column_name && !lines->row_count && !has_entry(row->text))
		look_for_column(&lines->rows, cursor->line, options->column_name);
	if (rest.start == rest.end)
		return 0;
	if (options->prefix && !starts_with(rest, options->prefix)) {
		lines->unchosen_count++;
		return 0;
	}
	while (row->count < ROW_MAX_ENTRIES &&
	       entries_take(&rest, &row->entries[row->count], &near_miss))
		row->count++;
	if (!row->count)
		return take_other_line(lines, near_miss, err);
	if (options->column_name && !lines->rows.column)
		return fail(
			err, EINVAL,
			"%s:%u: no header before this line has a column %s; check `column`, or give its number",
			options->name, row->line, quoted(options->column_name).s);
	lines->row_count++;
	return rows_add(&lines->rows, row, err);
}

/* A header alone is an empty table. Any other title may as well be "Not Found". */
static int check_has_rows(const struct lines *lines, struct error *err)
{
	const struct list_options *options = lines->rows.reading->options;

	for (size_t i = 0; i < ARRAY_SIZE(lines->rows.roles); i++)
		if (lines->rows.separator != BLANK_SEPARATOR && lines->rows.roles[i] &&
		    lines->rows.roles[i] != ROLE_NO_SIZE)
			return 0;
	if (lines->row_count)
		return 0;
	if (lines->title_count) {
		fail_no_address(lines, lines->first_title, err);
		return fail(err, EINVAL, "%s:%u: %s", options->name, lines->first_title_line,
			    err->text);
	}
	if (!lines->unchosen_count || lines->rows.reading->skipped_count)
		return 0;
	return fail(err, EINVAL, "%s:1: no line starts with %s; check `prefix`, and the file",
		    options->name, quoted(options->prefix).s);
}

/* In a table with a header, a quoted field may go on in later lines. Returns how many it takes. */
static uint32_t join_quoted_lines(struct cursor *cursor, char separator)
{
	const char *open = NULL;

	if (!separator || separator == BLANK_SEPARATOR)
		return 0;
	for (const char *at = cursor->line.start; (at = memchr(at, '"', cursor->line.end - at));
	     at++)
		open = open ? NULL : at;
	if (!open || (open > cursor->line.start && open[-1] != separator))
		return 0;

	const char *close = strchrnul(open + 1, '"');
	struct cursor ahead = *cursor;

	/* If that quote starts a field, this one was cut short instead. */
	if (!*close || (close[1] != separator && !strchr("\r\n", close[1])))
		return 0;
	while (ahead.rest.start <= close && next_line(&ahead))
		;
	ahead.line.start = cursor->line.start;

	const uint32_t more_lines = ahead.number - cursor->number;

	*cursor = ahead;
	cursor->number -= more_lines;
	return more_lines;
}

/* Text from a web page or a word processor has these. Each replacement is as long. */
static int plain_punctuation(const struct list_reading *reading, char **copy, struct error *err)
{
	static const char *const replacements[][2] = { { NO_BREAK_SPACE, "  " },
						       { "\u2013", " - " },
						       { "\u201c", "  \"" },
						       { "\u201d", "\"  " } };

	for (size_t i = 0; i < ARRAY_SIZE(replacements); i++) {
		const char *from = replacements[i][0];

		for (const char *at = reading->data; (at = strstr(at, from)); at++) {
			if (!*copy) {
				if (headroom_grow(copy, 0, reading->size + 1, err))
					return -ENOMEM;
				memcpy(*copy, reading->data, reading->size + 1);
			}
			memcpy(*copy + (at - reading->data), replacements[i][1], strlen(from));
		}
	}
	return 0;
}

int lines_read(struct list_reading *reading, struct error *err)
{
	CLEANUP(free) char *copy = NULL;
	int rc = plain_punctuation(reading, &copy, err);
	const char *text = copy ?: reading->data;
	struct cursor cursor = { .rest = { text, text + reading->size } };
	struct lines lines = { .rows = { .reading = reading, .column = reading->options->column } };

	while (!rc && next_line(&cursor)) {
		const uint32_t more_lines = join_quoted_lines(&cursor, lines.rows.separator);

		rc = take_line(&lines, &cursor, err);
		cursor.number += more_lines;
	}
	return rc ?: check_has_rows(&lines, err) ?: rows_finish(&lines.rows, err);
}
