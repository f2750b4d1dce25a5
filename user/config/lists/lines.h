/* SPDX-License-Identifier: MIT */
/* Splits text into lines, and finds their comments. */
#pragma once

#include "base/error.h"
#include "config/lists/fields.h"

struct lines {
	struct slice rest;	   /* A NUL must follow it. */
	uint32_t semicolon_fields; /* of the last line that was no comment, or 0 */
	uint32_t number;	   /* of @line */
	struct slice line;	   /* without the blanks around it */
};

/* Moves to the next line that is not blank. Returns false at the end. */
bool lines_next(struct lines *lines);

/* Returns whether @line leaves a quoted field open, in a table with @separator. */
bool line_ends_in_quotes(struct slice line, char separator);

struct slice lines_without_comment(struct lines *lines);

/* If @text has typographic blanks, dashes or quotes, gives a *@copy with plain ones. */
int text_plain_punctuation(struct slice text, char **copy, struct error *err);
