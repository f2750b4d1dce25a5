// SPDX-License-Identifier: MIT
#include "config/lists/list_file.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#include "config/lists/fields.h"

static bool name_is_like(const struct list_options *options, const char *pattern)
{
	return !fnmatch(pattern, options->name, FNM_CASEFOLD | FNM_EXTMATCH);
}

enum list_format list_file_format(const struct list_options *options)
{
	if (options->format)
		return options->format;
	if (name_is_like(options, "*.json?(.gz)"))
		return LIST_JSON;
	return name_is_like(options, "*.mmdb?(.gz)") ? LIST_MMDB : LIST_LINES;
}

int reading_add(struct list_reading *reading, struct range range, uint32_t line, struct error *err)
{
	range.line = line;
	range.part = reading->list->part_count - 1;

	int rc = list_add(reading->list, &range, reading->room, err);

	if (rc)
		return fail(err, -rc, "%s: %s", list_place(reading->list, &range).text, err->text);
	reading->entry_count++;
	return 0;
}

int reading_fail(const struct list_reading *reading, uint32_t line, int rc, struct error *err)
{
	return fail(err, -rc, "%s:%u: %s", reading->options->name, line, err->text);
}

int reading_doubt(struct list_reading *reading, uint32_t line, struct error *err)
{
	const int rc = reading_fail(reading, line, -EINVAL, err);

	if (!reading->was_in_force)
		return rc;
	if (!reading->fault.text[0])
		reading->fault = *err;
	return 0;
}

int reading_skip(struct list_reading *reading, uint32_t line, struct error *err)
{
	const struct list_options *options = reading->options;

	if (reading->skipped_count == options->skip_bad) {
		if (options->skip_bad)
			error_set(err, "%s (`skip_bad: %u` is used up)", err->text,
				  options->skip_bad);
		return reading_doubt(reading, line, err);
	}
	if (!reading->skipped_count++)
		error_set(&reading->first_skipped, "%s:%u: %s", options->name, line, err->text);
	return 0;
}

static bool looks_like_json(const char *text)
{
	if (*text != '{' && *text != '[')
		return false;
	text += 1 + strspn(text + 1, WHITE_SPACE);
	return *text && strchr("\"{[]}", *text);
}

/* Any text may hold addresses, so what is not a list of lines must not be read as one. */
static int read_text(struct list_reading *reading, enum list_format format, struct error *err)
{
	const char *text = text_skip_bom(reading->data);

	reading->size -= text - reading->data;
	reading->data = text;
	text += strspn(text, WHITE_SPACE);
	if (*text == '<' || strlen(reading->data) < reading->size) {
		error_set(
			err,
			"the file is not a list in UTF-8 text: it has markup or a NUL byte, and is perhaps an HTML page, an archive or UTF-16; check the download, or unpack it. A MaxMind DB needs `format: mmdb`");
		if (reading_doubt(reading,
				  *text == '<' ? 1 : 1 + slice_count(slice_of(reading->data), '\n'),
				  err))
			return -EINVAL;
	}
	if (format == LIST_LINES && !reading->options->format && looks_like_json(text))
		return fail(err, EINVAL,
			    "%s:1: the file is JSON; if it is the list, add `format: json`",
			    reading->options->name);
	/* Snapshots of releases up to 0.2.0 may hold lines under a name like x.json. */
	if (format == LIST_JSON && reading->was_in_force && *text != '{' && *text != '[') {
		error_set(err, "the file is not JSON; if it is plain text, add `format: lines`");
		reading_doubt(reading, 1, err);
		format = LIST_LINES;
	}
	return format == LIST_JSON ? json_list_read(reading, err) : table_read(reading, err);
}

int list_file_read(struct list_reading *reading, struct error *err)
{
	const enum list_format format = list_file_format(reading->options);
	int rc = format == LIST_MMDB ? mmdb_read(reading, err) : read_text(reading, format, err);

	if (!rc && reading->fault.text[0] && !reading->entry_count && format != LIST_JSON)
		return fail(err, EINVAL, "%s", reading->fault.text);
	if (rc || !reading->skipped_count)
		return rc;
	/* A server's short apology must not pass for an empty list. */
	if (!reading->entry_count)
		return fail(err, EINVAL, "%s (no line is good, so `skip_bad` does not apply)",
			    reading->first_skipped.text);
	error_set(&reading->warning, "skipped %zu bad line%s; the first is %s",
		  reading->skipped_count, reading->skipped_count == 1 ? "" : "s",
		  reading->first_skipped.text);
	return 0;
}
