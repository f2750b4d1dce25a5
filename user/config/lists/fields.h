/* SPDX-License-Identifier: MIT */
/* Splits a line into fields or words. A separator inside double quotes is text. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/text.h"

/* Text without a NUL of its own. */
struct slice {
	const char *start, *end;
};

/* These separate the fields of a table, and the first that a line has counts. */
#define TABLE_SEPARATORS "\t|;,"
#define BLANK_SEPARATOR ' ' /* for any other line; a run of blanks is one separator */
#define BETWEEN_FIELDS " \"'" TABLE_SEPARATORS

static inline struct slice slice_of(const char *text)
{
	return (struct slice){ text, text + strlen(text) };
}

static inline bool slice_is_empty(struct slice text)
{
	return text.start == text.end;
}

bool slice_equals(struct slice a, struct slice b);
bool slice_starts_with(struct slice text, struct slice start);
size_t slice_count(struct slice text, char character);

/* Returns whether @text has more than punctuation. */
bool slice_has_word(struct slice text);

/* Returns the first @character in @text that is outside double quotes, or the text's end. */
const char *slice_find(struct slice text, char character);

/* Returns the first character of @text that is not among @characters, or the text's end. */
const char *slice_skip(struct slice text, const char *characters);

/* Returns @text without the blanks and quotes around it. */
struct slice slice_trim(struct slice text);

/* Returns a copy of @text, cut to fit. */
struct text slice_text(struct slice text);

char fields_separator(struct slice line);

/* Takes the next field off @rest, and trims it. After the last, the start of @rest is NULL. */
struct slice fields_take(struct slice *rest, char separator);

/* Takes the next word off @rest, with the @name= before it. What is in double quotes is one word.
 */
struct slice words_take(struct slice *rest, struct slice *name);

/* Returns the number of the field that holds the character at @place, from 1. */
uint32_t fields_column_at(struct slice line, char separator, const char *place);
