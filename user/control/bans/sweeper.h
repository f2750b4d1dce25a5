/* SPDX-License-Identifier: MIT */
/*
 * Counts the entries of the ban and trust maps, frees the expired ones, and logs new automatic
 * bans. The XDP program checks deadlines itself, so no verdict depends on a sweep. A pass over a
 * map goes slice by slice, and starts only if an entry has expired or the XDP program has added
 * one. The sweeper also keeps their presence filter from filling up.
 */
#pragma once

#include <event2/event.h>

#include "dataplane/maps/ban_trust.h"

struct sweeper;

/*
 * Hears that a ban has begun, changed or been lifted; then @entry is NULL. Automatic bans are
 * reported by the next sweep.
 */
typedef void ban_observer(void *context, enum ban_trust_map map, const struct prefix *prefix,
			  const struct hg_ban_trust_entry *entry);

void sweeper_observe(struct sweeper *sweeper, ban_observer *observer, void *context);

/* Sweeps every map once before it returns. Calls @bans_ended after each pass that freed a ban. */
int sweeper_start(struct event_base *events, struct dataplane *dataplane,
		  void (*bans_ended)(void *argument), void *argument, struct sweeper **out,
		  struct error *err);
void sweeper_stop(struct sweeper *sweeper);

/* Returns the number of entries in @map, including expired ones that are not yet freed. */
uint32_t sweeper_count(const struct sweeper *sweeper, enum ban_trust_map map);

/* Call this after each write to a map. @before is NULL for a new entry, and @after for a delete. */
void sweeper_note(struct sweeper *sweeper, enum ban_trust_map map, const struct prefix *prefix,
		  const struct hg_ban_trust_entry *before, const struct hg_ban_trust_entry *after);

/* Asks for a pass over @map, which someone has changed without sweeper_note(). */
void sweeper_rescan(struct sweeper *sweeper, enum ban_trust_map map);

/* Visits one slice of @map, like ban_trust_map_visit(), but cuts a trie into slices too. */
int sweeper_visit(const struct sweeper *sweeper, enum ban_trust_map map, uint32_t *cursor,
		  ban_trust_visitor *visitor, void *argument, struct error *err);

/* Sweeps until @wanted more entries fit or none has expired. Returns false at @until_ns. */
bool sweeper_make_room(struct sweeper *sweeper, enum ban_trust_map map, size_t wanted,
		       uint64_t until_ns);
