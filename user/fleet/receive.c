// SPDX-License-Identifier: MIT
#include "fleet/receive.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/log.h"
#include "control/store/store.h"
#include "dataplane/maps/auto_bans.h"
#include "fleet/amendment_entries.h"
#include "fleet/entries/ban_name.h"

struct batch {
	const struct fleet_receiver *receiver;
	int64_t now_ms;
	unsigned int full_maps; /* a bit for each map that refused even one entry */
	bool store_fails;
	struct error *err;
};

/* A fleet entry for a ban or for trust, parsed. */
struct item {
	struct entry *entry;
	struct ban_name name;
	uint64_t for_ns;
	bool lifts_automatic;
};

/* An `unban` is read again after every restart, and must spare the bans that came after it. */
static bool has_older_automatic_ban(const struct fleet_receiver *receiver, const struct item *item)
{
	return auto_ban_began_ns(receiver->dataplane, &item->name.prefix) < item->entry->issued_ns;
}

static bool read_item(const struct batch *batch, struct entry *entry, struct item *item)
{
	if (!ban_name_read(entry->name, &item->name))
		return false;
	item->entry = entry;
	item->for_ns = entry_is_stand_in(entry) ? 0 : entry_left_ns(entry, batch->now_ms);
	item->lifts_automatic = item->name.kind == KIND_BAN && !*item->name.owner &&
				entry_is_lifted(entry) &&
				has_older_automatic_ban(batch->receiver, item);
	return true;
}

static const char *reason_of(const struct item *item)
{
	return item->name.kind == KIND_BAN && item->for_ns ? item->entry->text : "";
}

static bool is_gateways_trust(const struct item *item)
{
	return item->name.kind == KIND_TRUST && item->for_ns &&
	       !strcmp(item->entry->text, GATEWAY_OWNER);
}

/* After a restart every entry is read again, and the kernel already has most of them. */
static bool is_in_place(const struct fleet_receiver *receiver, const struct item *item)
{
	struct ban_trust_entry present;

	/* bans_get() cannot tell one address's ban from that of another in its /64. */
	if (item->lifts_automatic || item->name.host)
		return false;
	if (!bans_get(receiver->bans, item->name.kind, &item->name.prefix, ORIGIN_FLEET,
		      item->name.owner, &present))
		return !item->for_ns;
	return item->for_ns && entry_is_same_time(present.left_ns, item->for_ns) &&
	       !strncmp(present.reason, reason_of(item), BAN_REASON_SIZE - 1);
}

static bool is_same_change(const struct item *first, const struct item *second)
{
	return first->name.kind == second->name.kind && first->for_ns == second->for_ns &&
	       first->lifts_automatic == second->lifts_automatic &&
	       is_gateways_trust(first) == is_gateways_trust(second) &&
	       !strcmp(first->name.owner, second->name.owner) &&
	       first->name.host == second->name.host &&
	       !strcmp(reason_of(first), reason_of(second));
}

static int apply_whole(const struct batch *batch, const struct item *items, size_t count,
		       struct error *err)
{
	char reason[BAN_REASON_SIZE];
	CLEANUP(prefixes) struct prefixes prefixes = { 0 };

	for (size_t i = 0; i < count; i++)
		*array_append(prefixes.items, prefixes.count) = items[i].name.prefix;
	prefixes_sort(&prefixes);
	snprintf(reason, sizeof(reason), "%.*s", BAN_REASON_SIZE - 1, reason_of(items));
	text_make_printable(reason);

	const struct ban_trust_change change = { .kind = items->name.kind,
						 .origin = ORIGIN_FLEET,
						 .prefixes = prefixes,
						 .for_ns = items->for_ns,
						 .reason = *reason ? reason : NULL,
						 .owner = items->name.owner,
						 .host = items->name.host,
						 .by_gateway = is_gateways_trust(items),
						 .lifts_automatic = items->lifts_automatic,
						 .caller = "the fleet" };
	int rc = bans_check(batch->receiver->bans, &change, err);

	rc = rc ?: bans_apply(batch->receiver->bans, &change, err);
	return MIN(rc, 0);
}

