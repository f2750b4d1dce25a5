/* SPDX-License-Identifier: MIT */
/*
 * The parts of the pinned state. Each is one of the program's maps, and is kept or reset apart from
 * the others when a new daemon starts. pins.h has the protocol.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The maps are pinned in this order. */
enum dataplane_map {
	MAP_COUNTERS,
	MAP_POLICIES,
	MAP_PREFIX_TABLES,
	MAP_TARGETS,
	MAP_CACHE,
	MAP_BUCKETS4,
	MAP_BUCKETS6,
	MAP_DROP_CACHES,
	MAP_LOG_TABLE,
	MAP_RETURNING_TABLE,
	MAP_CONNECTION_TABLE,
	MAP_NOTE_TABLE,
	MAP_SEEN_TABLE,
	MAP_PROTECT_TABLE,
	MAP_OWN_PREFIXES,
	MAP_OFFENCE_TABLE,
	MAP_GUARDED_PREFIXES,
	MAP_BAN_TRUST_TABLES,
	MAP_BANNED_TRIE,
	MAP_TRUSTED_TRIE,
	MAP_AUTO_BAN_SIZES,
	MAP_NAT64,
	MAP_PRESENCE,
	MAP_SAMPLES,
	MAP_RESPOND_ENTRIES,
	MAP_LISTENERS,
	MAP_QUOTAS,
	MAP_FIRST_SEEN,
	MAP_NEW_SOURCES,
	MAP_QUOTA_OPS,
	MAP_PEERS,
	MAP_INGRESS,
	MAP_OWN_MACS,
	MAP_INGRESS_COUNTS,
	MAP_ROUTES,
	MAP_REPLIES,
	MAP_GLOBALS, /* It comes last, because its pin marks a migration as complete. */
	MAP_COUNT,
};

struct part {
	const char *map_name; /* in the BPF object */
	const char *pin_name; /* A released one never changes. */
	unsigned int version;
	uint64_t needs;	      /* a bit for each part without which this one's contents mislead */
	const char *contents; /* what the log calls it when it is reset; NULL if nobody misses it */
	/* These patterns match the pins that live and die with it, such as its inner tables. */
	const char *companions[4];
};

extern const struct part parts[MAP_COUNT];

/* Returns the part that a pin of this name belongs to, or MAP_COUNT if there is none. */
enum dataplane_map part_of_pin(const char *name);

unsigned int parts_newest_version(void);

/* Clears @kept for every part that needs one that is not kept, directly or through others. */
void parts_drop_dependants(bool kept[MAP_COUNT]);
