// SPDX-License-Identifier: MIT
#include "control/rules/deadlines.h"

#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "config/excerpt.h"

/* A daemon that runs has switched by then, so no packet escapes the rules that return. */
#define GRACE_NS (500 * NS_PER_MS)

static uint64_t hash_of(const struct list *list)
{
	return list ? list->summary.hash : 0;
}

/* @other may be NULL. */
static bool is_same_rule(const struct rule *rule, const struct rule *other)
{
	if (!other || hash_of(rule->match.from) != hash_of(other->match.from) ||
	    hash_of(rule->match.to) != hash_of(other->match.to))
		return false;

	CLEANUP(free) char *text = rule_text(rule);
	CLEANUP(free) char *other_text = rule_text(other);

	return !strcmp(text, other_text);
}

static uint64_t deadline_in(uint64_t left_ns)
{
	return left_ns > INT64_MAX ? 0 : monotonic_ns() + left_ns + GRACE_NS;
}

/* Returns the time until the first amendment that shapes the rule @name expires. */
static uint64_t left_for(const struct amendments *all, const char *name)
{
	const uint64_t now_ns = unix_ns();
	uint64_t left_ns = FOREVER_NS;

	for_each_item(amendment, all)
		if (amendment->outcome.fate == FATE_IN_FORCE && !amendment_is_lasting(amendment) &&
		    !strcmp(amendment->setting.rule, name))
			left_ns = MIN(left_ns, MAX(amendment->expires_unix_ns, now_ns) - now_ns);
	return left_ns;
}

struct deadlines deadlines_of(const struct config *config, const struct config *file,
			      const struct amendments *all, const struct config *earlier,
			      uint64_t revert_left_ns)
{
	struct deadlines deadlines = { .revert_ns = earlier ? deadline_in(revert_left_ns) : 0 };

	for (size_t i = 0; i < config->rule_count; i++) {
		const char *name = config->rules[i].name;
		const struct rule *written = config_find_rule(file, name);
		uint64_t left_ns = left_for(all, name);

		if (earlier && written && !is_same_rule(written, config_find_rule(earlier, name)))
			left_ns = MIN(left_ns, revert_left_ns);
		deadlines.rule_ns[i] = deadline_in(left_ns);
	}
	return deadlines;
}

uint64_t deadlines_left_ns(const struct deadlines *deadlines)
{
	const uint64_t soon_ns = monotonic_ns() + GRACE_NS / 2;
	uint64_t first_ns = deadlines->revert_ns ?: FOREVER_NS;

	for (size_t i = 0; i < HG_MAX_RULES; i++)
		first_ns = MIN(first_ns, deadlines->rule_ns[i] ?: FOREVER_NS);
	return first_ns == FOREVER_NS ? FOREVER_NS : first_ns - MIN(first_ns, soon_ns);
}

uint64_t deadlines_undone_rules(const struct config *old, const struct deadlines *ends,
				const struct amendments *old_amendments, const struct config *next)
{
	uint64_t undone = 0;

	for (size_t i = 0; i < old->rule_count; i++) {
		const struct rule *rule = &old->rules[i];
		const struct rule *successor = config_find_rule(next, rule->name);

		if (ends->rule_ns[i] ?
			    !is_same_rule(rule, successor) :
			    !successor && amendments_rule_in_force(old_amendments, rule->name))
			undone |= 1ULL << i;
	}
	return undone;
}
