/* SPDX-License-Identifier: MIT */
/* Formats the result of `top` as lines of text, for a pipe or for the live view. */
#pragma once

#include "observe/traffic/top_result.h"

enum line_style {
	LINE_PLAIN,
	LINE_ALERT, /* a refused source, or a state in which nothing is refused */
	LINE_HEADING,
};

typedef void line_handler(const char *line, enum line_style style);

/* Calls @handler for each line. Columns that do not fit in @width are left out. */
void top_table(const struct top_result *top, int width, line_handler *handler);
