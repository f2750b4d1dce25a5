// SPDX-License-Identifier: MIT
#include "control/bans/sweeper.h"

#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "config/prefix/presence.h"
#include "dataplane/maps/trie_index.h"

#define PERIOD_S 1
#define REST_NS_PER_ENTRY (20 * NS_PER_US) /* between passes, so that they take little CPU */
#define SLICE_PREFIXES 1024
#define LOGGED_BANS_PER_PASS 10

/* The state of one map. */
struct sweep {
	struct sweeper *sweeper;
	enum ban_trust_map map;
	uint32_t count;
	struct trie_index index; /* a trie's keys, because the kernel cannot list it in slices */
	uint64_t earliest_ns;	 /* the first deadline among the entries visited or written */
	uint64_t next_pass_ns;	 /* no pass starts before this */

	/* The pass that is under way, while the cursor is not 0. */
	uint32_t cursor;
	uint32_t kept, reaped;
	uint64_t began_ns, now_ns;
};

/* A presence filter cannot forget, so it is rebuilt once it holds many entries that have gone. */
struct rebuild {
	enum ban_trust_map map; /* the one that is being visited, or else BAN_TRUST_MAPS */
	uint32_t cursor;
	uint64_t gone; /* entries, since the last one began */
};

struct sweeper {
	struct dataplane *dataplane;
	struct event *timer;
	void (*bans_ended)(void *argument);
	void *argument;
	struct observer {
		ban_observer *function;
		void *context;
	} * observers;
	size_t observer_count;
	struct sweep sweeps[BAN_TRUST_MAPS];
	struct rebuild rebuild;

	/* Automatic bans. */
	uint64_t made;		  /* how many XDP had made when the last pass began */
	uint64_t logged_until_ns; /* those made before this have been logged */
	uint32_t new_bans;	  /* how many this pass has seen for the first time */
};

DEFINE_CLEANUP(struct sweeper *, sweeper_stop)

static uint64_t auto_bans_made(const struct dataplane *dataplane)
{
	uint64_t sum = 0;

	for (size_t cpu = 0; cpu < dataplane->cpu_count; cpu++)
		sum += dataplane->counters[cpu].tables.auto_bans;
	return sum;
}

static void tell_observers(const struct sweeper *sweeper, enum ban_trust_map map,
			   const struct prefix *prefix, const struct hg_ban_trust_entry *entry)
{
	for (size_t i = 0; i < sweeper->observer_count; i++)
		sweeper->observers[i].function(sweeper->observers[i].context, map, prefix, entry);
}

static void log_if_new(struct sweep *sweep, const struct prefix *prefix,
		       const struct hg_ban_trust_entry *entry)
{
	struct sweeper *sweeper = sweep->sweeper;
	uint64_t since_ns = entry->automatic.since_ns;
	const char *rule = ban_trust_rule_name(sweeper->dataplane, entry);

	if (since_ns < sweeper->logged_until_ns || since_ns >= sweep->began_ns)
		return;
	tell_observers(sweeper, sweep->map, prefix, entry);
	if (++sweeper->new_bans > LOGGED_BANS_PER_PASS)
		return;
	log_info("ban %s for %s, by rule %s%s%s", prefix_text(prefix).s,
		 duration_text(entry->expires_ns - (entry->expires_ns == FOREVER_NS ? 0 : since_ns))
			 .s,
		 *rule ? rule : "(removed)",
		 entry->flags & HG_AUTO_BAN_FROM_FLEET ? " of another host" : "",
		 entry->flags & HG_AUTO_BAN_BLOCKS_RULE ? ", from that rule's traffic" : "");
}

static void sweep_entry(const struct prefix *prefix, const struct hg_ban_trust_entry *entry,
			void *argument)
{
	struct sweep *sweep = argument;

	if (sweep->map == TABLE_AUTO_BANNED)
		log_if_new(sweep, prefix, entry);
	if (entry->expires_ns <= sweep->now_ns &&
	    ban_trust_map_reap(sweep->sweeper->dataplane, sweep->map, prefix, entry,
			       sweep->now_ns)) {
		sweep->count -= sweep->count > 0;
		sweep->reaped++;
		sweep->sweeper->rebuild.gone++;
		trie_index_remove(&sweep->index, prefix);
		return;
	}
	sweep->kept++;
	sweep->earliest_ns = MIN(sweep->earliest_ns, entry->expires_ns);
}

static void begin_pass(struct sweep *sweep)
{
	if (sweep->map == TABLE_AUTO_BANNED)
		sweep->sweeper->made = auto_bans_made(sweep->sweeper->dataplane);
	sweep->began_ns = monotonic_ns();
	sweep->earliest_ns = FOREVER_NS;
	sweep->kept = sweep->reaped = 0;
}

