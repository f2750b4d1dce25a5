// SPDX-License-Identifier: MIT
#include "control/bans/rule_change.h"

#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/log.h"
#include "dataplane/maps/auto_bans.h"

/* What becomes of the bans of one rule of the old policy. */
struct heritage {
	const struct hg_rule *rule; /* NULL if they stay as they are */
	const struct hg_rule *successor;
	bool is_undone;
	size_t lifted;
};

struct review {
	struct ban_tables *tables;
	struct heritage by_id[HG_RULE_IDS];
	uint64_t now_ns;
};

static uint64_t new_end_ns(const struct heritage *heritage, const struct hg_ban_trust_entry *ban,
			   uint64_t now_ns)
{
	const struct hg_rule *rule = heritage->rule, *successor = heritage->successor;

	/* Such a ban means nothing without its rule, and must not pass to a new one of that name.
	 */
	if (!successor && (heritage->is_undone || (ban->flags & HG_AUTO_BAN_BLOCKS_RULE)))
		return now_ns;
	/* One that outlasts the deadline is older than the change that had it. */
	if (!successor || ban->expires_ns > rule->ends_ns)
		return ban->expires_ns;
	if (heritage->is_undone)
		return now_ns;

	const uint64_t full_ns = ban_trust_deadline_ns(ban->automatic.since_ns, rule->ban_for_ns);

	return MIN(ban->expires_ns == rule->ends_ns ? MAX(full_ns, ban->expires_ns) :
						      ban->expires_ns,
		   successor->ends_ns ?: FOREVER_NS);
}

static void review_ban(const struct prefix *prefix, const struct hg_ban_trust_entry *ban,
		       void *argument)
{
	struct review *review = argument;
	struct heritage *heritage = &review->by_id[ban->rule_id % HG_RULE_IDS];
	struct hg_ban_trust_entry next = *ban;

	if (!heritage->rule || ban->expires_ns <= review->now_ns ||
	    strncmp(heritage->rule->name, ban->automatic.rule_name_start,
		    sizeof(ban->automatic.rule_name_start)) != 0)
		return;
	next.expires_ns = new_end_ns(heritage, ban, review->now_ns);
	if (next.expires_ns == ban->expires_ns)
		return;
	heritage->lifted += next.expires_ns == review->now_ns;
	auto_ban_replace(review->tables->dataplane, prefix, &next);
	sweeper_note(review->tables->sweeper, TABLE_AUTO_BANNED, prefix, ban, &next);
}

static const struct hg_rule *find_by_id(const struct hg_policy *policy, uint8_t id)
{
	for (size_t i = 0; i < policy->rule_count; i++)
		if (policy->rules[i].id == id)
			return &policy->rules[i];
	return NULL;
}

void rule_change_apply(struct ban_tables *tables, uint64_t undone)
{
	const struct hg_policies *policies = tables->dataplane->policies;
	const struct hg_policy *old = &policies->slots[!policies->active];
	struct review review = { .tables = tables, .now_ns = monotonic_ns() };
	bool any = false;
	uint32_t cursor = 0;
	struct error err;

	for (size_t i = 0; i < old->rule_count; i++) {
		const struct hg_rule *rule = &old->rules[i];
		const struct hg_rule *successor =
			find_by_id(dataplane_policy(tables->dataplane), rule->id);

		/* Version 0.2.0 had text where the deadline is now, but no bit for it. */
		if (successor && (!(old->timed_rules >> i & 1) || !rule->ends_ns ||
				  rule->ends_ns == successor->ends_ns))
			continue;
		review.by_id[rule->id] = (struct heritage){ rule, successor, undone >> i & 1, 0 };
		any = true;
	}
	while (any &&
	       !ban_trust_map_visit(tables->dataplane, TABLE_AUTO_BANNED, &cursor, review_ban,
				    &review, &err) &&
	       cursor)
		continue;
	for (size_t id = 0; id < HG_RULE_IDS; id++)
		if (review.by_id[id].lifted)
			log_info("lifted the bans that rule %s had made: %zu",
				 review.by_id[id].rule->name, review.by_id[id].lifted);
}
