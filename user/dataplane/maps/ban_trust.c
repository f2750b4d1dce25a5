// SPDX-License-Identifier: MIT
#include "dataplane/maps/ban_trust.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>

#include "config/prefix/presence.h"

#define SLICE_ENTRIES 1024

const struct ban_trust_map_info ban_trust_maps[BAN_TRUST_MAPS] = {
	[TABLE_BANNED] = { "bans", "banned addresses and /64s", HG_MAX_BAN_TRUST_ENTRIES },
	[TABLE_TRUSTED] = { "trusted", "trusted addresses and /64s", HG_MAX_BAN_TRUST_ENTRIES },
	[TABLE_AUTO_BANNED] = { "auto_bans", "automatic bans", HG_MAX_AUTO_BANS },
	[TABLE_BANNED_TRIE] = { "ban_prefixes", "banned prefixes of other lengths",
				HG_MAX_BAN_TRUST_PREFIXES },
	[TABLE_TRUSTED_TRIE] = { "trusted_prefixes", "trusted prefixes of other lengths",
				 HG_MAX_BAN_TRUST_PREFIXES },
};

bool ban_trust_map_is_trie(enum ban_trust_map map)
{
	return map >= TABLE_BANNED_TRIE;
}

/* Returns -1 for a hash table that has not been created yet. */
static int fd_of(const struct dataplane *dataplane, enum ban_trust_map map)
{
	if (!ban_trust_map_is_trie(map))
		return dataplane->ban_trust_tables[map];
	return dataplane->maps[map == TABLE_BANNED_TRIE ? MAP_BANNED_TRIE : MAP_TRUSTED_TRIE];
}

struct hg_ban_trust_key ban_trust_key_of(const struct prefix *prefix)
{
	struct hg_ban_trust_key key = { .bits = HG_BAN_TRUST_FAMILY_BITS + prefix->length,
					.family = prefix->family };

	prefix_to_bytes(prefix, key.address);
	return key;
}

struct prefix ban_trust_prefix_of(const struct hg_ban_trust_key *key)
{
	return prefix_from_bytes(key->family & HG_BAN_FAMILY_MASK, key->address,
				 key->bits - HG_BAN_TRUST_FAMILY_BITS);
}

int ban_trust_keys_replace(int map, const struct prefixes *prefixes)
{
	struct hg_ban_trust_key key, next;
	int rc = 0;

	for (bool more = !bpf_map_get_next_key(map, NULL, &next); more;) {
		const struct prefix prefix = ban_trust_prefix_of(&next);

		key = next;
		more = !bpf_map_get_next_key(map, &key, &next);
		if (!prefixes_find(prefixes, &prefix))
			bpf_map_delete_elem(map, &key);
	}
	for (size_t i = 0; !rc && i < prefixes->count; i++) {
		key = ban_trust_key_of(&prefixes->items[i]);
		rc = bpf_map_update_elem(map, &key, &(uint8_t){ 0 }, BPF_ANY);
	}
	return rc;
}

enum ban_trust_map ban_trust_map_for(enum hg_ban_trust_table table, const struct prefix *prefix)
{
	bool hashed = prefix->length == (prefix->family == HG_IPV4 ? 32 : 64);

	return (hashed ? 0 : HG_BAN_TRUST_TABLES) + table;
}

int ban_trust_map_enable(struct dataplane *dataplane, enum ban_trust_map map, struct error *err)
{
	int rc = ban_trust_map_is_trie(map) ?
			 0 :
			 dataplane_ban_trust_table(dataplane, (enum hg_ban_trust_table)map, err);

	if (rc < 0)
		return rc;
	if (!(dataplane->globals->lookups & 1U << map))
		dataplane->globals->lookups |= 1U << map;
	return 0;
}

static bool a_rule_bans_at(const struct hg_policy *policy, const struct hg_per *size)
{
	for (size_t i = 0; i < policy->rule_count; i++)
		if (policy->rules[i].ban_after && !(policy->rules[i].flags & HG_RULE_OWN_BANS) &&
		    !memcmp(policy->rules[i].per.lengths, size->lengths, sizeof(size->lengths)))
			return true;
	return false;
}

/*
 * Stops looking up the prefix lengths at which no rule bans any more. Accepted race: a packet may
 * read a half-moved element, but the table is empty, so it cannot miss a ban.
 */
static void remove_unused_sizes(struct dataplane *dataplane)
{
	struct hg_auto_ban_sizes *lookups = dataplane->auto_ban_sizes;

	for (size_t i = lookups->count; i--;) {
		if (a_rule_bans_at(dataplane_policy(dataplane), &lookups->sizes[i]))
			continue;
		lookups->sizes[i] = lookups->sizes[lookups->count - 1];
		__atomic_store_n(&lookups->count, lookups->count - 1, __ATOMIC_RELEASE);
	}
}

void ban_trust_map_disable(struct dataplane *dataplane, enum ban_trust_map map)
{
	struct hg_globals *globals = dataplane->globals;

	/* Every packet reads this cache line, so it is written only to change it. */
	if (!(globals->lookups & 1U << map))
		return;
	if (map == TABLE_AUTO_BANNED)
		remove_unused_sizes(dataplane);
	if (map != TABLE_AUTO_BANNED || !dataplane->auto_ban_sizes->count)
		globals->lookups &= ~(1U << map);
}

