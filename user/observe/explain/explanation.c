// SPDX-License-Identifier: MIT
#include "observe/explain/explanation.h"

static void entry_members(struct codec *codec, void *object)
{
	struct explained_entry *entry = object;

	codec_string(codec, "entry", &entry->entry, REQUIRED);
	codec_bool(codec, "set", &entry->set, OMIT_IF_EMPTY);
	codec_string(codec, "file", &entry->file, OMIT_IF_EMPTY);
	codec_string(codec, "value", &entry->value, OMIT_IF_EMPTY);
	if (entry->file && !entry->value)
		codec_count(codec, "line", &entry->line, REQUIRED);
}

static void time_left_members(struct codec *codec, void *object)
{
	struct time_left *left = object;

	codec_optional_integer(codec, "seconds_left", &left->seconds, NULL_IF_EMPTY);
}

static void ban_trust_members(struct codec *codec, void *object)
{
	struct explained_ban_trust *entry = object;

	codec_string(codec, "prefix", &entry->prefix, REQUIRED);
	codec_string(codec, "origin", &entry->origin, REQUIRED);
	time_left_members(codec, &entry->left);
	codec_string(codec, "reason", &entry->reason, OMIT_IF_EMPTY);
	codec_string(codec, "owner", &entry->owner, OMIT_IF_EMPTY);
	codec_string(codec, "rule", &entry->rule, OMIT_IF_EMPTY);
}

static void visit_members(struct codec *codec, void *object)
{
	struct explained_visit *visit = object;

	codec_string(codec, "service", &visit->service, REQUIRED);
	time_left_members(codec, &visit->left);
}

static void shedding_members(struct codec *codec, void *object)
{
	struct explained_shedding *shed = object;

	codec_string(codec, "service", &shed->service, REQUIRED);
	codec_string(codec, "why", &shed->why, REQUIRED);
}

static void fleet_members(struct codec *codec, void *object)
{
	struct explained_fleet *fleet = object;

	sync_health_members(codec, &fleet->sync);
	codec_optional_integer(codec, "shard", &fleet->shard, OMIT_IF_EMPTY);
	codec_string(codec, "on_outage", &fleet->on_outage, REQUIRED);
	codec_optional_integer(codec, "tokens", &fleet->tokens, OMIT_IF_EMPTY);
	codec_optional_integer(codec, "hosts_refusing", &fleet->hosts_refusing, OMIT_IF_EMPTY);
}

static void limit_members(struct codec *codec, struct explained_limit *limit)
{
	codec_object(codec, "override", &limit->override, entry_members, OMIT_IF_EMPTY);
	codec_string(codec, "source", &limit->source, REQUIRED);
	codec_string(codec, "algorithm", &limit->algorithm, REQUIRED);
	codec_string(codec, "rate", &limit->rate, REQUIRED);
	codec_count(codec, "burst", &limit->burst, REQUIRED);
	codec_string(codec, "unit", &limit->unit, REQUIRED);
	codec_string(codec, "with", &limit->with, OMIT_IF_EMPTY);
	codec_string(codec, "needs", &limit->needs, OMIT_IF_EMPTY);
	if (limit->needs)
		return;
	codec_count(codec, "tokens", &limit->tokens, REQUIRED);
	codec_real(codec, "next_token_seconds", &limit->next_token_seconds, REQUIRED);
	codec_real(codec, "full_seconds", &limit->full_seconds, REQUIRED);
	codec_bool(codec, "exhausted", &limit->exhausted, REQUIRED);
	codec_object(codec, "fleet", &limit->fleet, fleet_members, OMIT_IF_EMPTY);
}

static void rule_members(struct codec *codec, void *object)
{
	struct explained_rule *rule = object;

	codec_string(codec, "name", &rule->name, REQUIRED);
	codec_string(codec, "match", &rule->match, REQUIRED);
	codec_bool(codec, "applies", &rule->applies, REQUIRED);
	codec_object(codec, "from", &rule->from, entry_members, OMIT_IF_EMPTY);
	codec_bool(codec, "spared", &rule->spared, REQUIRED);
	codec_bool(codec, "spared_as_returning", &rule->spared_as_returning, REQUIRED);
	codec_bool(codec, "spares_established", &rule->spares_established, REQUIRED);
	codec_bool(codec, "spared_as_seen", &rule->spared_as_seen, OMIT_IF_EMPTY);
	codec_bool(codec, "spares_seen", &rule->spares_seen, OMIT_IF_EMPTY);
	codec_object(codec, "banned", &rule->banned, time_left_members, OMIT_IF_EMPTY);
	codec_bool(codec, "always", &rule->always, REQUIRED);
	codec_string(codec, "action", &rule->action, REQUIRED);
	if (explained_rule_has_limit(rule))
		limit_members(codec, &rule->limit);
}

static void explanation_members(struct codec *codec, void *object)
{
	struct explanation *facts = object;

	codec_string(codec, "address", &facts->address, REQUIRED);
	codec_object(codec, "pause", &facts->pause, time_left_members, NULL_IF_EMPTY);
	codec_bool(codec, "observing", &facts->observing, REQUIRED);
	codec_object(codec, "allow", &facts->allow, entry_members, NULL_IF_EMPTY);
	codec_object(codec, "deny", &facts->deny, entry_members, NULL_IF_EMPTY);
	codec_object(codec, "ban", &facts->ban, ban_trust_members, NULL_IF_EMPTY);
	codec_object(codec, "trust", &facts->trust, ban_trust_members, NULL_IF_EMPTY);
	codec_object(codec, "returning", &facts->returning, time_left_members, NULL_IF_EMPTY);
	codec_array(codec, "seen", &facts->seen, &facts->seen_count, visit_members, OMIT_IF_EMPTY);
	codec_object(codec, "protect", &facts->protect, status_protect_members, OMIT_IF_EMPTY);
	codec_object(codec, "shed", &facts->shed, shedding_members, OMIT_IF_EMPTY);
	codec_array(codec, "rules", &facts->rules, &facts->rule_count, rule_members, REQUIRED);
	codec_string(codec, "verdict", &facts->verdict, REQUIRED);
	codec_string(codec, "reason", &facts->reason, REQUIRED);
	codec_string(codec, "answer", &facts->answer, REQUIRED);
}

json_t *explanation_encode(const struct explanation *explanation)
{
	return codec_encode(explanation_members, explanation);
}

int explanation_decode(const json_t *json, struct explanation *explanation, struct error *err)
{
	return codec_decode(explanation_members, json, explanation, err);
}

void cleanup_explanation(struct explanation *explanation)
{
	codec_free(explanation_members, explanation);
}
