// SPDX-License-Identifier: MIT
#include "control/rules/resolve.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "config/excerpt.h"
#include "control/rules/guard.h"

#define OR_FORCE "or, if you mean it, add --force, which works only without --fleet"

/* An amendment that is still in the running. */
struct candidate {
	const struct amendment *amendment;
	struct outcome *outcome;
};

struct candidates {
	struct candidate *items;
	size_t count;
};

static void cleanup_candidates(struct candidates *candidates)
{
	free(candidates->items);
}

static bool is_admitted(const struct candidate *candidate)
{
	return candidate->outcome->fate == FATE_IN_FORCE;
}

static void admit(const struct candidate *candidate)
{
	outcome_set(candidate->outcome, FATE_IN_FORCE, 0, NULL);
}

/* Whether @a has precedence over @b. The list's own order says so. */
static bool shadows(const struct candidate *a, const struct candidate *b)
{
	return is_admitted(a) && a->amendment < b->amendment &&
	       amendment_same_target(a->amendment, b->amendment);
}

/* Returns whether one of @all shadows @candidate, and then gives it that fate. */
static bool is_shadowed(const struct candidates *all, const struct candidate *candidate)
{
	for_each_item(other, all) {
		if (!shadows(other, candidate))
			continue;
		outcome_set(candidate->outcome, FATE_SHADOWED, 0,
			    other->amendment->fleet == candidate->amendment->fleet ?
				    "a timed one covers it, and it returns when that ends" :
				    "this host's own takes precedence");
		return true;
	}
	return false;
}

/* If not all fit, this host's go first, so that no other host can push them out. Then the older. */
static int by_seniority(const void *left, const void *right)
{
	const struct amendment *a = ((const struct candidate *)left)->amendment;
	const struct amendment *b = ((const struct candidate *)right)->amendment;
	int order = COMPARE(a->fleet, b->fleet) ?: COMPARE(a->beneath, b->beneath);

	order = order			     ?:
			amendment_is_rule(a) ? COMPARE(a->order, b->order) :
					       COMPARE(a->version, b->version);
	return order ?: COMPARE(a, b);
}

static void sort(struct candidates *candidates, int (*compare)(const void *, const void *))
{
	if (candidates->count)
		qsort(candidates->items, candidates->count, sizeof(*candidates->items), compare);
}

/* A 0.2.0 host knows nothing of the slot beneath, so it lifts or replaces only the one above. */
static bool is_lifted_from_above(const struct amendments *all, const struct amendment *amendment)
{
	struct amendment slot = *amendment;

	slot.beneath = false;

	const struct amendment *above = amendments_find(all, &slot);

	return above && above->version > amendment->version &&
	       (above->outcome.fate == FATE_LIFTED || amendment_is_lasting(above));
}

/* Gives their fate to those that are out whatever the rules are. */
static void resolve_ended(const struct amendments *all, uint64_t now_unix_ns,
			  struct outcome *outcomes)
{
	for_each_item(amendment, all) {
		const struct outcome *last = &amendment->outcome;
		struct outcome *outcome = &outcomes[amendment - all->items];

		if (!amendment->has_ended && amendment->expires_unix_ns <= now_unix_ns)
			outcome->fate = FATE_EXPIRED;
		else if (amendment->beneath && is_lifted_from_above(all, amendment))
			outcome->fate = FATE_LIFTED;
		else if (amendment->has_ended || last->fate == FATE_FAILED)
			outcome_set(outcome, last->fate, last->rc, last->cause);
	}
}

static int by_order(const void *left, const void *right)
{
	const struct amendment *a = ((const struct candidate *)left)->amendment;
	const struct amendment *b = ((const struct candidate *)right)->amendment;

	return COMPARE(a->order, b->order) ?: COMPARE(a, b);
}

static int insert_admitted(const struct config *file, const struct candidates *rules,
			   struct config **out, struct error *err)
{
	CLEANUP(candidates) struct candidates admitted = { 0 };

	for (size_t i = 0; i < rules->count; i++)
		if (is_admitted(&rules->items[i]))
			*array_append(admitted.items, admitted.count) = rules->items[i];
	sort(&admitted, by_order);

	CLEANUP(free) struct inserted_rule *inserted = xcalloc(admitted.count, sizeof(*inserted));

	for (size_t i = 0; i < admitted.count; i++) {
		const struct amendment *rule = admitted.items[i].amendment;

		inserted[i] = (struct inserted_rule){ rule->setting.rule, rule->text, rule->after };
	}
	return config_with_rules(file, inserted, admitted.count, out, err);
}

