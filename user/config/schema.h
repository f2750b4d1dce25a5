/* SPDX-License-Identifier: MIT */
/*
 * The tools with which the sections of the rules file are read and printed. Each section is a table
 * of struct key. A new key is one more row, plus a read and a write function if its value is of a
 * new kind.
 */
#pragma once

#include <errno.h>

#include "base/keywords.h"
#include "config/config.h"
#include "config/yaml/document.h"

struct reader {
	struct config *config; /* as far as it has been read */
	const char *path;
	struct error *err;
	const char *key;    /* the key whose value is being read, for messages */
	size_t items_read;  /* counted to bound what aliases can expand to */
	size_t bytes_read;  /* likewise */
	size_t values_read; /* those items that were neither lists nor empty */
	size_t entry_room;  /* how many more list entries LIST_MAX_ENTRIES allows */
	struct known_list *lists;
	size_t list_count;
	const struct node *rule_names[HG_MAX_RULES]; /* for each rule that this reader has read */
	bool mixes_copies; /* A list file gave way to its last good copy after it had been used. */
	bool is_excerpt;   /* The text has no folder, and no snapshot is kept of what it names. */
};

struct writer;

typedef int read_fn(struct reader *reader, const struct node *value, void *object);

/* Returns the id of the value's YAML node, or 0 to leave the key out. */
typedef int write_fn(struct writer *writer, const void *object);

/* A table of these ends with a NULL name. Keys are read in its order, whatever the file's. */
struct key {
	const char *name;
	read_fn *read;
	write_fn *write;
	size_t offset; /* where in the section's object @read and @write work */
	/* If set, the key is required, and this value is suggested when it is missing. */
	const char *example;
};

#define FIELD(type, member) .offset = offsetof(struct type, member)
#define WHOLE .offset = 0

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

/* Reading (reader.c). Every error starts "FILE:LINE:". */

