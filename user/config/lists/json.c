// SPDX-License-Identifier: MIT
/*
 * Parses a list that is one JSON document, or one on each line, for objects.c. It follows YAJL's
 * events, because a tree can take eighty times the memory of its text.
 */
#include <ctype.h>
#include <errno.h>
#include <yajl/yajl_parse.h>

#include "base/memory.h"
#include "config/lists/objects.h"

DEFINE_CLEANUP(yajl_handle, yajl_free)
DEFINE_CLEANUP(struct objects *, objects_free)

struct parser {
	struct objects *objects;
	int rc;
	yajl_handle yajl;
	const char *start;   /* of the text that YAJL has */
	const char *counted; /* how far lines have been counted */
	uint32_t line;
};

static uint32_t line_at(struct parser *parser, const char *place)
{
	for (; parser->counted < place; parser->counted++)
		parser->line += *parser->counted == '\n';
	return parser->line;
}

static uint32_t line_reached(struct parser *parser)
{
	return line_at(parser, parser->start + yajl_get_bytes_consumed(parser->yajl));
}

/* Returns what YAJL wants to hear: whether to go on. */
static int pass_on(struct parser *parser, enum json_event event, const void *text, size_t length)
{
	const struct slice slice = { text, (const char *)text + length };

	parser->rc = objects_take(parser->objects, event, slice, line_reached(parser));
	return !parser->rc;
}

static int on_string(void *parser, const unsigned char *text, size_t length)
{
	return pass_on(parser, EVENT_STRING, text, length);
}

static int on_name(void *parser, const unsigned char *text, size_t length)
{
	return pass_on(parser, EVENT_NAME, text, length);
}

static int on_number(void *parser, const char *text, size_t length)
{
	return pass_on(parser, EVENT_LITERAL, text, length);
}

static int on_boolean(void *parser, int is_true)
{
	const char *text = is_true ? "true" : "false";

	return pass_on(parser, EVENT_LITERAL, text, strlen(text));
}

static int on_object(void *parser)
{
	return pass_on(parser, EVENT_OBJECT, "", 0);
}

static int on_array(void *parser)
{
	return pass_on(parser, EVENT_ARRAY, "", 0);
}

static int on_end(void *parser)
{
	return pass_on(parser, EVENT_END, "", 0);
}

/* Returns whether @text is JSON. If it is not, or objects.c fails, @err says why. */
static bool parse(struct parser *parser, struct slice text, struct error *err)
{
	static const yajl_callbacks callbacks = {
		.yajl_boolean = on_boolean,
		.yajl_number = on_number,
		.yajl_string = on_string,
		.yajl_start_map = on_object,
		.yajl_map_key = on_name,
		.yajl_end_map = on_end,
		.yajl_start_array = on_array,
		.yajl_end_array = on_end,
	};
	CLEANUP(yajl_free) yajl_handle yajl = yajl_alloc(&callbacks, NULL, parser);

	yajl_config(yajl, yajl_allow_multiple_values, true);
	parser->yajl = yajl;
	parser->start = text.start;

	yajl_status status =
		yajl_parse(yajl, (const unsigned char *)text.start, text.end - text.start);

	line_reached(parser);
	if ((status ?: yajl_complete_parse(yajl)) != yajl_status_error)
		return true;

	unsigned char *cause = yajl_get_error(yajl, false, NULL, 0);

	error_set(
		err,
		"this is not valid JSON (%s); fetch the file again, or add `format: lines` if it is plain text",
		slice_text(slice_of((const char *)cause)).s);
	yajl_free_error(yajl, cause);
	return false;
}

/* Returns the newline before the next line that opens an object, or the end of @text. */
static const char *next_object(const char *text)
{
	while (*(text = strchrnul(text, '\n')) && *text_skip_bom(text + 1) != '{')
		text++;
	return text;
}

/* Within one document, a comma would stand between two objects. */
static bool has_object_on_each_line(const char *text)
{
	for (const char *at = text; *(at = next_object(at)); at++) {
		const char *last = at;

		while (last > text && isspace((unsigned char)*last))
			last--;
		if (*last == '}')
			return true;
	}
	return false;
}

int json_list_read(struct list_reading *reading, struct error *err)
{
	CLEANUP(objects_free) struct objects *objects = objects_new(reading, err);
	struct parser parser = { .objects = objects, .counted = reading->data, .line = 1 };
	/* Only such a file can lose a line, and keep the meaning of the rest. */
	const bool by_line = has_object_on_each_line(reading->data);
	const char *at = reading->data;

	while (!parser.rc && *(at = text_skip_bom(at + strspn(at, WHITE_SPACE)))) {
		const struct slice text = { at, by_line ? next_object(at) : strchr(at, '\0') };
		const uint32_t line = line_at(&parser, at);

		at = text.end;
		if (parse(&parser, text, err))
			continue;
		objects_discard(objects);
		parser.rc = by_line ? reading_skip(reading, line, err) :
				      reading_fail(reading, parser.line, -EINVAL, err);
	}
	return parser.rc ?: objects_finish(objects);
}
