// SPDX-License-Identifier: MIT
#include "config/lists/fields.h"

#include <ctype.h>

#include "base/keywords.h"

#define BETWEEN_WORDS " =()[]{}':" TABLE_SEPARATORS

bool slice_starts_with(struct slice text, struct slice start)
{
	return slice_is_empty(start) || (text.end - text.start >= start.end - start.start &&
					 !memcmp(text.start, start.start, start.end - start.start));
}

bool slice_equals(struct slice a, struct slice b)
{
	return a.end - a.start == b.end - b.start && slice_starts_with(a, b);
}

bool slice_has_word(struct slice text)
{
	for (; text.start < text.end; text.start++)
		if (isalnum((unsigned char)*text.start) || *text.start & 0x80)
			return true;
	return false;
}

size_t slice_count(struct slice text, char character)
{
	size_t count = 0;

	for (; text.start < text.end; text.start++)
		count += *text.start == character;
	return count;
}

const char *slice_find(struct slice text, char character)
{
	const char *found = memchr(text.start, character, text.end - text.start);

	while (found) {
		const char *open = memchr(text.start, '"', found - text.start);
		const char *close = open ? memchr(open + 1, '"', text.end - open - 1) : NULL;

		/* A lone quote is plain text, because publishers cut long names short. */
		if (!close)
			return found;
		text.start = close + 1;
		if (found < close)
			found = memchr(text.start, character, text.end - text.start);
	}
	return text.end;
}

const char *slice_skip(struct slice text, const char *characters)
{
	while (text.start < text.end && strchr(characters, *text.start))
		text.start++;
	return text.start;
}

struct slice slice_trim(struct slice text)
{
	static const char padding[] = " \t\"'";

	text.start = slice_skip(text, padding);
	while (text.end > text.start && strchr(padding, text.end[-1]))
		text.end--;
	return text;
}

struct text slice_text(struct slice text)
{
	struct text copy;

	copy_trimmed(text.start, text.end - text.start, &copy);
	return copy;
}

char fields_separator(struct slice line)
{
	for (const char *separator = TABLE_SEPARATORS; *separator; separator++)
		if (slice_find(line, *separator) < line.end)
			return *separator;
	return BLANK_SEPARATOR;
}

struct slice fields_take(struct slice *rest, char separator)
{
	const struct slice field = { rest->start, slice_find(*rest, separator) };

	rest->start = field.end < rest->end ? field.end + 1 : NULL;
	if (rest->start && separator == BLANK_SEPARATOR)
		rest->start = slice_skip(*rest, " \t");
	return slice_trim(field);
}

struct slice words_take(struct slice *rest, struct slice *name)
{
	struct slice word = { 0 };

	do {
		*name = word;
		word.start = word.end = slice_skip(*rest, BETWEEN_WORDS);
		while (word.end < rest->end && !strchr(BETWEEN_WORDS, *word.end))
			word.end = *word.end == '"' ?
					   slice_find((struct slice){ word.end, rest->end }, ' ') :
					   word.end + 1;
		rest->start = word.end;
	} while (word.end < rest->end && *word.end == '=');
	return slice_trim(word);
}

uint32_t fields_column_at(struct slice line, char separator, const char *place)
{
	uint32_t column = 0;

	for (; line.start && line.start <= place; column++)
		fields_take(&line, separator);
	return column;
}