static void end_pass(struct sweep *sweep)
{
	struct sweeper *sweeper = sweep->sweeper;

	sweep->next_pass_ns = sweep->now_ns + sweep->kept * REST_NS_PER_ENTRY;
	if (sweep->reaped && (sweep->map == TABLE_BANNED || sweep->map == TABLE_BANNED_TRIE))
		sweeper->bans_ended(sweeper->argument);
	if (sweep->map != TABLE_AUTO_BANNED)
		return;
	if (sweeper->new_bans > LOGGED_BANS_PER_PASS)
		log_info("rules banned %u more; `headgate list bans` has them",
			 sweeper->new_bans - LOGGED_BANS_PER_PASS);
	sweeper->new_bans = 0;
	sweeper->logged_until_ns = sweep->began_ns;
	sweep->count = sweep->kept;
}

int sweeper_visit(const struct sweeper *sweeper, enum ban_trust_map map, uint32_t *cursor,
		  ban_trust_visitor *visitor, void *argument, struct error *err)
{
	const struct trie_index *index = &sweeper->sweeps[map].index;

	if (!ban_trust_map_is_trie(map))
		return ban_trust_map_visit(sweeper->dataplane, map, cursor, visitor, argument, err);
	for (size_t visited = 0; visited < SLICE_PREFIXES && *cursor < TRIE_INDEX_BUCKETS;) {
		const struct prefixes *bucket = &index->buckets[(*cursor)++];

		/* Go backwards, because the visitor may remove the key that it is given. */
		for (size_t i = bucket->count; i--; visited++) {
			struct prefix prefix = bucket->items[i];
			struct hg_ban_trust_entry entry;

			if (ban_trust_map_get(sweeper->dataplane, map, &prefix, &entry))
				visitor(&prefix, &entry, argument);
		}
	}
	if (*cursor >= TRIE_INDEX_BUCKETS)
		*cursor = 0;
	return 0;
}

static void add_to_index(const struct prefix *prefix, const struct hg_ban_trust_entry *entry,
			 void *index)
{
	trie_index_add(index, prefix);
}

static int sweep_slice(struct sweep *sweep, struct error *err)
{
	if (!sweep->cursor)
		begin_pass(sweep);
	sweep->now_ns = monotonic_ns();

	int rc = sweeper_visit(sweep->sweeper, sweep->map, &sweep->cursor, sweep_entry, sweep, err);

	if (rc)
		sweep->cursor = sweep->earliest_ns = 0;
	else if (!sweep->cursor)
		end_pass(sweep);
	return rc;
}

static bool has_work(const struct sweep *sweep, uint64_t now_ns)
{
	return sweep->cursor || sweep->earliest_ns <= now_ns ||
	       (sweep->map == TABLE_AUTO_BANNED &&
		sweep->sweeper->made != auto_bans_made(sweep->sweeper->dataplane));
}

static void announce_entry(const struct prefix *prefix, const struct hg_ban_trust_entry *entry,
			   void *argument)
{
	struct sweeper *sweeper = argument;

	ban_trust_map_announce(sweeper->dataplane, sweeper->rebuild.map, prefix);
}

static bool is_filter_stale(const struct sweeper *sweeper)
{
	uint64_t entries = 0;

	for (enum ban_trust_map map = 0; map < BAN_TRUST_MAPS; map++)
		entries += sweeper->sweeps[map].count;
	return sweeper->rebuild.gone > entries / 2;
}

/* Returns whether more slices follow. Until the program is pinned, an older one may add bans. */
static bool rebuild_slice(struct sweeper *sweeper)
{
	struct hg_presence_filter *filters = sweeper->dataplane->presence;
	struct rebuild *rebuild = &sweeper->rebuild;
	struct error err;

	if (rebuild->map == BAN_TRUST_MAPS) {
		if (!sweeper->dataplane->pinned || !is_filter_stale(sweeper))
			return false;
		*rebuild = (struct rebuild){ 0 };
		memset(&filters[HG_PRESENCE_OF_NEXT_BANS], 0, sizeof(*filters));
	}
	if (sweeper_visit(sweeper, rebuild->map, &rebuild->cursor, announce_entry, sweeper, &err)) {
		log_warning("%s", err.text);
		rebuild->map = BAN_TRUST_MAPS;
		return false;
	}
	if (rebuild->cursor || ++rebuild->map < BAN_TRUST_MAPS)
		return true;
	presence_replace(&filters[HG_PRESENCE_OF_BANS], &filters[HG_PRESENCE_OF_NEXT_BANS]);
	return false;
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
	struct sweeper *sweeper = argument;
	uint64_t now_ns = monotonic_ns();
	bool under_way = false;
	struct error err;

	for (struct sweep *sweep = sweeper->sweeps; sweep < sweeper->sweeps + BAN_TRUST_MAPS;
	     sweep++) {
		if (has_work(sweep, now_ns) && sweep->next_pass_ns <= now_ns &&
		    sweep_slice(sweep, &err))
			log_warning("%s", err.text);
		if (!sweep->count && !has_work(sweep, now_ns))
			ban_trust_map_disable(sweeper->dataplane, sweep->map);
		under_way |= sweep->cursor;
	}
	under_way |= rebuild_slice(sweeper);
	evtimer_add(sweeper->timer, &(struct timeval){ .tv_sec = under_way ? 0 : PERIOD_S });
}

