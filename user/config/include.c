// SPDX-License-Identifier: MIT
#include "config/include.h"

#include <libgen.h>
#include <string.h>

#include "base/headroom.h"
#include "config/yaml/pattern.h"

int read_include(struct reader *reader, const struct node *value, void *config)
{
	return 0; /* include_join() has read it. */
}

int write_include(struct writer *writer, const void *config)
{
	return 0;
}

/* A pattern may well match nothing, so only its folder can show that it is mistyped. */
static void review_folder(struct reader *reader, const struct node *value,
			  struct config_files *files)
{
	CLEANUP(free) char *pattern = xstrdup(value->text);
	const char *folder = dirname(pattern);

	if (!pattern_has_wildcard(folder) && access(files_path(files, folder), F_OK) &&
	    errno == ENOENT)
		warn_at(reader, value,
			text_format("there is no folder %s to include from", quoted(folder).s).s);
}

static int read_pattern(struct reader *reader, const struct node *value, void *files)
{
	int rc = read_scalar(reader, value, "paths such as [rules.d/*.yaml]");

	rc = rc ?: locate(reader, value, files_include(files, value->text, reader->err));
	if (!rc && reader->config)
		review_folder(reader, value, files);
	return rc;
}

static int read_patterns(struct reader *reader, const struct node *root, struct config_files *files)
{
	const struct node *patterns = node_value(root, "include");
	const char *outer = TAKE(reader->key, "include");
	int rc = patterns ? read_each(reader, patterns, read_pattern, files) : 0;

	reader->key = outer;
	return rc;
}

void config_find_included(struct config_files *files)
{
	struct document document = { 0 };
	struct error ignored;

	if (strcasestr(files_rules(files)->data, "include") &&
	    !document_parse(files_rules(files), &document, &ignored) && document.root)
		read_patterns(&(struct reader){ .err = &ignored }, document.root, files);
	document_release(&document);
}

static int check_included(struct reader *reader, const struct node *root)
{
	const struct node *version = node_value(root, "version");

	reader->key = "version";
	if (version && read_version(reader, version, reader->config))
		return -EINVAL;
	reader->key = "an included file";
	if (root->type != NODE_MAPPING)
		return fail_value(reader, root,
				  "keys and values, such as `rules:` and a list of rules");
	for (size_t i = 0; i < root->count; i += 2) {
		const struct node *key = root->items[i];

		if (key != node_key(root, "rules") && key != node_key(root, "allow") &&
		    key != node_key(root, "deny") && key != node_key(root, "version"))
			return fail_at(
				reader, key,
				"an included file takes only `rules`, `allow` and `deny`, and not %s; other keys belong in %s",
				quoted(key->text).s, reader->path);
	}
	return 0;
}

static int parse_included(struct reader *reader, const struct file *file, struct document *document)
{
	int rc = headroom_check(file->size * DOCUMENT_BYTES_PER_BYTE, reader->err);

	rc = rc ?: document_parse(file, document, reader->err);
	rc = file_check_unchanged(file, reader->err) ?: rc;
	if (rc || !document->root || document->root->type == NODE_NULL)
		return rc;
	return check_included(reader, document->root);
}

/* A key that several files have becomes a list of their values, which read_each() flattens. */
static int join_pair(struct reader *reader, struct joined_tree *tree, const struct node *key,
		     const struct node *value)
{
	struct node *root = &tree->root;
	struct node *list = !strcasecmp(key->text, "allow") ? &tree->allow :
			    !strcasecmp(key->text, "deny")  ? &tree->deny :
			    !strcasecmp(key->text, "rules") ? &tree->rules :
							      NULL;
	size_t at = 0;

	/* Inside a list, a bare `rules:` would escape the check for a file that was cut short. */
	reader->key = "rules";
	if (list == &tree->rules && value->type == NODE_NULL)
		return read_rules(reader, value, reader->config);
	while (at < root->count && strcasecmp(root->items[at]->text, key->text) != 0)
		at += 2;
	if (at == root->count) {
		*array_append(root->items, root->count) = key;
		*array_append(root->items, root->count) = value;
	} else if (list) {
		if (!list->count) {
			*list = (struct node){
				.type = NODE_LIST, .path = key->path, .line = key->line, .text = ""
			};
			*array_append(list->items, list->count) = TAKE(root->items[at + 1], list);
		}
		*array_append(list->items, list->count) = value;
	}
	return 0;
}

static int join_file(struct reader *reader, struct joined_tree *tree, const struct node *root)
{
	int rc = 0;

	for (size_t i = 0; !rc && root && i < root->count; i += 2)
		rc = join_pair(reader, tree, root->items[i], root->items[i + 1]);
	return rc;
}

int include_join(struct reader *reader, const struct node **root, struct joined_tree *tree)
{
	struct config_files *files = reader->config->files;
	const char *outer = reader->key;
	const struct file *file;
	int rc = read_patterns(reader, *root, files);

	if (rc || !files_included(files, 0))
		return rc;
	/* Included rules must not hide that the file was cut short before its own. */
	if (!node_value(*root, "rules"))
		return fail_at(
			reader, *root,
			"key \"rules\" is missing; add `rules: []` if all the rules are in included files");
	tree->root = **root;
	tree->root.items = NULL;
	tree->root.count = 0;
	rc = join_file(reader, tree, *root);
	for (size_t i = 0; !rc && (file = files_included(files, i)); i++) {
		struct document *document = array_append(tree->documents, tree->document_count);

		rc = parse_included(reader, file, document);
		rc = rc ?: join_file(reader, tree, document->root);
	}
	reader->key = outer;
	*root = &tree->root;
	return rc;
}

void cleanup_joined_tree(struct joined_tree *tree)
{
	for (size_t i = 0; i < tree->document_count; i++)
		document_release(&tree->documents[i]);
	free(tree->documents);
	free(tree->root.items);
	free(tree->allow.items);
	free(tree->deny.items);
	free(tree->rules.items);
}
