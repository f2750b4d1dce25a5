// SPDX-License-Identifier: MIT
#include "config/excerpt.h"

#include <fnmatch.h>
#include <string.h>

#include "config/schema.h"

static const struct key file_keys[] = {
	{ "version", read_version, write_version, WHOLE },
	{ "rules", read_rules, write_rules, WHOLE },
	{ 0 },
};

static struct config *without_rules(const struct config *file)
{
	struct config *config = xcalloc(1, sizeof(*config));

	*config = *file;
	config->files = files_derive(file->files);
	config->rules = NULL;
	config->warnings = NULL;
	config->rule_count = config->warning_count = 0;
	return config;
}

static int read_any_rules(struct reader *reader, const struct node *root, void *config)
{
	if (!node_key(root, "rules"))
		return read_rules(reader, root, config);
	for (size_t i = 0; i < root->count; i += 2)
		if (root->items[i] != node_key(root, "rules") &&
		    root->items[i] != node_key(root, "version"))
			return fail_at(
				reader, root->items[i],
				"only `rules` can be added, and not %s; put that in the rules file",
				quoted(root->items[i]->text).s);
	return read_mapping(reader, root, file_keys, config);
}

static int read_lone_match(struct reader *reader, const struct node *root, void *object)
{
	struct config *config = object;
	struct match *match = &array_append(config->rules, config->rule_count)->match;

	reader->key = "match";
	return read_match(reader, root, match) ?:
						 match_check_interfaces(match, config, reader->err);
}

/* Adds what @text says to @config. */
static int read_into(struct config *config, const char *label, const char *text, read_fn *read,
		     struct error *err)
{
	const struct file file = { .path = (char *)label,
				   .data = (char *)text,
				   .size = strlen(text) };
	struct reader reader = { .config = config,
				 .path = label,
				 .err = err,
				 .key = "a rule",
				 .entry_room = LIST_MAX_ENTRIES,
				 .is_excerpt = true };
	struct document document = { 0 };

	if (file.size > EXCERPT_MAX_BYTES)
		return fail(err, E2BIG, "%s is past the limit of %s; put that in the rules file",
			    label, text_bytes(EXCERPT_MAX_BYTES).s);

	int rc = document_parse(&file, &document, err);

	if (!rc && !document.root)
		rc = fail(err, EINVAL, "%s is empty", label);
	rc = rc ?: read(&reader, document.root, config);
	document_release(&document);
	free(reader.lists);
	return rc;
}

static int hand_over(struct config *config, int rc, struct config **out)
{
	files_keep(config->files, config->warnings);
	return config_hand_over(config, rc, out);
}

int excerpt_read_rules(const struct config *file, const char *label, const char *text,
		       struct config **out, struct error *err)
{
	struct config *config = without_rules(file);

	return hand_over(config, read_into(config, label, text, read_any_rules, err), out);
}

int excerpt_read_match(const struct config *file, const char *label, const char *text,
		       struct config **out, struct error *err)
{
	struct config *config = without_rules(file);

	return hand_over(config, read_into(config, label, text, read_lone_match, err), out);
}

char *rule_text(const struct rule *rule)
{
	return write_line(rule_keys, rule);
}

char *match_text(const struct match *match)
{
	return write_line(match_keys, match);
}

/* The rules of a config in the making, and which of the inserted ones it has so far. */
struct arrangement {
	struct config *config;
	const struct rule *parsed;
	const struct inserted_rule *inserted;
	size_t count;
	uint64_t placed;
};

/* Appends @rule, unless it is NULL, and then the inserted rules that follow it. */
// NOLINTNEXTLINE(misc-no-recursion)
static void place(struct arrangement *arrangement, const struct rule *rule)
{
	struct config *config = arrangement->config;

	if (rule)
		*array_append(config->rules, config->rule_count) = *rule;
	for (size_t i = 0; i < arrangement->count; i++) {
		if (arrangement->placed >> i & 1 ||
		    strcmp(arrangement->inserted[i].after, rule ? rule->name : "") != 0)
			continue;
		arrangement->placed |= 1ULL << i;
		place(arrangement, &arrangement->parsed[i]);
	}
}

static bool is_suggested(const struct inserted_rule *inserted, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++)
		if (!strcmp(inserted[i].name, name))
			return !*inserted[i].after && !fnmatch(SUGGESTED_RULE_NAMES, name, 0);
	return false;
}

/* Moves each suggested rule behind the last `always: pass`, whose exemption it must keep. */
static void yield_to_exemptions(struct config *config, const struct inserted_rule *inserted,
				size_t count)
{
	size_t end = config->rule_count;

	while (end && config->rules[end - 1].always != ALWAYS_PASS)
		end--;
	for (size_t i = end; i--;) {
		const struct rule rule = config->rules[i];

		if (!is_suggested(inserted, count, rule.name))
			continue;
		end--;
		memmove(&config->rules[i], &config->rules[i + 1], (end - i) * sizeof(rule));
		config->rules[end] = rule;
	}
}

static void arrange(struct config *config, const struct config *file,
		    const struct inserted_rule *inserted, size_t count)
{
	CLEANUP(free) struct rule *parsed = take_pointer(config->rules);
	struct arrangement arrangement = { config, parsed, inserted, count, 0 };

	config->rule_count = 0;
	place(&arrangement, NULL);
	for (size_t i = 0; i < file->rule_count; i++)
		place(&arrangement, &file->rules[i]);
	for (size_t i = 0; i < count; i++) {
		if (arrangement.placed >> i & 1)
			continue;
		arrangement.placed |= 1ULL << i;
		place(&arrangement, &parsed[i]);
	}
	yield_to_exemptions(config, inserted, count);
}

int config_with_rules(const struct config *file, const struct inserted_rule *rules, size_t count,
		      struct config **out, struct error *err)
{
	if (file->rule_count + count > HG_MAX_RULES)
		return fail(
			err, ENOSPC,
			"the file's %zu rules and %zu added ones are past the limit of %d; remove some",
			file->rule_count, count, HG_MAX_RULES);

	struct config *config = without_rules(file);
	int rc = 0;

	for (size_t i = 0; !rc && i < count; i++) {
		const struct text label = text_format("added rule %s", rules[i].name);

		rc = read_into(config, label.s, rules[i].text, read_rules, err);
		if (!rc && (config->rule_count != i + 1 ||
			    strcmp(config->rules[i].name, rules[i].name) != 0))
			rc = fail(err, EINVAL, "%s is not one rule of that name", label.s);
	}
	if (!rc)
		arrange(config, file, rules, count);
	return hand_over(config, rc ?: check_pattern_count(config, err), out);
}
