// SPDX-License-Identifier: MIT
#include "dataplane/parts.h"

#include <fnmatch.h>
#include <string.h>

#include "base/memory.h"
#include "layout.h"

#define NEEDS(map) (1ULL << MAP_##map)

/*
 * The policies give out the rule ids, bucket ids and virtual times that other parts are keyed by or
 * measured in. The globals hold the seed of the hashes and the order of the interfaces.
 */
const struct part parts[MAP_COUNT] = {
	[MAP_GLOBALS] = { ".data.globals", "shared", HG_GLOBALS_VERSION,
			  .companions = { "identity" } },
	[MAP_COUNTERS] = { "cpu_counters", "cpus", HG_COUNTERS_VERSION, .needs = NEEDS(POLICIES),
			   .contents = "counters" },

	[MAP_POLICIES] = { ".bss", "policies", HG_POLICIES_VERSION,
			   .needs = NEEDS(PREFIX_TABLES) | NEEDS(TARGETS) },
	[MAP_PREFIX_TABLES] = { "prefix_tables", "prefix_tables", HG_PREFIX_TABLES_VERSION,
				.needs = NEEDS(POLICIES) },
	[MAP_TARGETS] = { "targets", "targets", HG_ACTIONS_VERSION, .needs = NEEDS(POLICIES) },

	/* A source's debt moves between the cache and the LRU buckets, so they go together. */
	[MAP_CACHE] = { "cache", "front", HG_BUCKETS_VERSION,
			.needs = NEEDS(GLOBALS) | NEEDS(POLICIES) | NEEDS(BUCKETS4) |
				 NEEDS(BUCKETS6),
			.contents = "buckets" },
	[MAP_BUCKETS4] = { "buckets4", "buckets4", HG_BUCKETS_VERSION, .needs = NEEDS(CACHE) },
	[MAP_BUCKETS6] = { "buckets6", "buckets6", HG_BUCKETS_VERSION, .needs = NEEDS(CACHE) },
	[MAP_DROP_CACHES] = { "drop_caches", "drop_caches", HG_DROP_CACHE_VERSION,
			      .needs = NEEDS(CACHE) },
	[MAP_LOG_TABLE] = { "log_table", "log_table", HG_LOGS_VERSION, .needs = NEEDS(POLICIES),
			    .contents = "sliding logs", .companions = { "logs" } },
	/* `sources` fixes the size of three of these, as it does that of the buckets. */
	[MAP_RETURNING_TABLE] = { "returning_table", "returning_table", HG_RETURNING_VERSION,
				  .needs = NEEDS(BUCKETS4), .companions = { "returning" } },
	[MAP_CONNECTION_TABLE] = { "connection_table", "connection_table", HG_CONNECTIONS_VERSION,
				   .needs = NEEDS(BUCKETS4), .companions = { "connections" } },
	[MAP_NOTE_TABLE] = { "note_table", "note_table", HG_NOTES_VERSION, .needs = NEEDS(GLOBALS),
			     .companions = { "notes" } },
	[MAP_SEEN_TABLE] = { "seen_table", "seen_table", HG_SEEN_VERSION, .needs = NEEDS(BUCKETS4),
			     .companions = { "seen" } },
	[MAP_PROTECT_TABLE] = { "protect_table", "protect_table", HG_PROTECT_VERSION,
				.companions = { "protect" } },
	[MAP_OWN_PREFIXES] = { "own_prefixes", "own_prefixes", HG_PROTECT_VERSION, .needs = 0 },
	[MAP_OFFENCE_TABLE] = { "offence_table", "offence_table", HG_AUTO_BAN_AIDS_VERSION,
				.needs = NEEDS(POLICIES), .companions = { "offences" } },
	[MAP_GUARDED_PREFIXES] = { "guarded_prefixes", "guarded_prefixes", HG_AUTO_BAN_AIDS_VERSION,
				   .needs = 0 },

	/* Operators' bans come back from the store, so the log does not list them as lost. */
	[MAP_BAN_TRUST_TABLES] = { "ban_trust_tables", "mark_tables", HG_BAN_TRUST_VERSION,
				   .contents = "trust, automatic bans",
				   .companions = { "banned", "trusted", "auto_banned", "undo_*" } },
	[MAP_BANNED_TRIE] = { "banned_trie", "banned_trie", HG_BAN_TRUST_VERSION, .needs = 0 },
	[MAP_TRUSTED_TRIE] = { "trusted_trie", "trusted_trie", HG_BAN_TRUST_VERSION,
			       .contents = "trusted prefixes" },
	[MAP_AUTO_BAN_SIZES] = { ".data.ban_sizes", "auto_ban_sizes", HG_BAN_TRUST_VERSION,
				 .needs = 0 },

	[MAP_NAT64] = { ".data.nat64", "nat64", HG_NAT64_VERSION, .needs = 0 },
	[MAP_PRESENCE] = { "presence", "presence", HG_PRESENCE_VERSION,
			   .needs = NEEDS(POLICIES) | NEEDS(BAN_TRUST_TABLES) },
	[MAP_SAMPLES] = { "samples", "samples", HG_SAMPLES_VERSION, .needs = 0 },
	[MAP_RESPOND_ENTRIES] = { "respond_entries", "diversions", HG_ACTIONS_VERSION,
				  .needs = NEEDS(POLICIES) },
	[MAP_LISTENERS] = { "listeners", "listeners", HG_ACTIONS_VERSION,
			    .companions = { "steering" } },

	[MAP_QUOTAS] = { "quotas", "gates", HG_QUOTAS_VERSION, .needs = NEEDS(POLICIES) },
	[MAP_FIRST_SEEN] = { "first_seen", "sightings", HG_QUOTAS_VERSION,
			     .needs = NEEDS(GLOBALS) | NEEDS(POLICIES) },
	[MAP_NEW_SOURCES] = { "new_sources", "announcements", HG_QUOTAS_VERSION,
			      .needs = NEEDS(POLICIES) },
	[MAP_QUOTA_OPS] = { "quota_ops", "errands", HG_QUOTAS_VERSION, .needs = 0 },
	[MAP_PEERS] = { "peers", "peers", HG_QUOTAS_VERSION, .needs = NEEDS(GLOBALS) },

	[MAP_INGRESS] = { "ingress", "ingress", HG_INGRESS_VERSION, .needs = NEEDS(GLOBALS) },
	[MAP_OWN_MACS] = { "own_macs", "own_macs", HG_INGRESS_VERSION, .needs = NEEDS(GLOBALS) },
	[MAP_INGRESS_COUNTS] = { "ingress_counts", "ingress_counts", HG_INGRESS_VERSION,
				 .needs = NEEDS(GLOBALS) },
	[MAP_ROUTES] = { "routes", "routes", HG_REPLIES_VERSION, .needs = NEEDS(GLOBALS) },
	[MAP_REPLIES] = { ".data.replies", "replies", HG_REPLIES_VERSION, .needs = NEEDS(GLOBALS) },
};

static bool owns(const struct part *part, const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(part->companions) && part->companions[i]; i++)
		if (!fnmatch(part->companions[i], name, 0))
			return true;
	return !strcmp(part->pin_name, name);
}

enum dataplane_map part_of_pin(const char *name)
{
	enum dataplane_map map = 0;

	while (map < MAP_COUNT && !owns(&parts[map], name))
		map++;
	return map;
}

unsigned int parts_newest_version(void)
{
	unsigned int newest = 0;

	for (size_t i = 0; i < MAP_COUNT; i++)
		newest = hg_max(newest, parts[i].version);
	return newest;
}

void parts_drop_dependants(bool kept[MAP_COUNT])
{
	uint64_t lost = 0, lost_before;

	do {
		lost_before = lost;
		for (size_t i = 0; i < MAP_COUNT; i++) {
			kept[i] &= !(parts[i].needs & lost);
			lost |= (uint64_t)!kept[i] << i;
		}
	} while (lost != lost_before);
}
