// SPDX-License-Identifier: MIT
#include "control/rules/commands.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/keywords.h"
#include "config/excerpt.h"
#include "control/api/api.h"

/* Whether some host may have it in force, though it may have ended on this one. */
static bool is_current(const struct command_request *request, const struct amendment *amendment)
{
	return amendment && amendment->expires_unix_ns > request->now_unix_ns &&
	       amendment->outcome.fate != FATE_LIFTED;
}

static void lift(const struct command_request *request, struct amendment slot, bool beneath)
{
	slot.beneath = beneath;
	slot = amendment_lifted(&slot, request->now_unix_ns);
	amendments_put(request->edits, &slot);
}

static void lift_both(const struct command_request *request, const struct amendment *slot)
{
	lift(request, *slot, false);
	lift(request, *slot, true);
}

/* A timed amendment moves a lasting one beneath itself. A lasting one replaces both. */
static void put(const struct command_request *request, const struct amendment *amendment)
{
	const struct amendment *old = amendments_find(request->present, amendment);
	struct amendment beneath = old ? *old : *amendment;

	beneath.beneath = true;
	beneath.version = 0;
	beneath.outcome = (struct outcome){ 0 };
	beneath.has_ended = false;
	if (!amendment_is_lasting(amendment) && old && amendment_is_lasting(old))
		amendments_put(request->edits, &beneath);
	else if (amendment_is_lasting(amendment) &&
		 is_current(request, amendments_find(request->present, &beneath)))
		lift(request, beneath, true);
	amendments_put(request->edits, amendment);
}

static int copy_word(const char *what, const char *text, char *out, size_t size, struct error *err)
{
	if (!text || strlen(text) >= size)
		return fail(err, EINVAL, "a %s is a string of under %zu characters", what, size);
	memcpy(out, text, strlen(text) + 1);
	return 0;
}

static int read_target(const json_t *body, struct amendment *amendment, struct error *err)
{
	struct setting *setting = &amendment->setting;
	int rc = copy_word("rule's name", json_string_value(json_object_get(body, "rule")),
			   setting->rule, sizeof(setting->rule), err);

	rc = rc ?: api_flag(body, "fleet", &amendment->fleet, err);
	setting->has_from = json_object_get(body, "from");
	if (!rc && setting->has_from)
		rc = prefix_parse(member_text(body, "from"), &setting->from, err);
	return rc;
}

static int read_value(const struct command_request *request, const char *key, const json_t *value,
		      struct amendment *amendment, struct error *err)
{
	struct setting *setting = &amendment->setting;
	struct text number = text_format("%lld", json_integer_value(value));
	const char *text = json_is_integer(value) ? number.s : json_string_value(value);
	int rc = copy_word("key", key, setting->key, sizeof(setting->key), err);

	rc = rc ?: copy_word("value", text, setting->value.s, sizeof(setting->value.s), err);
	rc = rc ?: setting_normalize(request->base, setting, err);
	/* A host that starts later compares its file with this value, so it is a confirmed one. */
	if (!rc && !(request->earlier &&
		     setting_file_value(request->earlier, setting, &amendment->replaced_value)))
		setting_file_value(request->base, setting, &amendment->replaced_value);
	return rc;
}

static int check_room(const struct command_request *request, struct error *err)
{
	size_t count = 0;

	for_each_item(amendment, request->present)
		count += !amendment->has_ended && !amendment_is_rule(amendment) &&
			 !amendments_find(request->edits, amendment);
	if (count + request->edits->count > MAX_SETTINGS)
		return fail(err, ENOSPC, "there is room for %d settings; unset some", MAX_SETTINGS);
	return 0;
}

int command_set(const struct command_request *request, struct error *err)
{
	const json_t *body = request->body;
	json_t *values = json_object_get(body, "values"), *value;
	struct amendment amendment = { 0 };
	const char *key;
	int rc = api_check_keys(body, "rule values from for fleet", err);

	rc = rc ?: read_target(body, &amendment, err);
	rc = rc ?: api_deadline(body, "for", request->now_unix_ns, &amendment.expires_unix_ns, err);
	if (!rc && !json_object_size(values))
		return fail(err, EINVAL, "\"values\" is an object such as {\"rate\": \"100/s\"}");
	json_object_foreach(values, key, value) {
		rc = rc ?: read_value(request, key, value, &amendment, err);
		if (!rc)
			put(request, &amendment);
	}
	return rc ?: check_room(request, err);
}

static bool has_settings_for(const struct command_request *request, const struct amendment *slot)
{
	for_each_item(amendment, request->present)
		if (amendment->fleet == slot->fleet && !amendment_is_rule(amendment) &&
		    !strcmp(amendment->setting.rule, slot->setting.rule))
			return true;
	return false;
}

int command_unset(const struct command_request *request, struct error *err)
{
	const json_t *body = request->body, *keys = json_object_get(body, "keys");
	const size_t named = json_array_size(keys);
	struct amendment slot = { 0 };
	struct setting *setting = &slot.setting;
	int rc = api_check_keys(body, "rule keys from fleet", err) ?: read_target(body, &slot, err);
	/* A setting can be lifted even while its rule is missing. */
	const struct config *base = has_settings_for(request, &slot) ? NULL : request->base;

	if (!rc && keys && !json_is_array(keys))
		return fail(err, EINVAL, "\"keys\" is an array such as [\"rate\"]");
	for (size_t i = 0; !rc && (named ? i < named : !!setting_key(i)); i++) {
		rc = copy_word("key",
			       named ? json_string_value(json_array_get(keys, i)) : setting_key(i),
			       setting->key, sizeof(setting->key), err);
		rc = rc ?: setting_normalize_key(base, setting, err);
		if (!rc)
			lift_both(request, &slot);
	}
	return rc;
}

