// SPDX-License-Identifier: MIT
/* The JSON form of struct status. Its members' names are released, so they must not change. */
#include "control/status/status.h"

#include <stdarg.h>

const char *const fleet_state_names[FLEET_STATES] = {
	[HG_FLEET_SHARED] = "shared",
	[HG_FLEET_LOCAL] = "local",
	[HG_FLEET_OUTAGE] = "outage",
};

__attribute__((format(printf, 2, 0))) static void add_line(struct strings *lines,
							   const char *format, va_list args)
{
	/* A line may quote a whole error after a few words of its own. */
	char line[sizeof(struct error) + 128];

	vsnprintf(line, sizeof(line), format, args);
	strings_add(lines, line);
}

void status_problem(struct status *status, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	add_line(&status->problems, format, args);
	va_end(args);
	status->degraded = true;
}

void status_warning(struct status *status, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	add_line(&status->warnings, format, args);
	va_end(args);
}

static void interface_members(struct codec *codec, void *object)
{
	struct status_interface *interface = object;

	codec_string(codec, "name", &interface->name, REQUIRED);
	codec_bool(codec, "attached", &interface->attached, REQUIRED);
	codec_string(codec, "mode", &interface->mode, NULL_IF_EMPTY);
}

static void rule_members(struct codec *codec, void *object)
{
	struct status_rule *rule = object;

	codec_string(codec, "name", &rule->name, REQUIRED);
	codec_string(codec, "summary", &rule->summary, REQUIRED);
}

static void service_members(struct codec *codec, void *object)
{
	struct status_service *service = object;

	codec_string(codec, "service", &service->name, REQUIRED);
	codec_string(codec, "state", &service->state, REQUIRED);
	codec_bool(codec, "busy", &service->is_busy, REQUIRED);
	codec_count(codec, "refused_per_second", &service->refused_per_second, REQUIRED);
	codec_count(codec, "passed_per_second", &service->passed_per_second, REQUIRED);
}

void status_protect_members(struct codec *codec, void *object)
{
	struct status_protect *protect = object;

	codec_string(codec, "mode", &protect->mode, REQUIRED);
	codec_count(codec, "floor_per_second", &protect->floor_per_second, REQUIRED);
	codec_array(codec, "services", &protect->services, &protect->service_count, service_members,
		    REQUIRED);
}

static void table_members(struct codec *codec, void *object)
{
	struct status_table *table = object;

	codec_count(codec, "used", &table->used, REQUIRED);
	codec_count(codec, "capacity", &table->capacity, REQUIRED);
	codec_optional_integer(codec, "promotions", &table->promotions, OMIT_IF_EMPTY);
	codec_optional_integer(codec, "insert_failures", &table->insert_failures, OMIT_IF_EMPTY);
}

static void ban_table_members(struct codec *codec, void *object)
{
	struct status_ban_table *table = object;

	codec_count(codec, "used", &table->used, REQUIRED);
	codec_count(codec, "capacity", &table->capacity, REQUIRED);
	codec_count(codec, "failures", &table->failures, REQUIRED);
}

static void setting_members(struct codec *codec, void *object)
{
	struct status_setting *setting = object;

	codec_string(codec, "rule", &setting->rule, REQUIRED);
	codec_string(codec, "key", &setting->key, REQUIRED);
	codec_string(codec, "value", &setting->value, REQUIRED);
	codec_string(codec, "from", &setting->from, NULL_IF_EMPTY);
	codec_string(codec, "file_value", &setting->file_value, NULL_IF_EMPTY);
	codec_string(codec, "origin", &setting->origin, REQUIRED);
	codec_optional_integer(codec, "seconds_left", &setting->seconds_left, NULL_IF_EMPTY);
}

static void settings_member(struct codec *codec, struct status_settings *settings,
			    enum presence presence)
{
	codec_array(codec, "changes", &settings->items, &settings->count, setting_members,
		    presence);
}

static void added_rule_members(struct codec *codec, void *object)
{
	struct status_added_rule *rule = object;

	codec_string(codec, "name", &rule->name, REQUIRED);
	codec_string(codec, "rule", &rule->rule, REQUIRED);
	codec_string(codec, "after", &rule->after, NULL_IF_EMPTY);
	codec_string(codec, "origin", &rule->origin, REQUIRED);
	codec_optional_integer(codec, "seconds_left", &rule->seconds_left, NULL_IF_EMPTY);
}

static void added_rules_member(struct codec *codec, void *object)
{
	struct status_added_rules *rules = object;

	codec_array(codec, "added_rules", &rules->items, &rules->count, added_rule_members,
		    OMIT_IF_EMPTY);
}

static void fate_members(struct codec *codec, void *object)
{
	struct status_fate *fate = object;

	codec_string(codec, "rule", &fate->rule, REQUIRED);
	codec_string(codec, "key", &fate->key, NULL_IF_EMPTY);
	codec_string(codec, "value", &fate->value, NULL_IF_EMPTY);
	codec_string(codec, "from", &fate->from, NULL_IF_EMPTY);
	codec_string(codec, "origin", &fate->origin, REQUIRED);
	codec_string(codec, "fate", &fate->fate, REQUIRED);
	codec_string(codec, "cause", &fate->cause, REQUIRED);
	codec_bool(codec, "ended", &fate->ended, REQUIRED);
}

void sync_health_members(struct codec *codec, void *object)
{
	struct sync_health *health = object;

	codec_enum(codec, "state", &health->state, fleet_state_names);
	codec_count(codec, "hosts", &health->hosts, REQUIRED);
	codec_optional_real(codec, "last_sync_seconds", &health->last_sync_seconds, NULL_IF_EMPTY);
}

