/* SPDX-License-Identifier: MIT */
/*
 * Reads and writes the five kernel maps of ban and trust entries. An IPv4 address or an IPv6 /64 is
 * in a hash table, and any other prefix in an LPM trie. Automatic bans have their own hash table,
 * which the XDP program writes.
 */
#pragma once

#include "config/prefix/prefixes.h"
#include "dataplane/dataplane.h"

/* Each value is also the number of the map's bit in hg_globals.lookups. */
enum ban_trust_map {
	TABLE_BANNED = HG_BANNED,
	TABLE_TRUSTED = HG_TRUSTED,
	TABLE_AUTO_BANNED = HG_AUTO_BANNED,
	TABLE_BANNED_TRIE = HG_BAN_TRUST_TABLES + HG_BANNED,
	TABLE_TRUSTED_TRIE = HG_BAN_TRUST_TABLES + HG_TRUSTED,
	BAN_TRUST_MAPS,
};

struct ban_trust_map_info {
	const char *name; /* in `status` and in metrics */
	const char *contents;
	uint32_t capacity;
};

extern const struct ban_trust_map_info ban_trust_maps[BAN_TRUST_MAPS];

struct hg_ban_trust_key ban_trust_key_of(const struct prefix *prefix);
struct prefix ban_trust_prefix_of(const struct hg_ban_trust_key *key);

/* Makes @map a set of the keys of the sorted @prefixes. Returns 0 or a negative errno. */
int ban_trust_keys_replace(int map, const struct prefixes *prefixes);

bool ban_trust_map_is_trie(enum ban_trust_map map);

/* Returns the map for a ban or trust entry on @prefix. Automatic bans are not placed this way. */
enum ban_trust_map ban_trust_map_for(enum hg_ban_trust_table table, const struct prefix *prefix);

/* Creates the map if it does not exist, and makes the XDP program look packets up in it. */
int ban_trust_map_enable(struct dataplane *dataplane, enum ban_trust_map map, struct error *err);

/* Saves packets the lookup in an empty map, unless a rule may still add automatic bans to it. */
void ban_trust_map_disable(struct dataplane *dataplane, enum ban_trust_map map);

/* Gets the entry on exactly @prefix, even if it has expired. Returns false if there is none. */
bool ban_trust_map_get(const struct dataplane *dataplane, enum ban_trust_map map,
		       const struct prefix *prefix, struct hg_ban_trust_entry *out);

/* Adds an entry of @map to the presence filter, without which XDP would not look it up. */
void ban_trust_map_announce(struct dataplane *dataplane, enum ban_trust_map map,
			    const struct prefix *prefix);

/* Writes the entry on @prefix, or deletes it if @entry is NULL. Returns 0 or a negative errno. */
int ban_trust_map_set(struct dataplane *dataplane, enum ban_trust_map map,
		      const struct prefix *prefix, const struct hg_ban_trust_entry *entry);

/* Deletes an entry that the caller saw expired. Returns false if XDP has since renewed it. */
bool ban_trust_map_reap(struct dataplane *dataplane, enum ban_trust_map map,
			const struct prefix *prefix, const struct hg_ban_trust_entry *seen,
			uint64_t now_ns);

typedef void ban_trust_visitor(const struct prefix *prefix, const struct hg_ban_trust_entry *entry,
			       void *argument);

/*
 * Visits the next slice of a hash table, of about a thousand entries, or all of a trie. *@cursor
 * starts at 0, and is 0 again after the last slice. An entry that stays in the map is visited
 * exactly once, whatever else changes between the calls.
 */
int ban_trust_map_visit(const struct dataplane *dataplane, enum ban_trust_map map, uint32_t *cursor,
			ban_trust_visitor *visit, void *argument, struct error *err);

/* These return the rule that made an automatic ban, or NULL and "" if that rule is gone. */
const struct hg_rule *ban_trust_rule(const struct dataplane *dataplane,
				     const struct hg_ban_trust_entry *entry);
const char *ban_trust_rule_name(const struct dataplane *dataplane,
				const struct hg_ban_trust_entry *entry);