int sweeper_start(struct event_base *events, struct dataplane *dataplane,
		  void (*bans_ended)(void *argument), void *argument, struct sweeper **out,
		  struct error *err)
{
	CLEANUP(sweeper_stop) struct sweeper *sweeper = xcalloc(1, sizeof(*sweeper));
	int rc = 0;

	sweeper->dataplane = dataplane;
	sweeper->bans_ended = bans_ended;
	sweeper->argument = argument;
	sweeper->rebuild = (struct rebuild){ .map = BAN_TRUST_MAPS, .gone = UINT32_MAX };
	sweeper->timer = evtimer_new(events, on_timer, sweeper);
	for (enum ban_trust_map map = 0; !rc && map < BAN_TRUST_MAPS; map++) {
		struct sweep *sweep = &sweeper->sweeps[map];

		*sweep = (struct sweep){ .sweeper = sweeper, .map = map };
		sweeper->logged_until_ns = monotonic_ns();
		if (ban_trust_map_is_trie(map))
			rc = ban_trust_map_visit(dataplane, map, &sweep->cursor, add_to_index,
						 &sweep->index, err);
		do
			rc = rc ?: sweep_slice(sweep, err);
		while (sweep->cursor);
		sweep->count = sweep->kept;
	}
	if (rc)
		return rc;
	evtimer_add(sweeper->timer, &(struct timeval){ 0 });
	*out = take_pointer(sweeper);
	return 0;
}

void sweeper_stop(struct sweeper *sweeper)
{
	if (!sweeper)
		return;
	event_free(sweeper->timer);
	for (enum ban_trust_map map = 0; map < BAN_TRUST_MAPS; map++)
		cleanup_trie_index(&sweeper->sweeps[map].index);
	free(sweeper->observers);
	free(sweeper);
}

void sweeper_observe(struct sweeper *sweeper, ban_observer *observer, void *context)
{
	*array_append(sweeper->observers, sweeper->observer_count) =
		(struct observer){ observer, context };
}

void sweeper_rescan(struct sweeper *sweeper, enum ban_trust_map map)
{
	sweeper->sweeps[map].earliest_ns = 0;
}

uint32_t sweeper_count(const struct sweeper *sweeper, enum ban_trust_map map)
{
	return sweeper->sweeps[map].count;
}

void sweeper_note(struct sweeper *sweeper, enum ban_trust_map map, const struct prefix *prefix,
		  const struct hg_ban_trust_entry *before, const struct hg_ban_trust_entry *after)
{
	struct sweep *sweep = &sweeper->sweeps[map];

	sweeper->rebuild.gone += !after;
	if (map != TABLE_TRUSTED && map != TABLE_TRUSTED_TRIE)
		tell_observers(sweeper, map, prefix, after);
	/* The XDP program writes this map too, so ask for a pass to count it again. */
	if (map == TABLE_AUTO_BANNED) {
		sweep->earliest_ns = 0;
		return;
	}
	sweep->count += !!after - !!before;
	if (ban_trust_map_is_trie(map) && !before)
		trie_index_add(&sweep->index, prefix);
	if (ban_trust_map_is_trie(map) && !after)
		trie_index_remove(&sweep->index, prefix);
	if (after)
		sweep->earliest_ns = MIN(sweep->earliest_ns, after->expires_ns);
}

bool sweeper_make_room(struct sweeper *sweeper, enum ban_trust_map map, size_t wanted,
		       uint64_t until_ns)
{
	struct sweep *sweep = &sweeper->sweeps[map];
	struct error ignored; /* the timer's next sweep meets the error again, and logs it */

	while (sweep->count + wanted > ban_trust_maps[map].capacity &&
	       has_work(sweep, monotonic_ns())) {
		if (monotonic_ns() > until_ns)
			return false;
		if (sweep_slice(sweep, &ignored))
			break;
	}
	return true;
}