bool ban_trust_map_get(const struct dataplane *dataplane, enum ban_trust_map map,
		       const struct prefix *prefix, struct hg_ban_trust_entry *out)
{
	struct hg_ban_trust_key key = ban_trust_key_of(prefix);
	struct hg_ban_trust_entry entry;
	int fd = fd_of(dataplane, map);

	/* A trie returns the longest match, which may be a wider prefix than @prefix. */
	if (fd < 0 || bpf_map_lookup_elem(fd, &key, &entry) || entry.bits != key.bits)
		return false;
	*out = entry;
	return true;
}

void ban_trust_map_announce(struct dataplane *dataplane, enum ban_trust_map map,
			    const struct prefix *prefix)
{
	const bool is_trust = map == TABLE_TRUSTED || map == TABLE_TRUSTED_TRIE;
	const struct range range = prefix_range(prefix);

	for (size_t slot = HG_PRESENCE_OF_BANS; slot <= HG_PRESENCE_OF_NEXT_BANS; slot++)
		presence_add_range(&dataplane->presence[slot], is_trust ? HG_TRUSTED : HG_BANNED,
				   &range);
}

int ban_trust_map_set(struct dataplane *dataplane, enum ban_trust_map map,
		      const struct prefix *prefix, const struct hg_ban_trust_entry *entry)
{
	struct hg_ban_trust_key key = ban_trust_key_of(prefix);

	if (!entry)
		return bpf_map_delete_elem(fd_of(dataplane, map), &key);

	struct hg_ban_trust_entry value = *entry;

	value.bits = key.bits;
	ban_trust_map_announce(dataplane, map, prefix);
	return bpf_map_update_elem(fd_of(dataplane, map), &key, &value, BPF_ANY);
}

bool ban_trust_map_reap(struct dataplane *dataplane, enum ban_trust_map map,
			const struct prefix *prefix, const struct hg_ban_trust_entry *seen,
			uint64_t now_ns)
{
	struct hg_ban_trust_key key = ban_trust_key_of(prefix);
	struct hg_ban_trust_entry entry;
	int fd = fd_of(dataplane, map);

	if (map != TABLE_AUTO_BANNED)
		return !bpf_map_delete_elem(fd, &key);
	if (seen->flags & HG_AUTO_BAN_BLOCKS_RULE)
		key.family |= HG_BAN_OF_RULE(seen->rule_id);
	/* XDP may renew an automatic ban at any time, so a renewed one is put back. */
	if (bpf_map_lookup_and_delete_elem(fd, &key, &entry))
		return false;
	if (entry.expires_ns <= now_ns)
		return true;
	bpf_map_update_elem(fd, &key, &entry, BPF_NOEXIST);
	return false;
}

/*
 * A hash table's cursor is a bucket number, which stays valid. A trie's would be a key, and the
 * walk would start over if that key were deleted. So a trie is read in one call.
 */
int ban_trust_map_visit(const struct dataplane *dataplane, enum ban_trust_map map, uint32_t *cursor,
			ban_trust_visitor *visit, void *argument, struct error *err)
{
	int fd = fd_of(dataplane, map);

	if (fd < 0) {
		*cursor = 0;
		return 0;
	}

	uint32_t count = ban_trust_map_is_trie(map) ? HG_MAX_BAN_TRUST_PREFIXES : SLICE_ENTRIES;
	CLEANUP(free) struct hg_ban_trust_key *keys = xcalloc(count, sizeof(*keys));
	CLEANUP(free) struct hg_ban_trust_entry *entries = xcalloc(count, sizeof(*entries));
	union {
		uint32_t bucket;
		struct hg_ban_trust_key key;
	} next;
	int rc = bpf_map_lookup_batch(fd, ban_trust_map_is_trie(map) ? NULL : cursor, &next, keys,
				      entries, &count, NULL);

	if (rc && rc != -ENOENT)
		return fail(err, -rc, "cannot read the table of %s: %s",
			    ban_trust_maps[map].contents, strerror(-rc));
	for (size_t i = 0; i < count; i++) {
		struct prefix prefix = ban_trust_prefix_of(&keys[i]);

		visit(&prefix, &entries[i], argument);
	}
	*cursor = rc || ban_trust_map_is_trie(map) ? 0 : next.bucket;
	return 0;
}

const struct hg_rule *ban_trust_rule(const struct dataplane *dataplane,
				     const struct hg_ban_trust_entry *entry)
{
	const struct hg_policy *policy = dataplane_policy(dataplane);

	for (const struct hg_rule *rule = policy->rules; rule < policy->rules + policy->rule_count;
	     rule++)
		if (rule->id == entry->rule_id &&
		    !strncmp(rule->name, entry->automatic.rule_name_start,
			     sizeof(entry->automatic.rule_name_start)))
			return rule;
	return NULL;
}

const char *ban_trust_rule_name(const struct dataplane *dataplane,
				const struct hg_ban_trust_entry *entry)
{
	const struct hg_rule *rule = ban_trust_rule(dataplane, entry);

	return rule ? rule->name : "";
}
