/* SPDX-License-Identifier: MIT */
/*
 * Parses one YAML document into a tree with line numbers, bounded in size and free of cycles. The
 * text comes from files.c, and syntax.c words the syntax errors. This folder knows nothing of the
 * rules file's keys, which are in user/config.
 */
#pragma once

#include "config/yaml/files.h"

#define DOCUMENT_MAX_DEPTH 16 /* through aliases too */
#define DOCUMENT_MAX_ANCHORS 4096
#define DOCUMENT_MAX_KEYS 64	     /* in one mapping */
#define DOCUMENT_MAX_VALUES 500000   /* as written, and again as read through aliases */
#define DOCUMENT_MAX_TEXT_BYTES 4096 /* in one value; a path may be that long */
#define DOCUMENT_MAX_NAME_BYTES 256  /* in a key */
#define DOCUMENT_MAX_READ_MIB 32     /* of text, as read through aliases */
#define DOCUMENT_BYTES_PER_BYTE 16   /* a generous estimate of the tree of a file of addresses */

enum node_type {
	NODE_NULL,
	NODE_SCALAR,
	NODE_LIST,
	NODE_MAPPING,
};

/* An alias has no node of its own: it points to the node of its anchor. */
struct node {
	enum node_type type;
	const char *path; /* that of its file, which must outlast it */
	uint32_t line;
	unsigned int height; /* levels of lists and mappings, its own included */
	char *text;	     /* "" for a list or a mapping */
	/*
	 * A list's items; or a mapping's keys and values, alternating. Keys are distinct scalars,
	 * and merge keys (`<<`) are already resolved.
	 */
	const struct node **items;
	size_t count;
	/* These are for its reader, so that it need not go through an alias again. */
	void *meaning;
	bool is_visited;
};

struct document {
	const struct node *root; /* NULL if the file has no content */
	struct node **nodes;
	size_t node_count;
};

/* Parses @file into the zeroed @document, which the caller must release even after a failure. */
int document_parse(const struct file *file, struct document *document, struct error *err);
void document_release(struct document *document);

/* These return a mapping's value for @key, or the key's own node; or NULL. They ignore case. */
const struct node *node_value(const struct node *mapping, const char *key);
const struct node *node_key(const struct node *mapping, const char *key);

/* Returns whether YAML reads @text, unquoted, as "no value". */
bool reads_as_null(const char *text);