static void shard_members(struct codec *codec, void *object)
{
	struct shard_counts *shards = object;

	for (size_t state = 0; state < FLEET_STATES; state++)
		codec_count(codec, fleet_state_names[state], &shards->in_state[state], REQUIRED);
}

static void fleet_members(struct codec *codec, void *object)
{
	struct status_fleet *fleet = object;

	sync_health_members(codec, &fleet->sync);
	codec_object(codec, "shards", &fleet->shards, shard_members, REQUIRED);
	codec_string(codec, "host", &fleet->host, OMIT_IF_EMPTY);
	if (!fleet->host)
		return;
	codec_string(codec, "namespace", &fleet->namespace, REQUIRED);
	codec_count(codec, "sources", &fleet->tracked_sources, REQUIRED);
	codec_count(codec, "unread_entries", &fleet->unread_entries, REQUIRED);
	codec_count(codec, "unapplied_entries", &fleet->unapplied_entries, REQUIRED);
}

static void target_members(struct codec *codec, void *object)
{
	struct status_target *target = object;

	codec_string(codec, "name", &target->name, REQUIRED);
	codec_bool(codec, "up", &target->up, REQUIRED);
}

static void responder_members(struct codec *codec, void *object)
{
	struct status_responder *responder = object;

	codec_bool(codec, "up", &responder->up, REQUIRED);
	codec_count(codec, "pid", &responder->pid, NULL_IF_EMPTY);
	codec_bool(codec, "tls", &responder->tls, REQUIRED);
	codec_count(codec, "answered", &responder->answered, REQUIRED);
}

static void daemon_members(struct codec *codec, struct status *status)
{
	codec_string(codec, "file", &status->file, NULL_IF_EMPTY);
	settings_member(codec, &status->settings, REQUIRED);
	added_rules_member(codec, &status->added_rules);
	codec_array(codec, "not_in_force", &status->not_in_force, &status->not_in_force_count,
		    fate_members, OMIT_IF_EMPTY);
	codec_bool(codec, "reverted", &status->reverted, REQUIRED);
	codec_optional_integer(codec, "revert_in_seconds", &status->revert_in_seconds,
			       OMIT_IF_EMPTY);
	codec_string(codec, "reload_failure", &status->reload_failure, OMIT_IF_EMPTY);
	codec_strings(codec, "stale_lists", &status->stale_lists, OMIT_IF_EMPTY);
	codec_strings(codec, "shrunk_lists", &status->shrunk_lists, OMIT_IF_EMPTY);
	codec_map(codec, "marks", &status->ban_tables, &status->ban_table_count, ban_table_members,
		  REQUIRED);
	codec_array(codec, "targets", &status->targets, &status->target_count, target_members,
		    OMIT_IF_EMPTY);
	codec_object(codec, "responder", &status->responder, responder_members, OMIT_IF_EMPTY);
	codec_string(codec, "incident", &status->incident, OMIT_IF_EMPTY);
	codec_string(codec, "metrics", &status->metrics_address, OMIT_IF_EMPTY);
}

static void status_members(struct codec *codec, void *object)
{
	struct status *status = object;

	codec_bool(codec, "enforcing", &status->enforcing, REQUIRED);
	codec_bool(codec, "daemon", &status->daemon, REQUIRED);
	codec_bool(codec, "degraded", &status->degraded, REQUIRED);
	codec_bool(codec, "attached", &status->attached, REQUIRED);
	codec_bool(codec, "paused", &status->paused, REQUIRED);
	codec_bool(codec, "observing", &status->observing, REQUIRED);
	codec_strings(codec, "problems", &status->problems, REQUIRED);
	codec_strings(codec, "warnings", &status->warnings, REQUIRED);
	codec_array(codec, "interfaces", &status->interfaces, &status->interface_count,
		    interface_members, REQUIRED);
	codec_object(codec, "protect", &status->protect, status_protect_members, OMIT_IF_EMPTY);
	codec_array(codec, "rules", &status->rules, &status->rule_count, rule_members, REQUIRED);
	if (status->paused)
		codec_optional_integer(codec, "resume_in_seconds", &status->resume_in_seconds,
				       NULL_IF_EMPTY);
	codec_map(codec, "tables", &status->tables, &status->table_count, table_members,
		  OMIT_IF_EMPTY);
	codec_object(codec, "fleet", &status->fleet, fleet_members, OMIT_IF_EMPTY);
	codec_bool(codec, "busy", &status->busy, OMIT_IF_EMPTY);
	if (status->daemon)
		daemon_members(codec, status);
}

json_t *status_encode(const struct status *status)
{
	return codec_encode(status_members, status);
}

int status_decode(const json_t *json, struct status *status, struct error *err)
{
	return codec_decode(status_members, json, status, err);
}

void cleanup_status(struct status *status)
{
	codec_free(status_members, status);
}

static void reply_members(struct codec *codec, void *settings)
{
	settings_member(codec, settings, OMIT_IF_EMPTY);
}

void status_settings_encode(const struct status_settings *settings, json_t *reply)
{
	json_object_update_new(reply, codec_encode(reply_members, settings));
}

int status_settings_decode(const json_t *reply, struct status_settings *settings, struct error *err)
{
	return codec_decode(reply_members, reply, settings, err);
}

void cleanup_status_settings(struct status_settings *settings)
{
	codec_free(reply_members, settings);
}

void status_added_rules_encode(const struct status_added_rules *rules, json_t *reply)
{
	json_object_update_new(reply, codec_encode(added_rules_member, rules));
}

int status_added_rules_decode(const json_t *reply, struct status_added_rules *rules,
			      struct error *err)
{
	return codec_decode(added_rules_member, reply, rules, err);
}

void cleanup_status_added_rules(struct status_added_rules *rules)
{
	codec_free(added_rules_member, rules);
}
