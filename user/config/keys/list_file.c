// SPDX-License-Identifier: MIT
/* Reads and prints {file: NAME}, with the options that say how the file is read. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "config/lists/list_file.h"
#include "config/schema.h"

#define MAX_COLUMN 1000
#define MAX_SKIP_BAD 1000000
#define MAX_WORDS 4096

static const struct keyword format_keywords[] = {
	{ "lines", LIST_LINES },
	{ "json", LIST_JSON },
	{ "mmdb", LIST_MMDB },
	{ 0 },
};

static const struct {
	const char *key;
	unsigned int formats; /* a bit for each that takes the key */
} format_keys[] = {
	{ "skip_bad", 1 << LIST_LINES | 1 << LIST_JSON },
	{ "column", 1 << LIST_LINES },
	{ "prefix", 1 << LIST_LINES },
	{ "where", 1 << LIST_JSON },
	{ "key", 1 << LIST_JSON },
	{ "country", 1 << LIST_MMDB },
	{ "asn", 1 << LIST_MMDB },
};

static const char *keep(struct reader *reader, const char *text)
{
	return files_keep(reader->config->files, xstrdup(text));
}

static int read_file_name(struct reader *reader, const struct node *value, void *name)
{
	if (read_scalar(reader, value, "a path"))
		return -EINVAL;
	if (reader->is_excerpt)
		return fail_at(
			reader, value,
			"only the rules file can name a list file; write the addresses here");
	if (strstr(value->text, "://"))
		return fail_at(reader, value, "list %s is a URL; download it, and name the file",
			       quoted(value->text).s);
	*(const char **)name = files_path(reader->config->files, value->text);
	return 0;
}

static int read_format(struct reader *reader, const struct node *value, void *format)
{
	return read_keyword(reader, value, format_keywords, format);
}

static int write_format(struct writer *writer, const void *format)
{
	return write_choice(writer, format_keywords, *(const enum list_format *)format);
}

static int read_skip_bad(struct reader *reader, const struct node *value, void *count)
{
	return read_number(reader, value, 0, MAX_SKIP_BAD, count);
}

static int read_column(struct reader *reader, const struct node *value, void *object)
{
	struct list_options *options = object;

	if (value->text[strspn(value->text, "0123456789-")]) {
		options->column_name = keep(reader, value->text);
		return 0;
	}
	return read_number(reader, value, 1, MAX_COLUMN, &options->column);
}

static int write_unless_zero(struct writer *writer, const void *number)
{
	return *(const uint32_t *)number ? write_uint32(writer, number) : 0;
}

static int write_column(struct writer *writer, const void *object)
{
	const struct list_options *options = object;

	return write_string(writer, &options->column_name) ?:
		       write_unless_zero(writer, &options->column);
}

static int read_prefix(struct reader *reader, const struct node *value, void *prefix)
{
	*(const char **)prefix = keep(reader, value->text);
	return read_scalar(reader, value, "the text with which a line starts");
}

static int add_word(struct reader *reader, const struct node *value, struct words *words,
		    const char *word)
{
	if (words->count == MAX_WORDS)
		return fail_at(reader, value, "%s is past the limit of %d values; name fewer",
			       reader->key, MAX_WORDS);
	/* The search is linear, so it counts against what aliases may expand to. */
	reader->bytes_read += words->count;
	if (!words_find(words, word))
		*array_append(words->items, words->count) = keep(reader, word);
	return 0;
}

static int read_word(struct reader *reader, const struct node *value, void *words)
{
	return read_scalar(reader, value, "text or a number") ?:
		       add_word(reader, value, words, value->text);
}

static int read_country(struct reader *reader, const struct node *value, void *words)
{
	const unsigned char *code = (const unsigned char *)value->text;

	if (!isalpha(code[0]) || !isalpha(code[1]) || code[2])
		return fail_value(reader, value, "two-letter codes such as [GB, \"NO\"]");
	return add_word(reader, value, words,
			text_format("%c%c", toupper(code[0]), toupper(code[1])).s);
}

static int read_asn(struct reader *reader, const struct node *value, void *words)
{
	const bool has_as = !strncasecmp(value->text, "AS", strlen("AS"));
	uint64_t number;

	if (!number_parse(value->text + (has_as ? strlen("AS") : 0), UINT32_MAX, &number))
		return fail_value(reader, value, "numbers such as [64500, AS64501]");
	return add_word(reader, value, words, text_format("%" PRIu64, number).s);
}

