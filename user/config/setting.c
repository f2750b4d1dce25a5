// SPDX-License-Identifier: MIT
/* Parses settings, and derives the config in force from the file's config and the settings. */
#include "config/setting.h"

#include <string.h>

#include "base/memory.h"
#include "config/schema.h"

/* A key that `set` can change. @limit is the rule's own, or that of the sources in `--from`. */
struct settable {
	const char *key;
	bool by_source;
	int (*parse)(struct rule *rule, struct limit *limit, const char *text, struct error *err);
	struct text (*text)(const struct rule *rule, const struct limit *limit);
};

static int parse_rate(struct rule *rule, struct limit *limit, const char *text, struct error *err)
{
	return rate_parse(text, &limit->rate, err);
}

static struct text text_of_rate(const struct rule *rule, const struct limit *limit)
{
	return rate_text(&limit->rate);
}

static int parse_burst(struct rule *rule, struct limit *limit, const char *text, struct error *err)
{
	return limit_parse_burst(limit, text, err);
}

static struct text text_of_burst(const struct rule *rule, const struct limit *limit)
{
	return limit->burst_given ? burst_text(limit->burst, limit->burst_unit) :
				    (struct text){ "" };
}

static int parse_action(struct rule *rule, struct limit *limit, const char *text, struct error *err)
{
	return keyword_parse(action_keywords, "action", text, &rule->action, err);
}

static struct text text_of_action(const struct rule *rule, const struct limit *limit)
{
	return text_format("%s", keyword_text(action_keywords, rule->action));
}

static int parse_outage(struct rule *rule, struct limit *limit, const char *text, struct error *err)
{
	return parse_on_outage(rule, text, err);
}

static struct text text_of_outage(const struct rule *rule, const struct limit *limit)
{
	return text_format("%s", rule->scope == SCOPE_FLEET ? on_outage_text(rule->on_outage) : "");
}

static const struct settable settables[] = {
	{ "rate", true, parse_rate, text_of_rate },
	{ "burst", true, parse_burst, text_of_burst },
	{ "action", false, parse_action, text_of_action },
	{ "on_outage", false, parse_outage, text_of_outage },
};

const char *setting_key(size_t index)
{
	return index < ARRAY_SIZE(settables) ? settables[index].key : NULL;
}

static int find_settable(const char *key, const struct settable **out, struct error *err)
{
	const char *keys[ARRAY_SIZE(settables)];

	for (size_t i = 0; i < ARRAY_SIZE(settables); i++) {
		keys[i] = settables[i].key;
		if (!strcasecmp(key, keys[i])) {
			*out = &settables[i];
			return 0;
		}
	}
	fail_unknown_word("setting", key, keys, ARRAY_SIZE(keys), err);
	return -EINVAL;
}

static int fail_unknown_rule(const struct config *config, const char *name, struct error *err)
{
	const char *names[HG_MAX_RULES];

	if (!config->rule_count)
		return fail(err, ENOENT, "unknown rule %s; the file has no rules", quoted(name).s);
	for (size_t i = 0; i < config->rule_count; i++)
		names[i] = config->rules[i].name;
	fail_unknown_word("rule", name, names, config->rule_count, err);
	return -ENOENT;
}

/* Finds the rule and the key that @setting names, and fails unless that rule can have it. */
static int resolve(const struct config *config, const struct setting *setting,
		   const struct rule **rule, const struct settable **settable, struct error *err)
{
	*rule = config_find_rule(config, setting->rule);
	if (!*rule)
		return fail_unknown_rule(config, setting->rule, err);
	if (find_settable(setting->key, settable, err))
		return -EINVAL;
	if ((*rule)->always &&
	    !((*rule)->always == ALWAYS_DROP && (*settable)->parse == parse_action))
		return fail(err, EINVAL,
			    "rule \"%s\" has `always`, so it has no %s; change the file and reload",
			    setting->rule, (*settable)->key);
	if (setting->has_from && !(*settable)->by_source)
		return fail(err, EINVAL,
			    "%s is the same for every source of a rule; leave out --from",
			    (*settable)->key);
	if (setting->has_from && (*rule)->per_all)
		return fail(
			err, EINVAL,
			"rule \"%s\" has `per: all`, one budget for every source; leave out --from",
			setting->rule);
	return 0;
}

/* Returns the limit of the narrowest override that holds all of @prefix, or else the rule's. */
static struct limit limit_for(const struct rule *rule, const struct prefix *prefix)
{
	struct range range = prefix_range(prefix);
	address_t narrowest = ~(address_t)0;
	struct limit limit = rule->limit;

	for (size_t i = 0; i < rule->override_count; i++) {
		const struct range *entry = list_find_holder(rule->overrides[i].from, &range);

		if (entry && entry->last - entry->first <= narrowest) {
			narrowest = entry->last - entry->first;
			limit = rule->overrides[i].limit;
		}
	}
	return limit;
}

