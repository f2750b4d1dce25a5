// SPDX-License-Identifier: MIT
#include "cli/terminal.h"

#include <limits.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

struct screen screen_of_output(void)
{
	struct winsize size;

	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) || !size.ws_col || !size.ws_row)
		return (struct screen){ INT_MAX, INT_MAX };
	return (struct screen){ size.ws_col, size.ws_row };
}

/* The first row has @first_room columns left. */
static int wrap(const char *line, int first_room, int columns, int indent)
{
	int rows = 1;

	for (int room = first_room; room > 0 && strlen(line) > (size_t)room;
	     room = columns - indent) {
		const char *space = memrchr(line, ' ', room + 1);

		if (!space || space <= line + strspn(line, " "))
			break;
		printf("%.*s\n%*s", (int)(space - line), line, indent, "");
		line = space + strspn(space, " ");
		rows++;
	}
	puts(line);
	return rows;
}

int print_wrapped(const char *line, int columns, int indent)
{
	return wrap(line, columns, columns, indent);
}

int print_continued(const char *line, int columns, int indent)
{
	return wrap(line, columns - indent, columns, indent);
}