#define fail_at(reader, node, format, ...) \
	fail((reader)->err, EINVAL, "%s:%u: " format, (node)->path, (node)->line, ##__VA_ARGS__)

/* If @rc is an error, puts the file and @node's line before its text, and fails. */
int locate(struct reader *reader, const struct node *node, int rc);
void warn_at(struct reader *reader, const struct node *node, const char *text);

/*
 * Fails with what the current key takes, and what it got. @wanted is a phrase like "a rate such as
 * 100/s".
 */
int fail_value(struct reader *reader, const struct node *node, const char *wanted);

/* Fails as fail_value() does unless @node is a scalar that is not empty. */
int read_scalar(struct reader *reader, const struct node *node, const char *wanted);
int read_number(struct reader *reader, const struct node *node, uint32_t min, uint32_t max,
		uint32_t *out);
int read_keyword(struct reader *reader, const struct node *node, const struct keyword *keywords,
		 unsigned int *out);
int read_mapping(struct reader *reader, const struct node *node, const struct key *keys,
		 void *object);

/*
 * Calls @read for each item of a list. A single value counts as a list of one, no value as an empty
 * list, and nested lists are flattened.
 */
int read_each(struct reader *reader, const struct node *node, read_fn *read, void *object);

/*
 * Like read_each(), but refuses an empty list. It could mean "any" or "none", and the wrong guess
 * would drop traffic.
 */
int read_some(struct reader *reader, const struct node *value, read_fn *read, void *object);

/* Printing (writer.c). Each function returns a node's id, or 0 if there is nothing to print. */

int write_text(struct writer *writer, const char *text);
int write_quoted(struct writer *writer, const char *text);
int write_number(struct writer *writer, uint64_t number);

/* Prints the keyword for @value, but nothing for 0, which is the default. */
int write_choice(struct writer *writer, const struct keyword *keywords, unsigned int value);

/* Prints a list of the keywords whose bits are set in @flags. */
int write_flags(struct writer *writer, const struct keyword *keywords, unsigned int flags);

enum layout {
	LAYOUT_INLINE,
	LAYOUT_BLOCK,
};

/* Prints nothing if every key is left out. */
int write_mapping(struct writer *writer, const struct key *keys, const void *object,
		  enum layout layout);
int write_list(struct writer *writer, enum layout layout);

/* Appends @item to @list, and returns the list. A @list of 0 starts a new inline list. */
int write_item(struct writer *writer, int list, int item);

/*
 * Returns where to remember the node of @object, so that it is printed once and aliased after that.
 * It holds 0 at first.
 */
int *write_once(struct writer *writer, const void *object);

/*
 * Returns @object as YAML, which the caller frees. Unless @loss is NULL, it is set if some text had
 * to be altered.
 */
char *write_document(const struct key *keys, const void *object, struct error *loss);

/* Returns @object as one line of YAML in braces, which the caller frees. */
char *write_line(const struct key *keys, const void *object);

/* Values that several keys take, by the type of their FIELD(). */

read_fn read_addresses, read_selection; /* const struct list *; a selection warns if it is empty */
write_fn write_addresses;
write_fn write_uint32;	   /* uint32_t */
write_fn write_string;	   /* const char *, left out if it is NULL */
write_fn write_characters; /* char[], left out if it is empty */
read_fn read_duration;	   /* uint64_t, in ns */
write_fn write_duration;
read_fn read_path;    /* const char *, made absolute */
read_fn read_protect; /* struct protect_config */
write_fn write_protect;
read_fn read_rate, read_burst; /* struct limit */
write_fn write_rate, write_burst;
read_fn read_spans; /* struct spans */
write_fn write_spans;
read_fn read_icmp_types; /* struct icmp_types */
write_fn write_icmp_types;
read_fn read_payload; /* struct patterns */
write_fn write_payload;
read_fn read_notify; /* struct notify_config */
write_fn write_notify;
read_fn read_match; /* struct match */
write_fn write_match;

/* Keys that are given the WHOLE rule. */

read_fn read_action, read_redirect_to, read_scope, read_on_outage, read_overrides, read_ban;
write_fn write_action, write_redirect_to, write_scope, write_on_outage, write_overrides, write_ban;
read_fn read_tunnels;
write_fn write_tunnels;
int read_any_scope(struct reader *reader, const struct node *value, enum scope *out);
int write_any_scope(struct writer *writer, enum scope scope);

/* Keys that are given the WHOLE config. */

read_fn read_version, read_responder, read_fleet, read_rules;
write_fn write_version, write_responder, write_fleet, write_rules;

/* List files (keys/feed.c). */

int feed_find(struct reader *reader, const struct node *node, struct feed **out);

/* Finds every feed under @root before any is parsed, so that too many are refused at once. */
int feed_find_all(struct reader *reader, const struct node *root);

/* Appends the entries of @feed, which @node names, to the last part of @list. */
int feed_add_to(struct list *list, struct reader *reader, const struct node *node,
		struct feed *feed);

/* Other things that the sections share. */

extern const struct key config_keys[], list_file_keys[], match_keys[], rule_keys[];
extern const struct keyword boolean_keywords[];
extern const struct keyword action_keywords[];

int read_list_options(struct reader *reader, const struct node *node, struct list_options *options);
bool is_interface_name(const char *name);
int match_check_interfaces(const struct match *match, const struct config *config,
			   struct error *err);
int check_pattern_count(const struct config *config, struct error *err);
int parse_on_outage(struct rule *rule, const char *text, struct error *err);
void warn_of_idle_fleet(struct reader *reader, const struct node *root);

read_fn read_nat64; /* struct hg_nat64 */
write_fn write_nat64;

/* Gives @config to *@out, or frees it if @rc is an error. Returns @rc. */
int config_hand_over(struct config *config, int rc, struct config **out);

/* Warns if forged packets can bring @rule's ban. Call it before the rule is added to the config. */
void ban_review(struct reader *reader, const struct node *node, const struct rule *rule);

/*
 * action_check() fails if the rule cannot have its action, whether the file or `set` gave it.
 * action_review() adds the checks and warnings that apply only to the file.
 */
int action_check(const struct rule *rule, struct error *err);
int action_review(struct reader *reader, const struct node *node, const struct rule *rule);

/*
 * Checks the keys that `set` can change too, and fills in the default burst. On failure, @key is
 * the key at fault.
 */
int rule_complete(struct rule *rule, const char **key, struct error *err);
int override_complete(const struct rule *rule, struct override *override, struct error *err);
int rule_add_override(struct rule *rule, const struct override *override, struct error *err);