int setting_normalize(const struct config *config, struct setting *setting, struct error *err)
{
	const struct settable *settable;
	const struct rule *rule;
	struct rule scratch;
	int rc;

	rc = resolve(config, setting, &rule, &settable, err);
	if (rc)
		return rc;
	scratch = *rule;
	rc = settable->parse(&scratch, &scratch.limit, setting->value.s, err);
	if (rc)
		return rc;
	snprintf(setting->key, sizeof(setting->key), "%s", settable->key);
	setting->value = settable->text(&scratch, &scratch.limit);
	return 0;
}

int setting_normalize_key(const struct config *config, struct setting *setting, struct error *err)
{
	const struct settable *settable;

	if (config && !config_find_rule(config, setting->rule))
		return fail_unknown_rule(config, setting->rule, err);
	if (!*setting->key)
		return 0;
	if (find_settable(setting->key, &settable, err))
		return -EINVAL;
	snprintf(setting->key, sizeof(setting->key), "%s", settable->key);
	return 0;
}

bool setting_file_value(const struct config *config, const struct setting *setting,
			struct text *out)
{
	const struct settable *settable;
	const struct rule *rule;
	struct error unused;
	struct limit limit;

	if (resolve(config, setting, &rule, &settable, &unused))
		return false;
	limit = setting->has_from ? limit_for(rule, &setting->from) : rule->limit;
	*out = settable->text(rule, &limit);
	return true;
}

/* A setting, resolved against the config being derived. */
struct change {
	const struct setting *setting;
	const struct settable *settable;
	struct rule *rule;
};

/*
 * A target is a rule and its `--from`. Within a rule, wider prefixes sort first, because narrower
 * ones inherit their limits.
 */
static int compare_targets(const struct change *a, const struct change *b)
{
	const struct setting *left = a->setting, *right = b->setting;
	int order = COMPARE(a->rule, b->rule) ?: COMPARE(left->has_from, right->has_from);

	if (order || !left->has_from)
		return order;
	return COMPARE(left->from.length, right->from.length)	      ?:
		       COMPARE(left->from.family, right->from.family) ?:
		       COMPARE(left->from.address, right->from.address);
}

static int compare_changes(const void *left, const void *right)
{
	const struct change *a = left, *b = right;

	return compare_targets(a, b) ?: COMPARE(a->setting, b->setting);
}

static const struct list *list_of_one(struct config *config, const struct prefix *prefix)
{
	struct list *list = files_new_list(config->files);
	struct range range = prefix_range(prefix);
	struct error err;

	*array_append(list->parts, list->part_count) =
		(struct list_part){ xstrdup("set --from"), false };
	if (list_add(list, &range, &(size_t){ 1 }, &err))
		memory_exhausted();
	return list;
}

/*
 * Applies the changes to one target. Only the result is validated, so that a rate and a burst can
 * change their unit together.
 */
static int apply(struct config *config, const struct change *changes, size_t count,
		 struct error *err)
{
	const struct setting *target = changes->setting;
	struct rule *rule = changes->rule;
	struct limit limit = target->has_from ? limit_for(rule, &target->from) : rule->limit;
	const char *key;
	int rc = 0;

	for (size_t i = 0; !rc && i < count; i++)
		rc = changes[i].settable->parse(rule, &limit, changes[i].setting->value.s, err);
	if (rc)
		return rc;
	if (target->has_from)
		return rule_add_override(
			rule, &(struct override){ list_of_one(config, &target->from), limit }, err);
	rule->limit = limit;
	rc = rule_complete(rule, &key, err);
	for (size_t i = 0; !rc && i < rule->override_count; i++)
		rc = override_complete(rule, &rule->overrides[i], err);
	return rc;
}

static struct config *config_copy(const struct config *base, struct config_files *files)
{
	struct config *config = xcalloc(1, sizeof(*config));

	*config = *base;
	config->files = files;
	config->rules = xcalloc(base->rule_count, sizeof(*config->rules));
	for (size_t i = 0; i < base->rule_count; i++)
		config->rules[i] = base->rules[i];
	return config;
}

struct config *config_hold(const struct config *config)
{
	return config_copy(config, files_hold(config->files));
}

int config_derive(const struct config *base, const struct setting *settings, size_t count,
		  struct config **out, struct error *err)
{
	CLEANUP(free) struct change *changes = xcalloc(count, sizeof(*changes));
	struct config *config = config_copy(base, files_derive(base->files));
	int rc = 0;

	for (size_t i = 0; !rc && i < count; i++) {
		const struct rule *rule;

		rc = resolve(config, &settings[i], &rule, &changes[i].settable, err);
		changes[i].setting = &settings[i];
		changes[i].rule = (struct rule *)rule;
	}
	if (!rc)
		qsort(changes, count, sizeof(*changes), compare_changes);
	for (size_t first = 0, end = 0; !rc && first < count; first = end) {
		while (end < count && !compare_targets(&changes[first], &changes[end]))
			end++;
		rc = apply(config, &changes[first], end - first, err);
		if (rc)
			error_set(err, "rule \"%s\": %s", changes[first].rule->name, err->text);
	}
	return config_hand_over(config, rc, out);
}
