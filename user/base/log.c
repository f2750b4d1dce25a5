// SPDX-License-Identifier: MIT
/* Formats each log line whole, so that it goes out in one write. */
#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

#define LINE_BYTES 2048

static change_observer *observer_of_changes;
static void *observer_context;

void log_line(const char *level, const char *format, ...)
{
	char line[LINE_BYTES], shown[sizeof(line)];
	va_list args;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	text_escape(shown, sizeof(shown), line);
	fprintf(stderr, "%s%s\n", level, shown);
}

void log_change(const char *format, ...)
{
	char line[LINE_BYTES];
	va_list args;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	log_info("%s", line);
	if (observer_of_changes)
		observer_of_changes(observer_context, line);
}

void log_observe_changes(change_observer *observer, void *context)
{
	observer_of_changes = observer;
	observer_context = context;
}