static unsigned int maps_needed(const struct item *items, size_t count)
{
	unsigned int maps = 0;

	for (size_t i = 0; i < count; i++)
		maps |= 1U << ban_trust_map_for((enum hg_ban_trust_table)items[i].name.kind,
						&items[i].name.prefix);
	return maps;
}

/*
 * Applies @items as one change. If that is refused because of some prefixes, it is bisected until
 * only those are left out.
 */
static void apply_change(struct batch *batch, const struct item *items, size_t count)
{
	for (size_t size = count; count;) {
		const unsigned int maps = maps_needed(items, size);
		const bool hopeless = (batch->store_fails && items->name.kind == KIND_BAN) ||
				      (items->for_ns && !(maps & ~batch->full_maps));
		struct error err;
		const int rc = hopeless ? -ECANCELED : apply_whole(batch, items, size, &err);

		if ((rc == -EPERM || rc == -ENOSPC) && size > 1) {
			size /= 2;
			continue;
		}
		if (rc && rc != -EPERM && !hopeless)
			*batch->err = err;
		if (rc == -ENOSPC)
			batch->full_maps |= maps;
		else if (rc && rc != -EPERM && !hopeless)
			batch->store_fails = true;
		/* It is no fault that another host's rule has banned one of this host's friends. */
		for (size_t i = 0; i < size; i++)
			items[i].entry->failed =
				rc && !(rc == -EPERM && ban_owner_is_a_rule(items->name.owner));
		if (rc == -EPERM && items->entry->failed)
			items->entry->own_cause = xstrdup(err.text);
		items += size;
		count -= size;
		size = MIN(rc == -EPERM ? size : 2 * size, count);
	}
}

static void apply_rule_ban(const struct fleet_receiver *receiver, const struct item *item)
{
	const char *cause = shared_bans_receive(receiver->dataplane, receiver->bans,
						item->name.owner, &item->name.prefix, item->for_ns);

	if (cause && receiver->shared_bans)
		shared_bans_note_ignored(receiver->shared_bans, item->name.owner,
					 &item->name.prefix, cause);
}

/* Entries that came from one command follow each other, and are applied together. */
static void apply_ban_trust(struct batch *batch, struct entry *entries, size_t count)
{
	CLEANUP(free) struct item *items = xcalloc(count + 1, sizeof(*items));
	size_t item_count = 0;

	/* Commit once for all entries, because a sync to disk for each would stall the loop. */
	store_begin_group(batch->receiver->store);
	for (size_t i = 0; i < count; i++) {
		struct item *item = &items[item_count];

		if (!read_item(batch, &entries[i], item))
			continue;
		if (batch->receiver->shared_bans && ban_owner_is_a_rule(item->name.owner))
			shared_bans_count(batch->receiver->shared_bans, item->name.owner,
					  &item->name.prefix, item->for_ns, item->entry->text);
		if (!strncmp(item->name.owner, AUTO_RULE_OWNER, strlen(AUTO_RULE_OWNER)))
			apply_rule_ban(batch->receiver, item);
		else if (!(entries[i].seen_before && is_in_place(batch->receiver, item)))
			item_count++;
	}
	for (size_t first = 0, end = 0; first < item_count; first = end) {
		while (end < item_count && is_same_change(&items[first], &items[end]))
			end++;
		apply_change(batch, &items[first], end - first);
	}

	const int rc = store_end_group(batch->receiver->store);

	if (rc)
		error_set(batch->err, "cannot write to the store: %s", strerror(-rc));
	for (size_t i = 0; rc && i < item_count; i++)
		items[i].entry->failed |= items[i].name.kind == KIND_BAN;
}

void fleet_apply_entries(const struct fleet_receiver *receiver, struct entry *entries, size_t count,
			 int64_t now_ms, struct error *err)
{
	apply_ban_trust(&(struct batch){ .receiver = receiver, .now_ms = now_ms, .err = err },
			entries, count);
	for (size_t i = 0; i < count; i++) {
		struct amendment amendment;

		if (amendment_from_entry(&entries[i], now_ms, &amendment))
			reconciler_receive(receiver->reconciler, &amendment);
	}
}
