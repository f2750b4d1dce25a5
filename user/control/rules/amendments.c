// SPDX-License-Identifier: MIT
#include "control/rules/amendments.h"

#include <string.h>
#include <sys/param.h>

#include "base/clock.h"

#define REMEMBERED_NS NS_PER_HOUR

/* The fleet sends times as time left, so two readings of one version differ by up to this much. */
#define SAME_TIME_NS (2 * NS_PER_S)

const char *const fate_names[FATES] = {
	[FATE_UNRESOLVED] = "unresolved", [FATE_IN_FORCE] = "in-force",
	[FATE_SHADOWED] = "shadowed",	  [FATE_NO_RULE] = "no-rule",
	[FATE_CONFLICTS] = "conflicts",	  [FATE_GUARDED] = "guarded",
	[FATE_FAILED] = "failed",	  [FATE_SUPERSEDED] = "superseded",
	[FATE_ORPHANED] = "orphaned",	  [FATE_EXPIRED] = "expired",
	[FATE_LIFTED] = "lifted",
};

static int compare_targets(const struct setting *a, const struct setting *b)
{
	int order = strcmp(a->rule, b->rule) ?: strcmp(a->key, b->key);

	order = order ?: COMPARE(a->has_from, b->has_from);
	if (order || !a->has_from)
		return order;
	order = COMPARE(a->from.family, b->from.family) ?: COMPARE(a->from.length, b->from.length);
	return order ?: COMPARE(a->from.address, b->from.address);
}

static int compare_slots(const struct amendment *a, const struct amendment *b)
{
	const int order = compare_targets(&a->setting, &b->setting) ?: COMPARE(a->fleet, b->fleet);

	return order ?: COMPARE(a->beneath, b->beneath);
}

bool amendment_same_target(const struct amendment *a, const struct amendment *b)
{
	return !compare_targets(&a->setting, &b->setting);
}

static bool say_the_same(const struct amendment *a, const struct amendment *b)
{
	return !strcmp(a->setting.value.s, b->setting.value.s) &&
	       !strcmp(a->text ?: "", b->text ?: "") && !strcmp(a->after, b->after);
}

struct amendment amendment_lifted(const struct amendment *slot, uint64_t now_unix_ns)
{
	return (struct amendment){
		.setting = slot->setting,
		.fleet = slot->fleet,
		.beneath = slot->beneath,
		.expires_unix_ns = now_unix_ns,
		.outcome.fate = FATE_LIFTED,
		.has_ended = true,
	};
}

struct error amendment_name(const struct amendment *amendment)
{
	const struct setting *setting = &amendment->setting;
	const char *whose = amendment->fleet ? "the fleet's" : "the";
	struct error name;

	if (amendment_is_rule(amendment))
		error_set(&name, "%s added rule %s", whose, setting->rule);
	else
		error_set(&name, "%s setting %s %s=%s%s%s", whose, setting->rule, setting->key,
			  setting->value.s, setting->has_from ? " from " : "",
			  setting->has_from ? prefix_text(&setting->from).s : "");
	return name;
}

void outcome_set(struct outcome *outcome, enum fate fate, int rc, const char *cause)
{
	CLEANUP(free) char *old = outcome->cause;

	*outcome = (struct outcome){ fate, rc, cause ? xstrdup(cause) : NULL };
}

static struct amendment copy_of(const struct amendment *amendment)
{
	struct amendment copy = *amendment;

	copy.text = copy.text ? xstrdup(copy.text) : NULL;
	copy.outcome.cause = copy.outcome.cause ? xstrdup(copy.outcome.cause) : NULL;
	return copy;
}

static void release(const struct amendment *amendment)
{
	free(amendment->text);
	free(amendment->outcome.cause);
}

void cleanup_amendments(struct amendments *all)
{
	for_each_item(amendment, all)
		release(amendment);
	free(all->items);
	*all = (struct amendments){ 0 };
}

struct amendments amendments_copy(const struct amendments *all)
{
	struct amendments copy = { 0 };

	for_each_item(amendment, all)
		*array_append(copy.items, copy.count) = copy_of(amendment);
	return copy;
}

/* Returns the index that @slot has, or would have. */
static size_t place_of(const struct amendments *all, const struct amendment *slot)
{
	size_t first = 0, end = all->count;

	while (first < end) {
		const size_t middle = (first + end) / 2;

		if (compare_slots(&all->items[middle], slot) < 0)
			first = middle + 1;
		else
			end = middle;
	}
	return first;
}

struct amendment *amendments_find(const struct amendments *all, const struct amendment *slot)
{
	const size_t place = place_of(all, slot);

	return place < all->count && !compare_slots(&all->items[place], slot) ? &all->items[place] :
										NULL;
}

struct amendment *amendments_find_rule(const struct amendments *all, const char *name, bool fleet,
				       bool beneath)
{
	struct amendment slot = { .fleet = fleet, .beneath = beneath };

	snprintf(slot.setting.rule, sizeof(slot.setting.rule), "%s", name);
	return amendments_find(all, &slot);
}

