// SPDX-License-Identifier: MIT
/* Recognises common mistakes in the line that libyaml complains of. */
#include "config/yaml/syntax.h"

#include <errno.h>
#include <string.h>

#include "base/keywords.h"
#include "base/memory.h"

static const char *next_line(const char *text)
{
	text += strcspn(text, "\r\n");
	return text + (text[0] == '\r' && text[1] == '\n' ? 2 : text[0] != '\0');
}

/* @number counts from 0, as libyaml's marks do. */
static char *copy_line(const struct file *file, size_t number)
{
	const char *line = file->data;

	while (number--)
		line = next_line(line);
	return xasprintf("%.*s", (int)strcspn(line, "\r\n"), line);
}

/*
 * Finds an unquoted IPv6 address that YAML misreads: one that starts or ends with a colon, or
 * "[ADDRESS]:PORT".
 */
static bool find_misread_address(const char *line, struct text *out)
{
	static const char separators[] = " \t,[]{}";
	const char *word = line + strspn(line, separators);

	while (*word && *word != '#') {
		size_t length = strcspn(word, separators);
		const char *end = word + length;
		struct range range;
		struct error unused;

		if (copy_trimmed(word, length, out) && strchr(out->s, ':')) {
			bool has_port = word > line && word[-1] == '[' && !strncmp(end, "]:", 2);

			if ((has_port || word[0] == ':' || end[-1] == ':') &&
			    !range_parse(out->s, &range, &unused))
				return !has_port ||
				       copy_trimmed(word - 1,
						    length + 2 + strcspn(end + 1, separators), out);
		}
		word = end + strspn(end, separators);
	}
	return false;
}

static int fail_encoding(const yaml_parser_t *parser, const struct file *file, struct error *err)
{
	const char *bad = file->data + parser->problem_offset;
	size_t line = 1;

	for (const char *at = file->data; at < bad; at++)
		line += *at == '\n';
	return fail(err, EINVAL, "%s:%zu: %s; save the file as plain UTF-8 text", file->path, line,
		    parser->problem_value ? parser->problem : "a NUL byte");
}

/* A URL can hold a secret, as that of `notify` does, and this error may be logged. */
static void hide_url(char *line)
{
	char *slashes = strstr(line, "://");

	if (slashes)
		slashes[strlen("://")] = '\0';
}

int fail_syntax(const yaml_parser_t *parser, const struct file *file, struct error *err)
{
	size_t number = parser->problem_mark.line, opened = parser->context_mark.line;
	const char *remedy = "check the indentation, brackets and quotes";
	CLEANUP(free) char *line = NULL;
	struct text address;

	if (parser->error == YAML_READER_ERROR)
		return fail_encoding(parser, file, err);
	/*
	 * libyaml notices an open quote or a key without a colon only lines later, so blame the
	 * line where it began.
	 */
	if (parser->context &&
	    (strstr(parser->context, "quoted") || strstr(parser->context, "key")))
		number = opened;
	line = copy_line(file, number);
	/*
	 * A key with a no-break space after its colon is read as text that continues on the next
	 * line, so the mistake may be in the line above.
	 */
	if (number && !strstr(line, NO_BREAK_SPACE)) {
		CLEANUP(free) char *above = copy_line(file, number - 1);

		if (strstr(above, ":" NO_BREAK_SPACE)) {
			free(line);
			line = take_pointer(above);
			number--;
		}
	}
	hide_url(line);
	if (find_misread_address(line, &address))
		return fail(err, EINVAL, "%s:%zu: " QUOTE_IT, file->path, number + 1, address.s,
			    address.s);
	if (memchr(line, '\t', strspn(line, " \t-")))
		remedy = "indent with spaces, not tabs";
	else if (strstr(line, NO_BREAK_SPACE))
		remedy = "replace the no-break space with a plain one";
	else if (!strncmp(line, "```", strlen("```")))
		remedy = "remove the Markdown fence lines";
	else if (strstr(parser->problem, "expected ':'"))
		remedy = "write `key: value` or `- item`, with the space";
	else if (parser->context && strstr(parser->context, "flow") && opened != number)
		return fail(
			err, EINVAL,
			"%s:%zu: not valid YAML: %s; what opens here lacks a comma or its closing bracket by line %zu",
			file->path, opened + 1, parser->problem, number + 1);
	return fail(err, EINVAL, "%s:%zu: %s is not valid YAML: %s; %s", file->path, number + 1,
		    quoted(line + strspn(line, " \t")).s, parser->problem, remedy);
}