static int read_words(struct reader *reader, const struct node *value, read_fn *read,
		      struct words *words)
{
	int rc = read_each(reader, value, read, words);

	files_keep(reader->config->files, words->items);
	if (!rc && !words->count)
		return fail_at(reader, value, "%s is empty; give it a value", reader->key);
	return rc;
}

static int read_keys(struct reader *reader, const struct node *value, void *words)
{
	return read_words(reader, value, read_word, words);
}

static int read_countries(struct reader *reader, const struct node *value, void *words)
{
	return read_words(reader, value, read_country, words);
}

static int read_asns(struct reader *reader, const struct node *value, void *words)
{
	return read_words(reader, value, read_asn, words);
}

static int write_words(struct writer *writer, const void *field)
{
	const struct words *words = field;
	int list = 0;

	/* Tools that read YAML 1.1 take a bare NO, which is Norway, for false. */
	for (size_t i = 0; i < words->count; i++)
		list = write_item(writer, list,
				  strcmp(words->items[i], "NO") != 0 ?
					  write_text(writer, words->items[i]) :
					  write_quoted(writer, words->items[i]));
	return list;
}

static int write_one_or_more(struct writer *writer, const void *field)
{
	const struct words *words = field;

	return words->count == 1 ? write_text(writer, words->items[0]) : write_words(writer, words);
}

static int read_where(struct reader *reader, const struct node *value, void *field)
{
	struct member_tests *where = field;
	int rc = 0;

	if (value->type != NODE_MAPPING || !value->count)
		return fail_value(reader, value, "members and values, such as {service: CDN}");
	where->count = value->count / 2;
	where->items =
		files_keep(reader->config->files, xcalloc(where->count, sizeof(*where->items)));
	for (size_t i = 0; !rc && i < where->count; i++) {
		where->items[i].member = keep(reader, value->items[2 * i]->text);
		rc = read_keys(reader, value->items[2 * i + 1], &where->items[i].values);
	}
	return rc;
}

static int write_where(struct writer *writer, const void *field)
{
	const struct member_tests *where = field;
	CLEANUP(free) struct key *keys = xcalloc(where->count + 1, sizeof(*keys));

	for (size_t i = 0; i < where->count; i++)
		keys[i] = (struct key){ where->items[i].member, .write = write_one_or_more,
					.offset = i * sizeof(struct member_test) +
						  offsetof(struct member_test, values) };
	return write_mapping(writer, keys, where->items, LAYOUT_INLINE);
}

const struct key list_file_keys[] = {
	{ "file", read_file_name, write_string, FIELD(list_options, name), .example = "list.txt" },
	{ "format", read_format, write_format, FIELD(list_options, format) },
	{ "column", read_column, write_column, WHOLE },
	{ "prefix", read_prefix, write_string, FIELD(list_options, prefix) },
	{ "where", read_where, write_where, FIELD(list_options, where) },
	{ "key", read_keys, write_one_or_more, FIELD(list_options, keys) },
	{ "country", read_countries, write_words, FIELD(list_options, countries) },
	{ "asn", read_asns, write_words, FIELD(list_options, asns) },
	{ "skip_bad", read_skip_bad, write_unless_zero, FIELD(list_options, skip_bad) },
	{ 0 },
};

int read_list_options(struct reader *reader, const struct node *node, struct list_options *options)
{
	if (read_mapping(reader, node, list_file_keys, options))
		return -EINVAL;

	const enum list_format format = list_file_format(options);

	for (size_t i = 0; i < ARRAY_SIZE(format_keys); i++) {
		const struct node *key = node_key(node, format_keys[i].key);

		if (key && !(format_keys[i].formats >> format & 1))
			return fail_at(
				reader, key,
				"key \"%s\" does not apply to a file that is read as %s; remove it, or add `format: %s`",
				format_keys[i].key, keyword_text(format_keywords, format),
				keyword_text(format_keywords,
					     __builtin_ctz(format_keys[i].formats)));
	}
	if (format == LIST_MMDB && !options->countries.count == !options->asns.count)
		return fail_at(
			reader, node,
			"a MaxMind DB takes either `country` or `asn`; give one, as in `country: [AQ]`");
	return 0;
}
