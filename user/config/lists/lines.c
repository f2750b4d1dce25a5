// SPDX-License-Identifier: MIT
#include "config/lists/lines.h"

#include <ctype.h>
#include <errno.h>

#include "base/headroom.h"
#include "base/keywords.h"
#include "config/lists/entries.h"

static struct slice without_blanks(struct slice text)
{
	while (text.start < text.end && isspace((unsigned char)*text.start))
		text.start++;
	while (text.end > text.start && isspace((unsigned char)text.end[-1]))
		text.end--;
	return text;
}

bool lines_next(struct lines *lines)
{
	while (lines->rest.start < lines->rest.end) {
		/* A byte order mark can start any line, because lists are often joined with cat. */
		const char *start = text_skip_bom(lines->rest.start);
		const char *end = start + strcspn(start, "\r\n");

		lines->rest.start =
			end + (end[0] == '\r' && end[1] == '\n' ? 2 : end < lines->rest.end);
		lines->number++;
		lines->line = without_blanks((struct slice){ start, end });
		if (lines->line.start < lines->line.end)
			return true;
	}
	return false;
}

bool line_ends_in_quotes(struct slice line, char separator)
{
	const char *open = NULL;

	for (const char *at = line.start; (at = memchr(at, '"', line.end - at)); at++)
		open = open ? NULL : at;
	return open && separator != BLANK_SEPARATOR &&
	       (open == line.start || open[-1] == separator);
}

/* One semicolon between an entry and a sentence starts a comment. Any other separates fields. */
static bool starts_remark(struct slice line, const char *semicolon)
{
	const struct slice after = without_blanks((struct slice){ semicolon + 1, line.end });
	const struct slice word = { after.start, slice_find(after, ' ') };

	return after.start == after.end ||
	       (word.end < after.end && slice_find(after, ';') == after.end &&
		!entries_exist(word) && entries_exist((struct slice){ line.start, semicolon }));
}

/* One at the start does too, unless the line is a table's row whose first field is empty. */
static bool starts_row(struct slice line, uint32_t fields_above)
{
	const char *word = slice_skip(line, ";"),
		   *next = slice_find((struct slice){ word, line.end }, ';');

	if (fields_above)
		return fields_column_at(line, ';', line.end) == fields_above;
	return next < line.end && !isspace((unsigned char)*word) &&
	       !isspace((unsigned char)next[-1]);
}

struct slice lines_without_comment(struct lines *lines)
{
	struct slice line = lines->line;
	const char *mark = slice_find(line, '#');

	/* Before the entry, as in "64500,Net #1,192.0.2.1", it is part of a name. */
	if (mark > line.start && mark + 1 < line.end && isdigit((unsigned char)mark[1]) &&
	    !entries_exist((struct slice){ line.start, mark }))
		mark = slice_find((struct slice){ mark + 1, line.end }, '#');
	line.end = mark;
	mark = memmem(line.start, line.end - line.start, "//", 2);
	if (mark && (mark == line.start || isspace((unsigned char)mark[-1])))
		line.end = mark;
	mark = slice_find(line, ';');
	if (mark < line.end && (mark > line.start ? starts_remark(line, mark) :
						    !starts_row(line, lines->semicolon_fields)))
		line.end = mark;
	if (slice_is_empty(line))
		return line;

	const uint32_t count = mark < line.end ? fields_column_at(line, ';', line.end) : 1;

	/* Rows of two fields, without a header, may as well be entries with comments. */
	if (count != lines->semicolon_fields)
		lines->semicolon_fields = count == 2 && entries_exist(line) ? 1 : count;
	return without_blanks(line);
}

/* Text from a web page or a word processor has these. Each replacement is as long. */
int text_plain_punctuation(struct slice text, char **copy, struct error *err)
{
	static const char *const replacements[][2] = { { NO_BREAK_SPACE, "  " },
						       { "\u2013", " - " },
						       { "\u2014", " - " },
						       { "\u201c", "  \"" },
						       { "\u201d", "\"  " } };

	for (size_t i = 0; i < ARRAY_SIZE(replacements); i++) {
		const char *from = replacements[i][0];

		for (const char *at = text.start; (at = strstr(at, from)); at++) {
			if (!*copy) {
				if (headroom_grow(copy, 0, text.end - text.start + 1, err))
					return -ENOMEM;
				memcpy(*copy, text.start, text.end - text.start + 1);
			}
			memcpy(*copy + (at - text.start), replacements[i][1], strlen(from));
		}
	}
	return 0;
}
