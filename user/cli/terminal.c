// SPDX-License-Identifier: MIT
#include "cli/terminal.h"

#include <limits.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

struct screen screen_of_output(void)
{
	struct winsize size;

	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) || !size.ws_col || !size.ws_row)
		return (struct screen){ INT_MAX, INT_MAX };
	return (struct screen){ size.ws_col, size.ws_row };
}

/* The first row has @first_room columns left. Without @out, it only counts. */
static int wrap(FILE *out, const char *line, int first_room, int columns, int indent)
{
	int rows = 1;

	for (int room = first_room; room > 0 && strlen(line) > (size_t)room;
	     room = columns - indent) {
		const char *space = memrchr(line, ' ', room + 1);

		if (!space || space <= line + strspn(line, " "))
			break;
		if (out)
			fprintf(out, "%.*s\n%*s", (int)(space - line), line, indent, "");
		line = space + strspn(space, " ");
		rows++;
	}
	if (out)
		fprintf(out, "%s\n", line);
	return rows;
}

int print_wrapped(const char *line, int columns, int indent)
{
	return wrap(stdout, line, columns, columns, indent);
}

int print_continued(const char *line, int columns, int indent)
{
	return wrap(stdout, line, columns - indent, columns, indent);
}

int count_wrapped(const char *line, int columns, int indent)
{
	return wrap(NULL, line, columns, columns, indent);
}

struct text text_cut(const char *text, int columns)
{
	int length = MIN(columns, (int)sizeof(struct text) - 1);

	if (strlen(text) <= (size_t)length)
		return text_format("%s", text);
	length = MAX(length - (int)strlen("..."), 0);
	while (length && (text[length] & 0xc0) == 0x80)
		length--; /* A character of several bytes stays whole. */
	return text_format("%.*s...", length, text);
}
