/* SPDX-License-Identifier: MIT */
/* Splits text into lines, and finds their comments. */
#pragma once

#include "base/error.h"
#include "config/lists/fields.h"

struct lines {
	struct slice rest;	 /* A NUL must follow it. */
	const char *next_return; /* the first CR that is not behind it, or the end */
	uint32_t passed_count;
	uint32_t semicolon_fields; /* of the last line that was no comment, or 0 */
	uint32_t number;	   /* of @line */
	struct slice line;	   /* without the blanks around it */
};

/* Moves to the next line that is not blank. Returns false at the end. */
bool lines_next(struct lines *lines);

/* Extends the line by those in which a quoted field goes on, in a table with @separator. */
void lines_join_quoted(struct lines *lines, char separator);

struct slice lines_without_comment(struct lines *lines);

/* If @text has typographic blanks, dashes or quotes, gives a *@copy with plain ones. */
int text_plain_punctuation(struct slice text, char **copy, struct error *err);
