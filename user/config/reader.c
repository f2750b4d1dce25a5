// SPDX-License-Identifier: MIT
/* Walks the YAML tree by the tables of keys, and reads the common kinds of value. */
#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "config/schema.h"

int locate(struct reader *reader, const struct node *node, int rc)
{
	return rc ? fail_at(reader, node, "%s", reader->err->text) : 0;
}

void warn_at(struct reader *reader, const struct node *node, const char *text)
{
	struct config *config = reader->config;
	char *warning = xasprintf("%s:%u: %s", node->path, node->line, text);

	text_make_printable(warning);
	*array_append(config->warnings, config->warning_count) = files_keep(config->files, warning);
}

int fail_value(struct reader *reader, const struct node *node, const char *wanted)
{
	struct text got = quoted(node->text);

	if (node->type == NODE_NULL)
		return fail_at(reader, node, "%s has no value; it takes %s", reader->key, wanted);
	if (node->type == NODE_LIST)
		got = text_format("a list");
	if (node->type == NODE_MAPPING && node->count)
		got = text_format("a mapping with the key %s", quoted(node->items[0]->text).s);
	else if (node->type == NODE_MAPPING)
		got = text_format("{}");
	return fail_at(reader, node, "%s takes %s, not %s", reader->key, wanted, got.s);
}

int read_scalar(struct reader *reader, const struct node *node, const char *wanted)
{
	return node->text[0] && node->type == NODE_SCALAR ? 0 : fail_value(reader, node, wanted);
}

int read_number(struct reader *reader, const struct node *node, uint32_t min, uint32_t max,
		uint32_t *out)
{
	uint64_t number;

	if (!number_parse(node->text, max, &number) || number < min)
		return fail_value(reader, node,
				  text_format("a whole number from %u to %u", min, max).s);
	*out = number;
	return 0;
}

int read_keyword(struct reader *reader, const struct node *node, const struct keyword *keywords,
		 unsigned int *out)
{
	return read_scalar(reader, node, text_format("a word such as %s", keywords->word).s) ?:
		       locate(reader, node,
			      keyword_parse(keywords, text_format("%s value", reader->key).s,
					    node->text, out, reader->err));
}

int read_duration(struct reader *reader, const struct node *node, void *out_ns)
{
	return read_scalar(reader, node, "a length of time such as 10m") ?:
		       locate(reader, node, duration_parse(node->text, out_ns, reader->err));
}

int read_path(struct reader *reader, const struct node *value, void *path)
{
	/* The error does not quote the value, which may be a private key. */
	if (strstr(value->text, "-----BEGIN"))
		return fail_at(reader, value, "%s takes a file's path, not its contents",
			       reader->key);
	if (read_scalar(reader, value, "a file's path"))
		return -EINVAL;
	*(const char **)path = files_path(reader->config->files, value->text);
	return 0;
}

static int check_known(struct reader *reader, const struct node *name, const struct key *keys)
{
	CLEANUP(free) const char **names = NULL;
	size_t count = 0;

	for (const struct key *key = keys; key->name; key++)
		if (!strcasecmp(key->name, name->text))
			return 0;
	if (strchr(name->text, ':'))
		return fail_at(reader, name, "unknown key %s; put a space after the colon",
			       quoted(name->text).s);
	if (isdigit((unsigned char)name->text[0]))
		return fail_at(
			reader, name,
			"%s is read as a key; write a list as [a, b], and a number without commas",
			quoted(name->text).s);
	for (const struct key *key = keys; key->name; key++)
		*array_append(names, count) = key->name;
	return locate(reader, name,
		      fail_unknown_word("key", name->text, names, count, reader->err));
}

/* Aliases can make a short file take long to read. */
static int count_text(struct reader *reader, const struct node *node)
{
	reader->bytes_read += strlen(node->text);
	if (reader->bytes_read <= (size_t)DOCUMENT_MAX_READ_MIB << 20)
		return 0;
	return fail_at(reader, node,
		       "aliases expand to more than the limit of %d MiB; repeat them less",
		       DOCUMENT_MAX_READ_MIB);
}

int read_mapping(struct reader *reader, const struct node *node, const struct key *keys,
		 void *object)
{
	const char *outer = reader->key;
	int rc = 0;

	if (node->type != NODE_MAPPING)
		return fail_value(reader, node,
				  text_format("keys and values, such as `%s: %s`", keys->name,
					      keys->example ?: "...")
					  .s);
	for (size_t i = 0; !rc && i < node->count; i += 2)
		rc = check_known(reader, node->items[i], keys);
	for (const struct key *key = keys; !rc && key->name; key++) {
		const struct node *value = node_value(node, key->name);

		reader->key = key->name;
		if (value)
			rc = count_text(reader, value) ?:
				     key->read(reader, value, (char *)object + key->offset);
		else if (key->example)
			rc = fail_at(reader, node, "key \"%s\" is missing; add it, as in `%s: %s`",
				     key->name, key->name, key->example);
	}
	reader->key = outer;
	return rc;
}

int read_each(struct reader *reader, const struct node *node, read_fn *read, void *object)
{
	struct {
		const struct node *const *next;
		size_t left;
	} levels[DOCUMENT_MAX_DEPTH + 1] = { { &node, 1 } };
	int depth = 0, rc = 0;

	while (!rc && depth >= 0) {
		const struct node *item;

		if (!levels[depth].left) {
			depth--;
			continue;
		}
		levels[depth].left--;
		item = *levels[depth].next++;
		if (++reader->items_read > DOCUMENT_MAX_VALUES)
			return fail_at(
				reader, node,
				"aliases expand to more than the limit of %d values; repeat them less",
				DOCUMENT_MAX_VALUES);
		if (item->type == NODE_LIST) {
			levels[++depth].next = item->items;
			levels[depth].left = item->count;
		} else if (item->type != NODE_NULL) {
			reader->values_read++;
			rc = count_text(reader, item) ?: read(reader, item, object);
		}
	}
	return rc;
}

int read_some(struct reader *reader, const struct node *value, read_fn *read, void *object)
{
	size_t before = reader->values_read;
	int rc = read_each(reader, value, read, object);

	if (!rc && reader->values_read == before)
		return fail_at(reader, value,
			       "%s is empty; give a value, or leave the key out to match any",
			       reader->key);
	return rc;
}
