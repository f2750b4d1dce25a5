/* SPDX-License-Identifier: MIT */
/* Reads and prints rules and matches that come without a file. They cannot name list files. */
#pragma once

#include "config/config.h"

#define EXCERPT_MAX_BYTES 65536

/* `suggest` gives its rules such names. By default they come after every `always: pass`. */
#define SUGGESTED_RULE_NAMES "flood-*-[0-9a-f][0-9a-f][0-9a-f][0-9a-f]"

/*
 * These return a config that has only what @text says, checked against the other keys of @file.
 * @label stands for the path in messages.
 *
 * The first reads one rule, a list of rules, or a file with only `rules`. The second reads a
 * `match`, and gives it to the config's one rule.
 */
int excerpt_read_rules(const struct config *file, const char *label, const char *text,
		       struct config **out, struct error *err);
int excerpt_read_match(const struct config *file, const char *label, const char *text,
		       struct config **out, struct error *err);

/* These return one line of YAML, which the caller frees. */
char *rule_text(const struct rule *rule);
char *match_text(const struct match *match);

/* A rule for config_with_rules(). */
struct inserted_rule {
	const char *name, *text;
	const char *after; /* the rule that it follows, or "" to come before the file's */
};

/*
 * Returns a copy of @file with @rules too, which keep their order. One whose `after` names no rule
 * comes last, where it can get around no `always: pass`. Either config may be freed first.
 */
int config_with_rules(const struct config *file, const struct inserted_rule *rules, size_t count,
		      struct config **out, struct error *err);
