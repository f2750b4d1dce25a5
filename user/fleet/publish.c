// SPDX-License-Identifier: MIT
/* Sends bans and trust to Redis, as the entries that control/bans/fleet_entry.h describes. */
#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/log.h"
#include "dataplane/maps/auto_bans.h"
#include "fleet/entries/ban_name.h"
#include "fleet/fleet.h"
#include "fleet/journal.h"

/* A `ban`, `unban`, `trust` or `untrust` that is being sent. */
struct bans_command {
	struct api_call *call; /* NULL if an earlier daemon began it */
	struct bans_order order;
	struct prefix *prefixes;
	uint64_t host; /* see struct ban_trust_change; only a command for one prefix has it */
	const char *state_dir;
	char *journal;	 /* its path, or NULL */
	bool lifts_here; /* it ends an automatic ban, which Redis cannot count as a change */
};

/* A lift of one address has a second change, for a ban that its owner has on the whole /64. */
static size_t count_changes(const struct bans_command *command)
{
	return command->order.count + (command->host && !command->order.lasts_ms);
}

static void get_ban_trust_change(void *context, size_t index, struct entry_change *out)
{
	const struct bans_command *command = context;
	const struct bans_order *order = &command->order;
	const bool is_second = index == order->count;
	struct ban_name name = { .kind = order->kind,
				 .prefix = command->prefixes[is_second ? 0 : index],
				 .host = is_second ? 0 : command->host };

	memcpy(name.owner, order->owner, sizeof(name.owner));
	ban_name_write(&name, out->name);
	out->only_ends = is_second;
	memcpy(out->text, order->reason, sizeof(order->reason));
	out->lasts_ms = order->lasts_ms;
	out->only_extends = order->lasts_ms;
}

static void on_ban_trust_published(void *context, size_t changed, const char *problem)
{
	const struct bans_command *command = context;
	struct api_call *call = command->call;
	struct error err;

	if (problem)
		return api_finish(call, fail(&err, EIO, "%s", problem), &err);
	json_object_set_new(call->reply, "changed", json_boolean(changed || command->lifts_here));
	api_finish(call, 0, NULL);
}

static void release_ban_trust(void *context, bool unfinished)
{
	CLEANUP(free) struct bans_command *command = context;

	if (command->journal && !unfinished)
		unlink(command->journal);
	free(command->journal);
	free(command->prefixes);
}

static int write_journal(void *context, int64_t issued_us, struct error *err)
{
	struct bans_command *command = context;

	command->order.issued_us = issued_us;
	return fleet_journal_write(command->state_dir, &command->order, command->prefixes,
				   &command->journal, err);
}

static void publish_ban_trust(struct fleet *fleet, struct bans_command *command)
{
	const bool needs_journal = !command->journal && command->order.count > CONTROL_BATCH;

	command->state_dir = fleet->state_dir;
	exchanger_publish(
		fleet->exchanger,
		&(struct change_list){ .context = command,
				       .count = count_changes(command),
				       .get = get_ban_trust_change,
				       .done = command->call ? on_ban_trust_published : NULL,
				       .begin = needs_journal ? write_journal : NULL,
				       .issued_us = command->order.issued_us,
				       .release = release_ban_trust });
}

static void resume_ban_trust(void *fleet, const struct bans_order *order, struct prefix *prefixes,
			     char *path)
{
	struct bans_command *command = xcalloc(1, sizeof(*command));

	*command = (struct bans_command){ .order = *order, .prefixes = prefixes, .journal = path };
	log_info("fleet: finishing a change to %zu prefixes that was cut short",
		 (size_t)order->count);
	publish_ban_trust(fleet, command);
}

void fleet_resume_publishing(struct fleet *fleet)
{
	fleet_journal_each(fleet->state_dir, fleet->config.namespace, resume_ban_trust, fleet);
}