/* Judges an added rule as if there were no other. */
static void judge_rule(const struct config *file, const struct neighbourhood *near,
		       const struct candidate *candidate)
{
	const struct amendment *rule = candidate->amendment;
	const struct text label = text_format("added rule %s", rule->setting.rule);
	CLEANUP(config_free) struct config *alone = NULL;
	struct error why;
	int rc;

	if (config_find_rule(file, rule->setting.rule))
		outcome_set(candidate->outcome, FATE_SUPERSEDED, -EINVAL,
			    "the file has a rule of that name");
	else if ((rc = excerpt_read_rules(file, label.s, rule->text, &alone, &why)))
		outcome_set(candidate->outcome, FATE_CONFLICTS, rc, why.text);
	else if (!rule->forced && alone->rule_count &&
		 (rc = guard_rule(alone->rules, file, near, "; narrow its `match` " OR_FORCE,
				  &why)))
		outcome_set(candidate->outcome, FATE_GUARDED, rc, why.text);
	else
		admit(candidate);
}

static int resolve_rules(const struct config *file, const struct amendments *all,
			 const struct neighbourhood *near, struct resolution *out,
			 struct error *err)
{
	CLEANUP(candidates) struct candidates rules = { 0 };

	for_each_item(amendment, all) {
		const struct candidate rule = { amendment, &out->outcomes[amendment - all->items] };

		if (!amendment_is_rule(amendment) || rule.outcome->fate)
			continue;
		judge_rule(file, near, &rule);
		if (is_admitted(&rule) && !is_shadowed(&rules, &rule))
			*array_append(rules.items, rules.count) = rule;
	}
	if (!insert_admitted(file, &rules, &out->base, err))
		return 0;

	sort(&rules, by_seniority);
	for (size_t count = 1; count <= rules.count; count++) {
		CLEANUP(config_free) struct config *tried = NULL;
		const int rc = insert_admitted(file, &(struct candidates){ rules.items, count },
					       &tried, err);

		if (rc)
			outcome_set(rules.items[count - 1].outcome, FATE_CONFLICTS, rc, err->text);
	}
	return insert_admitted(file, &rules, &out->base, err);
}

/* Returns an added rule called @name that has this @fate, or NULL. */
static const struct amendment *rule_with_fate(const struct amendments *all,
					      const struct outcome *outcomes, const char *name,
					      enum fate fate)
{
	for (int slot = 0; slot < 4; slot++) {
		const struct amendment *rule = amendments_find_rule(all, name, slot / 2, slot % 2);

		if (rule && outcomes[rule - all->items].fate == fate)
			return rule;
	}
	return NULL;
}

/* A setting whose rule is missing waits if that rule may yet come, and otherwise ends with it. */
static void judge_without_rule(const struct amendments *all, const struct outcome *outcomes,
			       const struct candidate *candidate)
{
	const struct amendment *amendment = candidate->amendment;
	const char *name = amendment->setting.rule;

	if (rule_with_fate(all, outcomes, name, FATE_CONFLICTS) ||
	    rule_with_fate(all, outcomes, name, FATE_GUARDED) ||
	    rule_with_fate(all, outcomes, name, FATE_FAILED))
		outcome_set(candidate->outcome, FATE_NO_RULE, -ENOENT, "its rule is not in force");
	else if (!amendment->fleet || amendment->baseline == BASELINE_OWN ||
		 rule_with_fate(all, outcomes, name, FATE_EXPIRED))
		outcome_set(candidate->outcome, FATE_ORPHANED, -ENOENT, "its rule is gone");
	else
		outcome_set(candidate->outcome, FATE_NO_RULE, -ENOENT,
			    "this host has no rule of that name");
}

/* Judges a setting as if there were no other. One that may be in force gets no fate yet. */
static void judge_setting(const struct config *base, const struct candidate *candidate)
{
	const struct amendment *amendment = candidate->amendment;
	struct setting scratch = amendment->setting;
	struct text value;
	const bool has_value = setting_file_value(base, &scratch, &value);
	const bool differs = !has_value || strcmp(value.s, amendment->replaced_value.s) != 0;
	struct error why;
	const int rc = setting_normalize(base, &scratch, &why);

	if (amendment->baseline == BASELINE_OWN && differs)
		outcome_set(candidate->outcome, FATE_SUPERSEDED, -EINVAL,
			    "its rule no longer has the value that it replaced");
	else if (rc)
		outcome_set(candidate->outcome, FATE_CONFLICTS, rc, why.text);
	else if (amendment->baseline == BASELINE_ISSUERS && differs)
		outcome_set(
			candidate->outcome, FATE_SUPERSEDED, -EINVAL,
			"it replaced another value than this host's rule has, and this host's may be the newer");
}

