/* SPDX-License-Identifier: MIT */
/* Splits a line into fields. A separator inside double quotes is text. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

/* Text without a NUL of its own. */
struct slice {
	const char *start, *end;
};

/* These separate the fields of a table, and the first that a line has counts. */
#define TABLE_SEPARATORS "\t|;,"
#define BLANK_SEPARATOR ' ' /* for any other line; a run of blanks is one separator */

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

/* Returns the number of the field that holds the character at @place, from 1. */
uint32_t fields_column_at(struct slice line, char separator, const char *place);
