// SPDX-License-Identifier: MIT
#include "control/bans/tables.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/units.h"
#include "dataplane/maps/auto_bans.h"

_Static_assert(ORIGIN_AUTO == HG_BAN_TRUST_ORIGINS, "the other origins index an entry's arrays");

uint64_t ban_trust_deadline_ns(uint64_t now_ns, uint64_t left_ns)
{
	return !left_ns || left_ns == FOREVER_NS ? left_ns : now_ns + left_ns;
}

uint64_t ban_trust_left_ns(uint64_t now_ns, uint64_t expires_ns)
{
	return expires_ns == FOREVER_NS ? FOREVER_NS : expires_ns - MIN(now_ns, expires_ns);
}

bool ban_fits_rule(const struct dataplane *dataplane, const struct hg_rule *rule,
		   const struct prefix *prefix)
{
	return (rule->flags & HG_RULE_OWN_BANS) && is_source_of_rule(dataplane, rule, prefix);
}

struct hg_ban_trust_entry ban_tables_get(const struct ban_tables *tables, enum ban_trust_kind kind,
					 const struct prefix *prefix)
{
	struct hg_ban_trust_entry entry = { 0 };

	ban_trust_map_get(tables->dataplane,
			  ban_trust_map_for((enum hg_ban_trust_table)kind, prefix), prefix, &entry);
	return entry;
}

int ban_tables_put(struct ban_tables *tables, enum ban_trust_kind kind, const struct prefix *prefix,
		   const struct hg_ban_trust_entry *before, enum origin origin, uint64_t expires_ns,
		   uint64_t firm_ns, struct error *err)
{
	enum ban_trust_map map = ban_trust_map_for((enum hg_ban_trust_table)kind, prefix);
	struct hg_ban_trust_entry entry = *before;

	if (!expires_ns && !before->origins.expires_ns[origin])
		return 0;
	for (enum origin each = 0; each < HG_BAN_TRUST_ORIGINS; each++)
		entry.origins.firm_until_s[each] =
			hg_firm_seconds(each == origin ? firm_ns : hg_firm_until_ns(before, each));
	entry.flags |= HG_HAS_FIRM_TIMES;
	entry.origins.expires_ns[origin] = expires_ns;
	entry.expires_ns =
		MAX(entry.origins.expires_ns[ORIGIN_LOCAL], entry.origins.expires_ns[ORIGIN_FLEET]);

	const struct hg_ban_trust_entry *after = entry.expires_ns ? &entry : NULL;
	int rc = after ? ban_trust_map_enable(tables->dataplane, map, err) : 0;

	if (rc)
		return rc;
	rc = ban_trust_map_set(tables->dataplane, map, prefix, after);
	if (rc) {
		tables->failures[map]++;
		return fail(err, rc == -E2BIG ? ENOSPC : -rc,
			    "the kernel cannot change its table of %s: %s",
			    ban_trust_maps[map].contents,
			    rc == -E2BIG ? "it is full" : strerror(-rc));
	}
	sweeper_note(tables->sweeper, map, prefix, before->expires_ns ? before : NULL, after);
	return 0;
}

int ban_tables_put_stored(struct ban_tables *tables, struct ban_store *stored,
			  const struct prefix *prefix, enum origin origin, struct error *err)
{
	static const struct ban_row none;
	struct hg_ban_trust_entry before = ban_tables_get(tables, KIND_BAN, prefix);
	int rc = ban_store_read(stored, prefix, origin, err);
	const struct ban_row *longest = stored->row_count ? stored->rows : &none;

	if (rc)
		return rc;
	return ban_tables_put(tables, KIND_BAN, prefix, &before, origin,
			      ban_trust_deadline_ns(monotonic_ns(), longest->left_ns),
			      ban_trust_deadline_ns(monotonic_ns(), ban_store_firm_left_ns(stored)),
			      err);
}

int ban_tables_suspend(struct ban_tables *tables, const struct prefix *prefix,
		       struct hg_ban_trust_entry entry, bool suspended)
{
	entry.flags = (entry.flags & ~HG_BAN_SUSPENDED) | (suspended ? HG_BAN_SUSPENDED : 0);
	return ban_trust_map_set(tables->dataplane, ban_trust_map_for(HG_BANNED, prefix), prefix,
				 &entry);
}

bool ban_tables_lift_automatic(struct ban_tables *tables, const struct prefix *prefix)
{
	struct hg_ban_trust_entry ban;

	if (!auto_bans_lift(tables->dataplane, prefix, &ban))
		return false;
	sweeper_note(tables->sweeper, TABLE_AUTO_BANNED, prefix, &ban, NULL);
	return true;
}

bool ban_tables_fit(const struct ban_tables *tables, enum ban_trust_map map, size_t added)
{
	return sweeper_count(tables->sweeper, map) + added <= ban_trust_maps[map].capacity;
}

size_t ban_tables_count_bans(const struct ban_tables *tables)
{
	return sweeper_count(tables->sweeper, TABLE_BANNED) +
	       sweeper_count(tables->sweeper, TABLE_BANNED_TRIE);
}