/* Any setting may end before the others, so the rule is tried at the harshest that they allow. */
static void guard_settings(const struct config *alone, const struct neighbourhood *near,
			   struct candidates *settings)
{
	struct rule harshest = alone->rules[0];
	size_t kept = 0;

	for (size_t i = 0; i < settings->count; i++) {
		const struct candidate *candidate = &settings->items[i];
		struct rule tried = harshest;
		struct error why;

		if (guard_take_if_harsher(&tried, &candidate->amendment->setting) &&
		    guard_rule(
			    &tried, alone, near,
			    ", given its settings; `unset` them or, if you mean it, put the values into the rule, and use `rule add --force`",
			    &why)) {
			outcome_set(candidate->outcome, FATE_GUARDED, -EPERM, why.text);
			continue;
		}
		harshest = tried;
		settings->items[kept++] = *candidate;
	}
	settings->count = kept;
}

/* Applies those of @all that are admitted. The last for a target wins, so this goes backwards. */
static int derive(const struct config *base, const struct candidates *all, struct config **out,
		  struct error *err)
{
	CLEANUP(free) struct setting *chosen = NULL;
	size_t count = 0;

	for (size_t i = all->count; i--;)
		if (is_admitted(&all->items[i]))
			*array_append(chosen, count) = all->items[i].amendment->setting;
	return config_derive(base, chosen, count, out, err);
}

/* Admits @first and @second, which may be the same one, if they fit beside those admitted. */
static bool admit_if_fit(const struct config *alone, const struct candidates *settings,
			 const struct candidate *first, const struct candidate *second)
{
	CLEANUP(config_free) struct config *tried = NULL;
	struct error why;

	admit(first);
	admit(second);

	const int rc = derive(alone, settings, &tried, &why);

	if (rc) {
		outcome_set(first->outcome, FATE_CONFLICTS, rc, why.text);
		outcome_set(second->outcome, FATE_CONFLICTS, rc, why.text);
	}
	return !rc;
}

/* A rate and its burst can change their unit only together, so they are first tried as a pair. */
static bool admit_with_burst(const struct config *alone, const struct candidates *settings,
			     const struct candidate *rate)
{
	struct amendment burst = *rate->amendment;

	snprintf(burst.setting.key, sizeof(burst.setting.key), "burst");
	for (size_t i = 0; !strcmp(rate->amendment->setting.key, "rate") && i < settings->count;
	     i++) {
		const struct candidate *other = &settings->items[i];

		if (!is_admitted(other) && amendment_same_target(other->amendment, &burst) &&
		    admit_if_fit(alone, settings, rate, other))
			return true;
	}
	return false;
}

/* Admits the most senior setting that fits, and returns whether there was one. */
static bool admit_next(const struct config *alone, const struct candidates *settings)
{
	for (size_t i = 0; i < settings->count; i++) {
		const struct candidate *candidate = &settings->items[i];

		if (!is_admitted(candidate) && !is_shadowed(settings, candidate) &&
		    (admit_with_burst(alone, settings, candidate) ||
		     admit_if_fit(alone, settings, candidate, candidate)))
			return true;
	}
	return false;
}

/* Admits all of one rule's @settings if they fit together, and otherwise as many as do. */
static void admit_settings(const struct config *alone, const struct candidates *settings)
{
	CLEANUP(config_free) struct config *tried = NULL;
	struct error ignored;

	for (size_t i = 0; i < settings->count; i++)
		admit(&settings->items[i]);
	if (derive(alone, settings, &tried, &ignored)) {
		for (size_t i = 0; i < settings->count; i++)
			settings->items[i].outcome->fate = FATE_CONFLICTS;
		while (admit_next(alone, settings))
			continue;
	}
	for (size_t i = 0; i < settings->count; i++)
		if (is_admitted(&settings->items[i]))
			is_shadowed(settings, &settings->items[i]);
}

static void resolve_settings_of(struct rule *rule, const struct amendments *all,
				const struct neighbourhood *near, struct resolution *out)
{
	const struct amendment *added =
		rule_with_fate(all, out->outcomes, rule->name, FATE_IN_FORCE);
	CLEANUP(candidates) struct candidates settings = { 0 };
	struct config alone = *out->base;

	alone.rules = rule;
	alone.rule_count = 1;
	for_each_item(amendment, all) {
		const struct candidate setting = { amendment,
						   &out->outcomes[amendment - all->items] };

		if (setting.outcome->fate || strcmp(amendment->setting.rule, rule->name) != 0)
			continue;
		judge_setting(&alone, &setting);
		if (!setting.outcome->fate)
			*array_append(settings.items, settings.count) = setting;
	}
	sort(&settings, by_seniority);
	if (added && !added->forced)
		guard_settings(&alone, near, &settings);
	admit_settings(&alone, &settings);
}