/* The mirror has all of the owner's bans, including those that this host does not apply. */
static void find_bans_of(struct fleet *fleet, const char *owner, struct prefixes *out)
{
	CLEANUP(free) struct entry *rows = xcalloc(CONTROL_BATCH, sizeof(*rows));
	const int64_t now_ms = exchanger_now_ms(fleet->exchanger);
	char after[ENTRY_NAME_SIZE] = "ban ";
	struct ban_name name;

	for (size_t count;
	     (count = mirror_scan(fleet->mirror, after, "ban!", rows, CONTROL_BATCH));) {
		for (size_t i = 0; i < count; i++)
			if (rows[i].expires_ms > now_ms && strstr(rows[i].name, owner) &&
			    ban_name_read(rows[i].name, &name) && !strcmp(name.owner, owner))
				*array_append(out->items, out->count) = name.prefix;
		memcpy(after, rows[count - 1].name, sizeof(after));
	}
	prefixes_sort(out);
}

static void prepare_ban_trust(struct fleet *fleet, const struct ban_trust_change *change,
			      const struct prefixes *prefixes, struct bans_command *command)
{
	struct bans_order *order = &command->order;

	snprintf(order->namespace, sizeof(order->namespace), "%s", fleet->config.namespace);
	snprintf(order->owner, sizeof(order->owner), "%s", change->owner ?: "");
	snprintf(order->reason, sizeof(order->reason), "%s",
		 change->kind == KIND_TRUST && change->by_gateway ? GATEWAY_OWNER :
		 change->reason					  ?:
								    "");
	order->kind = change->kind;
	order->lasts_ms = entry_lasts_ms(change->for_ns);
	order->count = prefixes->count;
	command->prefixes = xcalloc(order->count + 1, sizeof(*command->prefixes));
	for (size_t i = 0; i < order->count; i++)
		command->prefixes[i] = prefixes->items[i];
}

static bool lifts_automatic_ban(const struct fleet *fleet, const struct ban_trust_change *change)
{
	struct hg_ban_trust_entry ban;

	if (change->kind != KIND_BAN || change->for_ns || change->owner)
		return false;
	for (size_t i = 0; i < MIN(change->prefixes.count, CONTROL_BATCH); i++)
		if (auto_ban_find(fleet->dataplane, &change->prefixes.items[i], &ban))
			return true;
	return false;
}

int fleet_publish_ban_trust(struct fleet *fleet, struct api_call *call,
			    const struct ban_trust_change *change, json_t *warnings,
			    struct error *err)
{
	CLEANUP(prefixes) struct prefixes owned = { 0 };
	const struct prefixes *prefixes = change->lifts_all ? &owned : &change->prefixes;
	struct bans_command *command;

	call->reply = json_pack("{s:b}", "changed", false);
	json_object_set_filled(call->reply, "warnings", warnings);
	if (fleet_required(fleet, err))
		return -EINVAL;
	if (change->force)
		return fail(
			err, EINVAL,
			"no host takes a forced ban from Redis; run it on each host, without --fleet");
	if (change->lifts_all)
		find_bans_of(fleet, change->owner, &owned);
	command = xcalloc(1, sizeof(*command));
	command->call = call;
	command->host = change->host;
	command->lifts_here = lifts_automatic_ban(fleet, change);
	prepare_ban_trust(fleet, change, prefixes, command);
	/* A gateway may renew its trust with every request, which would fill the log. */
	if (change->kind == KIND_BAN || call->role == ROLE_OPERATOR)
		log_info("fleet: sending %s%s %s%s (by %s)", change->for_ns ? "" : "un",
			 ban_trust_kind_names[change->kind],
			 prefixes->count ? prefix_text(prefixes->items).s : "nothing",
			 prefixes->count > 1 ? text_format(" and %zu more", prefixes->count - 1).s :
					       "",
			 call->caller.s);
	publish_ban_trust(fleet, command);
	return API_LATER;
}
