// SPDX-License-Identifier: MIT
#include "dataplane/maps/auto_bans.h"

#include <bpf/bpf.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "limit/tier_choice.h"

#define for_each_rule(rule, dataplane)                                                     \
	for (const struct hg_rule *(rule) = dataplane_policy(dataplane)->rules;            \
	     (rule) <                                                                      \
	     dataplane_policy(dataplane)->rules + dataplane_policy(dataplane)->rule_count; \
	     (rule)++)

static struct hg_ban_trust_key key_under(const struct hg_rule *rule, const struct prefix *prefix)
{
	struct hg_ban_trust_key key = ban_trust_key_of(prefix);

	key.family |= HG_BAN_OF_RULE(rule->id);
	return key;
}

bool is_source_of_rule(const struct dataplane *dataplane, const struct hg_rule *rule,
		       const struct prefix *prefix)
{
	/* An ordinary /64 may begin with a NAT64 prefix. */
	const enum hg_address_kind kind = prefix->length < HG_NAT64_LENGTH ?
						  prefix->family :
						  address_kind_of(dataplane->nat64, prefix);

	return prefix->length == rule->per.lengths[kind];
}

bool rule_ban_get(const struct dataplane *dataplane, const struct hg_rule *rule,
		  const struct prefix *prefix, struct hg_ban_trust_entry *out)
{
	const struct hg_ban_trust_key key = key_under(rule, prefix);

	return (rule->flags & HG_RULE_OWN_BANS) &&
	       !bpf_map_lookup_elem(dataplane->ban_trust_tables[HG_AUTO_BANNED], &key, out) &&
	       out->expires_ns > monotonic_ns() && ban_trust_rule(dataplane, out) == rule;
}

int rule_ban_add(struct dataplane *dataplane, const struct hg_rule *rule,
		 const struct prefix *prefix, uint64_t expires_ns)
{
	const struct hg_ban_trust_key key = key_under(rule, prefix);
	struct hg_ban_trust_entry ban = {
		.expires_ns = expires_ns,
		.bits = key.bits,
		.rule_id = rule->id,
		.flags = HG_AUTO_BAN_BLOCKS_RULE | HG_AUTO_BAN_FROM_FLEET,
		.automatic.since_ns = monotonic_ns(),
	};

	memcpy(ban.automatic.rule_name_start, rule->name, sizeof(ban.automatic.rule_name_start));
	ban_trust_map_announce(dataplane, TABLE_AUTO_BANNED, prefix);
	return bpf_map_update_elem(dataplane->ban_trust_tables[HG_AUTO_BANNED], &key, &ban,
				   BPF_ANY);
}

void rule_ban_remove(struct dataplane *dataplane, const struct hg_rule *rule,
		     const struct prefix *prefix)
{
	const struct hg_ban_trust_key key = key_under(rule, prefix);

	bpf_map_delete_elem(dataplane->ban_trust_tables[HG_AUTO_BANNED], &key);
}

void auto_ban_replace(struct dataplane *dataplane, const struct prefix *prefix,
		      const struct hg_ban_trust_entry *ban)
{
	struct hg_ban_trust_key key = ban_trust_key_of(prefix);

	if (ban->flags & HG_AUTO_BAN_BLOCKS_RULE)
		key.family |= HG_BAN_OF_RULE(ban->rule_id);
	bpf_map_update_elem(dataplane->ban_trust_tables[HG_AUTO_BANNED], &key, ban, BPF_EXIST);
}

bool auto_ban_find(const struct dataplane *dataplane, const struct prefix *prefix,
		   struct hg_ban_trust_entry *out)
{
	bool found = ban_trust_map_get(dataplane, TABLE_AUTO_BANNED, prefix, out) &&
		     out->expires_ns > monotonic_ns();
	struct hg_ban_trust_entry ban;

	for_each_rule(rule, dataplane)
	{
		if (!rule_ban_get(dataplane, rule, prefix, &ban))
			continue;
		if (!found || ban.automatic.since_ns < out->automatic.since_ns)
			*out = ban;
		found = true;
	}
	return found;
}

/*
 * Makes the key of @prefix's offence under @rule, or returns false if it can have none. The key has
 * no prefix length, so only a prefix of the rule's `per` may match.
 */
static bool make_offence_key(const struct dataplane *dataplane, const struct hg_rule *rule,
			     const struct prefix *prefix, struct hg_source_key *key)
{
	const struct hg_policy *policy = dataplane_policy(dataplane);
	union hg_address source = { 0 };

	if (!policy->ban_up_to_ns[rule - policy->rules] ||
	    !is_source_of_rule(dataplane, rule, prefix))
		return false;
	prefix_to_bytes(prefix, &source);
	*key = hg_source_key(rule->tiers, prefix->family, &source);
	return true;
}

uint64_t auto_ban_began_ns(const struct dataplane *dataplane, const struct prefix *prefix)
{
	struct hg_ban_trust_entry ban;
	struct hg_offence offence;
	struct hg_source_key key;
	uint64_t began_ns = UINT64_MAX;

	if (auto_ban_find(dataplane, prefix, &ban))
		return ban.automatic.since_ns;
	for_each_rule(rule, dataplane)
	{
		if (make_offence_key(dataplane, rule, prefix, &key) &&
		    !bpf_map_lookup_elem(dataplane->optional_tables[HG_OPTIONAL_OFFENCES], &key,
					 &offence))
			began_ns = MIN(began_ns, offence.until_ns - offence.for_ns);
	}
	return began_ns;
}

bool auto_bans_lift(struct dataplane *dataplane, const struct prefix *prefix,
		    struct hg_ban_trust_entry *out)
{
	const bool in_force = auto_ban_find(dataplane, prefix, out);
	struct hg_source_key key;

	if (in_force)
		ban_trust_map_set(dataplane, TABLE_AUTO_BANNED, prefix, NULL);
	for_each_rule(rule, dataplane)
	{
		/* A ban is not in force while its rule only observes, but would be again. */
		if (dataplane->ban_trust_tables[HG_AUTO_BANNED] >= 0)
			rule_ban_remove(dataplane, rule, prefix);
		if (make_offence_key(dataplane, rule, prefix, &key))
			bpf_map_delete_elem(dataplane->optional_tables[HG_OPTIONAL_OFFENCES], &key);
	}
	return in_force;
}

int auto_bans_guard(const struct dataplane *dataplane, const struct prefixes *prefixes)
{
	return ban_trust_keys_replace(dataplane->maps[MAP_GUARDED_PREFIXES], prefixes);
}

bool auto_bans_is_guarded(const struct dataplane *dataplane, const struct prefix *prefix)
{
	const struct hg_ban_trust_key key = ban_trust_key_of(prefix);

	return !bpf_map_lookup_elem(dataplane->maps[MAP_GUARDED_PREFIXES], &key, &(uint8_t){ 0 });
}
