// SPDX-License-Identifier: MIT
#include "control/bans/bans.h"

#include "control/api/prometheus.h"
#include "control/bans/guard_watch.h"
#include "control/bans/queue.h"
#include "control/bans/rule_change.h"
#include "dataplane/counters.h"

struct bans {
	struct ban_tables tables;
	struct ban_upkeep upkeep;
	struct ban_editor editor;
	struct ban_guard guard;
	struct guard_watch guard_watch;
	struct ban_queue *queue;
};

DEFINE_CLEANUP(struct bans *, bans_stop)

static void wake_upkeep(void *queue)
{
	ban_queue_wake_upkeep(queue);
}

/* Purge at once: a row that stayed could bring its ban back if the clock were set back. */
static void on_bans_ended(void *upkeep)
{
	ban_upkeep_purge(upkeep);
}

int bans_start(const struct bans_options *options, struct bans **out, struct error *err)
{
	CLEANUP(bans_stop) struct bans *bans = xcalloc(1, sizeof(*bans));

	bans->tables =
		(struct ban_tables){ .dataplane = options->dataplane, .store = options->store };
	bans->guard = (struct ban_guard){ .events = options->events, .rules = options->rules };
	bans->guard_watch = (struct guard_watch){ .guard = &bans->guard, .tables = &bans->tables };
	bans->editor = (struct ban_editor){ .tables = &bans->tables, .upkeep = &bans->upkeep };
	bans->queue = ban_queue_new(options->events, &bans->editor, &bans->guard);
	bans->upkeep = (struct ban_upkeep){ .tables = &bans->tables,
					    .wake = wake_upkeep,
					    .wake_argument = bans->queue };

	int rc = sweeper_start(options->events, options->dataplane, on_bans_ended, &bans->upkeep,
			       &bans->tables.sweeper, err);

	if (rc)
		return rc;
	recovery_take_back_trust(&bans->tables);
	ban_upkeep_start(&bans->upkeep);
	*out = take_pointer(bans);
	return 0;
}

void bans_stop(struct bans *bans)
{
	if (!bans)
		return;
	ban_queue_free(bans->queue);
	ban_upkeep_stop(&bans->upkeep);
	sweeper_stop(bans->tables.sweeper);
	cleanup_guard_watch(&bans->guard_watch);
	cleanup_ban_guard(&bans->guard);
	cleanup_prefixes(&bans->tables.suspended);
	free(bans);
}

void bans_prepare(struct bans *bans, const struct config *config)
{
	guard_watch_cover(&bans->guard_watch, config);
}

void bans_follow_switch(struct bans *bans, uint64_t undone)
{
	rule_change_apply(&bans->tables, undone);
}

void bans_rescan_automatic(struct bans *bans)
{
	sweeper_rescan(bans->tables.sweeper, TABLE_AUTO_BANNED);
}

int bans_check(struct bans *bans, const struct ban_trust_change *change, struct error *err)
{
	struct ban_check check = { .at_once = true };
	int rc = change->kind == KIND_BAN && change->for_ns;

	while (rc > 0)
		rc = ban_guard_step(&bans->guard, &check, &change->prefixes, change->force, err);
	return rc;
}

int bans_apply(struct bans *bans, const struct ban_trust_change *change, struct error *err)
{
	struct ban_edit edit = { .editor = &bans->editor, .change = change, .length = EDIT_SHORT };

	ban_edit_run(&edit);
	if (edit.rc)
		*err = edit.err;
	return edit.rc ?: (int)edit.outcome.changed;
}

bool bans_fit(const struct bans *bans, enum ban_trust_kind kind, size_t count)
{
	const bool ban = kind == KIND_BAN;

	return ban_tables_fit(&bans->tables, ban ? TABLE_BANNED : TABLE_TRUSTED, count) &&
	       ban_tables_fit(&bans->tables, ban ? TABLE_BANNED_TRIE : TABLE_TRUSTED_TRIE, count);
}

void bans_submit(struct bans *bans, struct ban_trust_change *change, ban_trust_handler *done,
		 void *argument)
{
	ban_queue_add(bans->queue, change, done, argument);
}

bool bans_get(const struct bans *bans, enum ban_trust_kind kind, const struct prefix *prefix,
	      enum origin origin, const char *owner, struct ban_trust_entry *out)
{
	return ban_query_get(&bans->tables, kind, prefix, origin, owner, out);
}

bool bans_find(const struct bans *bans, enum ban_trust_kind kind, const struct prefix *prefix,
	       struct ban_trust_entry *out)
{
	return ban_query_find(&bans->tables, kind, prefix, out);
}

int bans_list(const struct bans *bans, enum ban_trust_kind kind, uint64_t cursor,
	      struct ban_trust_page *out, struct error *err)
{
	return ban_query_list(&bans->tables, kind, cursor, out, err);
}

int bans_of_owner(const struct bans *bans, const char *owner, struct prefixes *out,
		  struct error *err)
{
	CLEANUP(ban_store) struct ban_store stored = ban_tables_stored(&bans->tables);
	const int rc = ban_store_prefixes_of(&stored, owner, out, err);

	prefixes_sort(out);
	return rc;
}

/* The XDP program writes the automatic bans, so it counts their failures. */
static uint64_t failures_of(const struct bans *bans, enum ban_trust_map map)
{
	struct hg_counters counters;

	if (map != TABLE_AUTO_BANNED)
		return bans->tables.failures[map];
	counters_read(bans->tables.dataplane, &counters);
	return counters.tables.auto_ban_failures;
}

void bans_report(const struct bans *bans, struct status *status)
{
	guard_watch_report(&bans->guard_watch, status);
	for (enum ban_trust_map map = 0; map < BAN_TRUST_MAPS; map++)
		*array_append(status->ban_tables, status->ban_table_count) =
			(struct status_ban_table){
				.name = xstrdup(ban_trust_maps[map].name),
				.used = sweeper_count(bans->tables.sweeper, map),
				.capacity = ban_trust_maps[map].capacity,
				.failures = failures_of(bans, map),
			};
}

void bans_metrics(const struct bans *bans, const struct hg_counters *counters, struct evbuffer *out)
{
	struct metric metric = metric_begin(out, "marks", "Bans and trusted sources, by table.");
	enum ban_trust_map map;

	for (map = 0; map < BAN_TRUST_MAPS; map++)
		metric_add(metric, sweeper_count(bans->tables.sweeper, map), "table",
			   ban_trust_maps[map].name);
	metric = metric_begin(out, "marks_capacity", "Room for bans and trusted sources.");
	for (map = 0; map < BAN_TRUST_MAPS; map++)
		metric_add(metric, ban_trust_maps[map].capacity, "table", ban_trust_maps[map].name);
	metric = metric_begin(out, "marks_failures_total", "Changes that a table could not take.");
	for (map = 0; map < BAN_TRUST_MAPS; map++)
		metric_add(metric, failures_of(bans, map), "table", ban_trust_maps[map].name);
	metric_add(
		metric_begin(
			out, "guarded_bans_total",
			"Automatic bans that were not made, since they cover this host or its router."),
		counters->tables.auto_bans_guarded);
}

void bans_observe(struct bans *bans, ban_observer *observer, void *context)
{
	sweeper_observe(bans->tables.sweeper, observer, context);
}