/* Reads what all rules of one command share into @rule. */
static int read_terms(const struct command_request *request, struct amendment *rule,
		      struct error *err)
{
	const json_t *body = request->body;
	const char *after = member_text(body, "after");
	int rc = api_check_keys(body, "rules for after fleet force", err);

	rc = rc ?: api_flag(body, "fleet", &rule->fleet, err);
	rc = rc ?: api_flag(body, "force", &rule->forced, err);
	rc = rc ?: api_deadline(body, "for", request->now_unix_ns, &rule->expires_unix_ns, err);
	if (rc)
		return rc;
	if (!json_is_string(json_object_get(body, "rules")))
		return fail(err, EINVAL,
			    "\"rules\" is a string of YAML, such as \"{name: web, rate: 9/s}\"");
	if (rule->forced && rule->fleet)
		return fail(
			err, EINVAL,
			"no host takes a forced rule from Redis; run it on each host, without --fleet");
	if (json_object_get(body, "after") && !config_find_rule(request->base, after))
		return fail(err, ENOENT,
			    "there is no rule %s to come after; `headgate status` lists them",
			    quoted(after).s);
	snprintf(rule->after, sizeof(rule->after), "%s", after);
	return 0;
}

/*
 * Lifts the fleet's settings of the rule @name, but for those whose value @successor still has. A
 * host that starts later could not tell that they were meant for another rule of that name.
 */
static void lift_fleet_settings(const struct command_request *request, const char *name,
				const struct config *successor)
{
	struct text value;

	for_each_item(old, request->present)
		if (old->fleet && !amendment_is_rule(old) && is_current(request, old) &&
		    !strcmp(old->setting.rule, name) &&
		    !(successor && setting_file_value(successor, &old->setting, &value) &&
		      !strcmp(value.s, old->replaced_value.s)))
			lift(request, *old, old->beneath);
}

static int add_rule(const struct command_request *request, const struct config *input,
		    const struct rule *read, struct amendment rule, struct error *err)
{
	const char *name = read->name;
	const struct amendment *old = amendments_live_rule(request->present, name, rule.fleet);
	CLEANUP(free) char *text = rule_text(read);

	if (config_find_rule(request->file, name))
		return fail(
			err, EINVAL,
			"the file has a rule \"%s\"; choose another name, or change that one with `headgate set`",
			name);
	if (!strcmp(rule.after, name))
		return fail(err, EINVAL, "rule \"%s\" cannot come after itself", name);
	if (rule.fleet && amendments_live_rule(request->present, name, false))
		json_array_append_new(
			request->warnings,
			json_sprintf(
				"this host keeps its own added rule %s, until `headgate rule remove %s`",
				name, name));
	memcpy(rule.setting.rule, name, sizeof(rule.setting.rule));
	rule.text = text;
	/* A rule that replaces another takes its place, unless `--after` moves it. */
	if (old)
		rule.order = old->order;
	if (old && !*rule.after)
		memcpy(rule.after, old->after, sizeof(rule.after));
	put(request, &rule);

	const bool old_returns = old && amendment_is_lasting(old) && !amendment_is_lasting(&rule);

	if (rule.fleet && !old_returns)
		lift_fleet_settings(request, name, old ? input : NULL);
	return 0;
}

int command_rule_add(const struct command_request *request, struct error *err)
{
	struct amendment terms = { .order = (int64_t)(request->now_unix_ns / NS_PER_US) };
	CLEANUP(config_free) struct config *input = NULL;
	int rc = read_terms(request, &terms, err);

	rc = rc	   ?:
		     excerpt_read_rules(request->file, "input", member_text(request->body, "rules"),
					&input, err);
	for (size_t i = 0; !rc && i < input->rule_count; i++, terms.order++)
		rc = add_rule(request, input, &input->rules[i], terms, err);
	for (size_t i = 0; !rc && i < input->warning_count; i++)
		json_array_append_new(request->warnings, json_text(input->warnings[i]));
	return rc;
}

int command_rule_remove(const struct command_request *request, struct error *err)
{
	const char *name = member_text(request->body, "name");
	struct amendment slot = { 0 };
	int rc = api_check_keys(request->body, "name fleet", err);

	rc = rc ?: api_flag(request->body, "fleet", &slot.fleet, err);
	if (rc)
		return rc;
	if (!*name || strlen(name) >= HG_NAME_SIZE)
		return fail(err, EINVAL, "\"name\" is the name of an added rule");
	snprintf(slot.setting.rule, sizeof(slot.setting.rule), "%s", name);

	const struct amendment *old = amendments_find(request->present, &slot);
	const bool is_there =
		is_current(request, old) ||
		is_current(request, amendments_find_rule(request->present, name, slot.fleet, true));
	const bool is_in_file = config_find_rule(request->file, name);

	if (!is_there && is_in_file)
		return fail(err, EINVAL, "rule \"%s\" is in the file; remove it there, and reload",
			    name);
	if (!is_there && amendments_live_rule(request->present, name, !slot.fleet))
		return fail(err, EINVAL, "rule \"%s\" was added for %s --fleet", name,
			    slot.fleet ? "this host alone; leave out" : "the fleet; add");
	lift_both(request, &slot);
	/* If the file has a rule of that name, the settings are now that rule's. */
	if (slot.fleet && old && old->outcome.fate != FATE_LIFTED && !is_in_file)
		lift_fleet_settings(request, name, NULL);
	return 0;
}
