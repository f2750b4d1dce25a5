/* SPDX-License-Identifier: MIT */
/* Fits lines of text to the terminal that standard output goes to. */
#pragma once

#include <stdio.h>

#include "base/text.h"

#define PROMPT_ROWS 2 /* that a command leaves free, if it fits its output to the screen */

struct screen {
	int columns, rows; /* Both are INT_MAX if the output is no terminal. */
};

struct screen screen_of_output(void);

/*
 * Prints @line and a newline. It breaks at a space where @columns would be exceeded, and goes on
 * after @indent spaces. Returns how many rows that took.
 */
int print_wrapped(const char *line, int columns, int indent);

/* Like print_wrapped(), in a row whose first @indent columns have been printed. */
int print_continued(const char *line, int columns, int indent);

/* Returns how many rows print_wrapped() would take. */
int count_wrapped(const char *line, int columns, int indent);

/* Returns @text, whose end is replaced by "..." if it does not fit. */
struct text text_cut(const char *text, int columns);
