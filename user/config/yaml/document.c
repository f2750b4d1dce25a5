// SPDX-License-Identifier: MIT
/*
 * Builds the tree from libyaml's events, because libyaml's own loader has no limits and lets an
 * alias form a cycle.
 */
#include "config/yaml/document.h"

#include <errno.h>
#include <search.h>
#include <string.h>

#include "base/keywords.h"
#include "base/memory.h"
#include "config/yaml/syntax.h"

#define MERGE_KEY "<<"
#define CORE_TAGS "tag:yaml.org,2002:"

struct anchor {
	char *name;
	const struct node *node;
};

struct builder {
	const struct file *file;
	struct document *document;
	struct error *err;
	uint32_t line; /* the line of the current event */
	struct node *open[DOCUMENT_MAX_DEPTH];
	size_t depth;
	void *anchors; /* a tree of struct anchor, for tsearch() */
	size_t anchor_count;
	size_t value_count;
};

#define fail_line(builder, line, format, ...) \
	fail((builder)->err, EINVAL, "%s:%u: " format, (builder)->file->path, line, ##__VA_ARGS__)

static const struct node *const *find_pair(const struct node *mapping, const char *key)
{
	for (size_t i = 0; mapping->type == NODE_MAPPING && i + 1 < mapping->count; i += 2)
		if (!strcasecmp(mapping->items[i]->text, key))
			return &mapping->items[i];
	return NULL;
}

const struct node *node_key(const struct node *mapping, const char *key)
{
	const struct node *const *pair = find_pair(mapping, key);

	return pair ? pair[0] : NULL;
}

const struct node *node_value(const struct node *mapping, const char *key)
{
	const struct node *const *pair = find_pair(mapping, key);

	return pair ? pair[1] : NULL;
}

bool reads_as_null(const char *text)
{
	return !*text || !strcmp(text, "~") || !strcasecmp(text, "null");
}

static int fail_too_deep(struct builder *builder)
{
	return fail_line(
		builder, builder->line,
		"lists and mappings are nested deeper than the limit of %d levels; flatten them",
		DOCUMENT_MAX_DEPTH);
}

static int check_key(struct builder *builder, const struct node *mapping, const struct node *key)
{
	if (strlen(key->text) > DOCUMENT_MAX_NAME_BYTES)
		return fail_line(builder, key->line, "key %s is longer than the limit of %d bytes",
				 quoted(key->text).s, DOCUMENT_MAX_NAME_BYTES);

	const struct node *earlier = node_key(mapping, key->text);

	if (key->type == NODE_LIST || key->type == NODE_MAPPING)
		return fail_line(
			builder, key->line,
			"a list or a mapping stands where a key belongs; check the brackets, and fill in any {{ template }}");
	if (earlier)
		return fail_line(builder, key->line,
				 "key %s is repeated, first on line %u; keep one",
				 quoted(key->text).s, earlier->line);
	if (mapping->count / 2 == DOCUMENT_MAX_KEYS)
		return fail_line(
			builder, key->line,
			"key %s is past the limit of %d in one mapping; write a list as [a, b]",
			quoted(key->text).s, DOCUMENT_MAX_KEYS);
	return 0;
}

static int add_item(struct builder *builder, struct node *parent, const struct node *item)
{
	if (parent->type == NODE_MAPPING && parent->count % 2 == 0 &&
	    check_key(builder, parent, item))
		return -EINVAL;
	if (++builder->value_count > DOCUMENT_MAX_VALUES)
		return fail_line(
			builder, builder->line,
			"the file has more than the limit of %d values; move long lists to list files, as {file: NAME}",
			DOCUMENT_MAX_VALUES);
	if (item->height >= DOCUMENT_MAX_DEPTH)
		return fail_too_deep(builder);
	if (parent->height <= item->height)
		parent->height = item->height + 1;
	*array_append(parent->items, parent->count) = item;
	return 0;
}

/* Adds a finished node to the list or mapping around it, or makes it the root. */
static int attach(struct builder *builder, const struct node *node)
{
	if (builder->depth)
		return add_item(builder, builder->open[builder->depth - 1], node);
	if (node->type == NODE_NULL)
		return 0;
	if (builder->document->root)
		return fail_line(
			builder, node->line,
			"a second YAML document starts here; remove the \"---\" and join the two");
	builder->document->root = node;
	return 0;
}

static int merge(struct builder *builder, struct node *mapping, const struct node *source)
{
	int rc = 0;

	if (source->type != NODE_MAPPING)
		return fail_line(builder, mapping->line,
				 "\"" MERGE_KEY "\" takes the alias of a mapping, such as *web");
	/* Keys that are there already cost time too. */
	builder->value_count += source->count / 2;
	for (size_t i = 0; !rc && i < source->count; i += 2)
		if (!find_pair(mapping, source->items[i]->text))
			rc = add_item(builder, mapping, source->items[i]) ?:
				     add_item(builder, mapping, source->items[i + 1]);
	return rc;
}

static int resolve_merge_key(struct builder *builder, struct node *mapping)
{
	const struct node *const *pair = find_pair(mapping, MERGE_KEY);
	const struct node *sources;
	size_t index;
	int rc = 0;

	if (!pair)
		return 0;
	sources = pair[1];
	index = pair - mapping->items;
	mapping->count -= 2;
	for (size_t i = index; i < mapping->count; i++)
		mapping->items[i] = mapping->items[i + 2];
	if (sources->type != NODE_LIST || sources->count > DOCUMENT_MAX_KEYS)
		return merge(builder, mapping, sources);
	for (size_t i = 0; !rc && i < sources->count; i++)
		rc = merge(builder, mapping, sources->items[i]);
	return rc;
}

static int compare_anchors(const void *a, const void *b)
{
	return strcmp(((const struct anchor *)a)->name, ((const struct anchor *)b)->name);
}

static void free_anchor(void *anchor)
{
	free(((struct anchor *)anchor)->name);
	free(anchor);
}

/* A later anchor replaces an earlier one of the same name. */
static void set_anchor(struct builder *builder, const char *name, const struct node *node)
{
	struct anchor *anchor = xcalloc(1, sizeof(*anchor));

	anchor->name = xstrdup(name);

	struct anchor **found = tsearch(anchor, &builder->anchors, compare_anchors);

	if (!found)
		memory_exhausted();
	(*found)->node = node;
	if (*found != anchor)
		free_anchor(anchor);
	builder->anchor_count++;
}

static int on_alias(struct builder *builder, const char *name)
{
	struct anchor **found =
		tfind(&(struct anchor){ (char *)name, NULL }, &builder->anchors, compare_anchors);

	if (!found)
		return fail_line(
			builder, builder->line,
			"alias %s has no anchor; put &%.64s before the value, earlier in the file",
			quoted(name).s, name);
	for (size_t level = 0; level < builder->depth; level++)
		if (builder->open[level] == (*found)->node)
			return fail_line(builder, builder->line,
					 "alias %s is inside its own anchor; remove it",
					 quoted(name).s);
	return attach(builder, (*found)->node);
}

static int on_node(struct builder *builder, enum node_type type, const char *text,
		   const yaml_char_t *anchor, const yaml_char_t *tag)
{
	struct node *node = xcalloc(1, sizeof(*node));

	*node = (struct node){ .type = type,
			       .path = builder->file->path,
			       .line = builder->line,
			       .text = xstrdup(text) };
	*array_append(builder->document->nodes, builder->document->node_count) = node;
	/* Ignoring a tag would turn "! 10.0.0.0/8" into its opposite. */
	if (tag && strncmp((const char *)tag, CORE_TAGS, strlen(CORE_TAGS)) != 0)
		return fail_line(builder, node->line,
				 "%s is a YAML tag, which has no meaning here; remove it",
				 quoted((const char *)tag).s);
	if (anchor && builder->anchor_count == DOCUMENT_MAX_ANCHORS)
		return fail_line(builder, node->line,
				 "anchor %s is past the limit of %d; use fewer",
				 quoted((const char *)anchor).s, DOCUMENT_MAX_ANCHORS);
	if (anchor)
		set_anchor(builder, (const char *)anchor, node);
	if (type == NODE_NULL || type == NODE_SCALAR)
		return attach(builder, node);
	if (builder->depth == DOCUMENT_MAX_DEPTH)
		return fail_too_deep(builder);
	node->height = 1;
	builder->open[builder->depth++] = node;
	return 0;
}

static int on_scalar(struct builder *builder, const yaml_event_t *event)
{
	const char *text = (const char *)event->data.scalar.value;
	bool is_null = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE && reads_as_null(text);

	/* The error does not quote the value, which may be a private key. */
	if (event->data.scalar.length > DOCUMENT_MAX_TEXT_BYTES)
		return fail_line(
			builder, builder->line,
			"a value is longer than the limit of %d bytes; put a list or a certificate into a file of its own, and name that",
			DOCUMENT_MAX_TEXT_BYTES);
	if (strlen(text) != event->data.scalar.length)
		return fail_line(builder, builder->line, "a NUL byte follows %s; remove it",
				 quoted(text).s);
	return on_node(builder, is_null ? NODE_NULL : NODE_SCALAR, text, event->data.scalar.anchor,
		       event->data.scalar.tag);
}

static int on_event(struct builder *builder, const yaml_event_t *event)
{
	struct node *closed;

	builder->line = event->start_mark.line + 1;
	switch (event->type) {
	case YAML_ALIAS_EVENT:
		return on_alias(builder, (const char *)event->data.alias.anchor);
	case YAML_SCALAR_EVENT:
		return on_scalar(builder, event);
	case YAML_SEQUENCE_START_EVENT:
		return on_node(builder, NODE_LIST, "", event->data.sequence_start.anchor,
			       event->data.sequence_start.tag);
	case YAML_MAPPING_START_EVENT:
		return on_node(builder, NODE_MAPPING, "", event->data.mapping_start.anchor,
			       event->data.mapping_start.tag);
	case YAML_SEQUENCE_END_EVENT:
	case YAML_MAPPING_END_EVENT:
		closed = builder->open[--builder->depth];
		return resolve_merge_key(builder, closed) ?: attach(builder, closed);
	default:
		return 0;
	}
}

int document_parse(const struct file *file, struct document *document, struct error *err)
{
	struct builder builder = { .file = file, .document = document, .err = err };
	yaml_parser_t parser;
	yaml_event_t event;
	bool ended = false;
	int rc = 0;

	if (!yaml_parser_initialize(&parser))
		return fail(err, ENOMEM, "out of memory");
	yaml_parser_set_input_string(&parser, (const unsigned char *)file->data, file->size);
	while (!rc && !ended) {
		if (!yaml_parser_parse(&parser, &event)) {
			rc = fail_syntax(&parser, file, err);
			break;
		}
		rc = on_event(&builder, &event);
		ended = event.type == YAML_STREAM_END_EVENT;
		yaml_event_delete(&event);
	}
	yaml_parser_delete(&parser);
	tdestroy(builder.anchors, free_anchor);
	return rc;
}

void document_release(struct document *document)
{
	for (size_t i = 0; i < document->node_count; i++) {
		free(document->nodes[i]->text);
		free(document->nodes[i]->items);
		free(document->nodes[i]);
	}
	free(document->nodes);
}