const struct amendment *amendments_live_rule(const struct amendments *all, const char *name,
					     bool fleet)
{
	for (int beneath = 0; beneath <= 1; beneath++) {
		const struct amendment *rule = amendments_find_rule(all, name, fleet, beneath);

		if (rule && !rule->has_ended)
			return rule;
	}
	return NULL;
}

const struct amendment *amendments_rule_in_force(const struct amendments *all, const char *name)
{
	for (int slot = 0; slot < 4; slot++) {
		const struct amendment *rule = amendments_find_rule(all, name, slot / 2, slot % 2);

		if (rule && rule->outcome.fate == FATE_IN_FORCE)
			return rule;
	}
	return NULL;
}

struct amendment *amendments_put(struct amendments *all, const struct amendment *amendment)
{
	const struct amendment copy = copy_of(amendment);
	const size_t place = place_of(all, &copy);

	if (amendments_find(all, &copy)) {
		release(&all->items[place]);
	} else {
		(void)array_append(all->items, all->count);
		memmove(&all->items[place + 1], &all->items[place],
			(all->count - 1 - place) * sizeof(copy));
	}
	all->items[place] = copy;
	return &all->items[place];
}

/* The fleet's times run on Redis's clock, so reading one again corrects a step of this host's. */
static bool corrects_expiry(const struct amendment *known, const struct amendment *again)
{
	const uint64_t sooner_ns = MIN(known->expires_unix_ns, again->expires_unix_ns);

	return (!known->has_ended || (known->outcome.fate == FATE_EXPIRED && !again->has_ended)) &&
	       MAX(known->expires_unix_ns, again->expires_unix_ns) - sooner_ns > SAME_TIME_NS;
}

bool amendments_lack(const struct amendments *all, const struct amendment *amendment)
{
	const struct amendment *known = amendments_find(all, amendment);

	return !known || known->version < amendment->version ||
	       (known->version == amendment->version && corrects_expiry(known, amendment));
}

/* Passes on what this host knew about @amendment under another version, or in the slot above. */
static void inherit(const struct amendments *all, struct amendment *amendment)
{
	struct amendment slot = *amendment;
	const struct amendment *known = amendments_find(all, &slot);

	slot.beneath = false;

	const struct amendment *above = amendment->beneath ? amendments_find(all, &slot) : NULL;

	if (above && amendment_is_lasting(above) && say_the_same(above, amendment)) {
		known = above;
		amendment->has_ended = above->has_ended;
		amendment->outcome = above->outcome;
	} else if (!known || known->has_ended || amendment->baseline != BASELINE_ISSUERS ||
		   !say_the_same(known, amendment)) {
		return;
	}
	amendment->baseline = known->baseline;
	amendment->replaced_value = known->replaced_value;
}

/*
 * Whoever adds a fleet rule anew lifts the settings of the old one. So the rule has only been
 * renewed while this host was away, and the settings that are left still count.
 */
static void adopt_orphans(struct amendments *all, const struct amendment *rule)
{
	for_each_item(orphan, all) {
		if (!orphan->fleet || orphan->outcome.fate != FATE_ORPHANED ||
		    strcmp(orphan->setting.rule, rule->setting.rule) != 0)
			continue;
		orphan->has_ended = false;
		outcome_set(&orphan->outcome, FATE_UNRESOLVED, 0, NULL);
	}
}

void amendments_merge(struct amendments *all, const struct amendments *others, uint64_t now_unix_ns)
{
	/* Going backwards, one that moves beneath still finds its old self above. */
	for (size_t i = others->count; i--;) {
		struct amendment other = others->items[i];
		const struct amendment *known = amendments_find(all, &other);

		if (!other.version)
			other.version = MAX((int64_t)(now_unix_ns / NS_PER_US),
					    known ? known->version + 1 : 0);
		if (!amendments_lack(all, &other))
			continue;
		if (!other.has_ended)
			inherit(all, &other);
		if (!other.has_ended && other.fleet && amendment_is_rule(&other))
			adopt_orphans(all, &other);
		amendments_put(all, &other);
	}
}

static bool includes(const struct amendments *all, const struct amendments *part)
{
	for_each_item(amendment, part) {
		const struct amendment *twin = all->items ? amendments_find(all, amendment) : NULL;

		if (!amendment->has_ended &&
		    (!twin || twin->has_ended || !say_the_same(twin, amendment) ||
		     twin->expires_unix_ns != amendment->expires_unix_ns))
			return false;
	}
	return true;
}

bool amendments_differ(const struct amendments *a, const struct amendments *b)
{
	return !includes(a, b) || !includes(b, a);
}

void amendments_forget_ended(struct amendments *all, uint64_t now_unix_ns)
{
	size_t kept = 0;

	for_each_item(amendment, all) {
		if (amendment->has_ended &&
		    amendment->expires_unix_ns < now_unix_ns - REMEMBERED_NS)
			release(amendment);
		else
			all->items[kept++] = *amendment;
	}
	all->count = kept;
}

uint64_t amendments_next_expiry_unix_ns(const struct amendments *all)
{
	uint64_t next_ns = FOREVER_NS;

	for_each_item(amendment, all)
		if (!amendment->has_ended)
			next_ns = MIN(next_ns, amendment->expires_unix_ns);
	return next_ns;
}