static int resolve_settings(const struct amendments *all, const struct neighbourhood *near,
			    struct resolution *out, struct error *err)
{
	CLEANUP(candidates) struct candidates settings = { 0 };

	for (size_t i = 0; i < out->base->rule_count; i++)
		resolve_settings_of(&out->base->rules[i], all, near, out);
	for_each_item(amendment, all) {
		const struct candidate setting = { amendment,
						   &out->outcomes[amendment - all->items] };

		if (!setting.outcome->fate)
			judge_without_rule(all, out->outcomes, &setting);
		if (!amendment_is_rule(amendment))
			*array_append(settings.items, settings.count) = setting;
	}
	return derive(out->base, &settings, &out->config, err);
}

int resolve(const struct config *file, const struct amendments *all,
	    const struct neighbourhood *near, uint64_t now_unix_ns, struct resolution *out,
	    struct error *err)
{
	*out = (struct resolution){ .outcomes = xcalloc(all->count, sizeof(*out->outcomes)),
				    .count = all->count };
	resolve_ended(all, now_unix_ns, out->outcomes);

	int rc = resolve_rules(file, all, near, out, err);

	rc = rc ?: resolve_settings(all, near, out, err);
	return rc ?: guard_spare_neighbours(out->config, near, &out->deny_fault, err);
}

void cleanup_resolution(struct resolution *resolution)
{
	for (size_t i = 0; i < resolution->count; i++)
		free(resolution->outcomes[i].cause);
	free(resolution->outcomes);
	config_free(resolution->config);
	config_free(resolution->base);
	*resolution = (struct resolution){ 0 };
}

bool resolve_needs_neighbourhood(const struct config *file, const struct amendments *all)
{
	for_each_item(amendment, all)
		if (amendment_is_rule(amendment) && !amendment->has_ended && !amendment->forced)
			return true;
	return file->deny;
}

/* A fleet setting that conflicts must wait instead, as it does on a host that gets it only now. */
bool fate_is_final(const struct amendment *amendment, enum fate fate)
{
	return fate >= FATE_SUPERSEDED ||
	       (fate == FATE_CONFLICTS && !amendment->fleet && !amendment_is_rule(amendment));
}

/* @other is the resolution under the earlier file, or NULL. Returns whether any amendment ended. */
static bool settle(struct amendments *all, const struct resolution *resolution,
		   const struct resolution *other, uint64_t now_unix_ns)
{
	bool any_ended = false;

	for (size_t i = 0; i < all->count; i++) {
		struct amendment *amendment = &all->items[i];
		const struct outcome *outcome = &resolution->outcomes[i];
		const bool is_setting = !amendment_is_rule(amendment);
		/* Another rule of the same name may return, as the earlier file may. */
		const bool is_covered = is_setting && outcome->fate < FATE_EXPIRED &&
					rule_with_fate(all, resolution->outcomes,
						       amendment->setting.rule, FATE_SHADOWED);

		outcome_set(&amendment->outcome, outcome->fate, outcome->rc, outcome->cause);
		if (amendment->has_ended || is_covered)
			continue;
		if (is_setting && !other && outcome->fate <= FATE_SHADOWED) {
			setting_file_value(resolution->base, &amendment->setting,
					   &amendment->replaced_value);
			amendment->baseline = BASELINE_OWN;
		}
		if (!fate_is_final(amendment, outcome->fate) ||
		    (other && !fate_is_final(amendment, other->outcomes[i].fate)))
			continue;
		any_ended = amendment->has_ended = true;
		/* A fleet entry is remembered for as long as Redis could send it again. */
		if (!amendment->fleet || outcome->fate == FATE_LIFTED)
			amendment->expires_unix_ns = MIN(amendment->expires_unix_ns, now_unix_ns);
	}
	return any_ended;
}

int resolve_and_settle(const struct config *file, const struct config *earlier,
		       struct amendments *all, const struct neighbourhood *near,
		       uint64_t now_unix_ns, struct resolution *out, struct error *err)
{
	/* The result must be the one that a restart would get from the settled list. */
	for (;;) {
		CLEANUP(resolution) struct resolution other = { 0 };
		int rc = resolve(file, all, near, now_unix_ns, out, err);

		if (!rc && earlier)
			rc = resolve(earlier, all, near, now_unix_ns, &other, err);
		if (rc || !settle(all, out, earlier ? &other : NULL, now_unix_ns))
			return rc;
		cleanup_resolution(out);
	}
}
