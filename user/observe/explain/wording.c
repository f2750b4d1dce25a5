// SPDX-License-Identifier: MIT
#include "observe/explain/wording.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "dataplane/counters.h"
#include "match/ports.h"

#define UNDER_OBSERVE "passes under --observe; without it, it "

/* The time is rounded up, so that a wait is never shown as "0ms". */
static struct text wait_text(double seconds)
{
	return text_rough_time((uint64_t)ceil(seconds * 1000) * NS_PER_MS);
}

char *explain_time_left(const struct time_left *left)
{
	if (!left->seconds.is_set)
		return xstrdup("until further notice");
	return xasprintf("for another %s", wait_text((double)left->seconds.value).s);
}

char *explain_entry(const struct explained_entry *entry)
{
	if (!entry->file)
		return xasprintf("%s%s", entry->entry, entry->set ? " (headgate set)" : "");
	if (entry->value)
		return xasprintf("%s (%s, %s)", entry->entry, entry->file, entry->value);
	return xasprintf("%s (%s:%" PRIu64 ")", entry->entry, entry->file, entry->line);
}

char *explain_ban_trust(const struct explained_ban_trust *entry)
{
	const char *owner = entry->owner ?: "", *rule = entry->rule ?: "";
	const char *reason = entry->reason ?: "";
	CLEANUP(free) char *left = explain_time_left(&entry->left);

	return xasprintf("%s %s (%s%s%s%s%s)%s%s", entry->prefix, left, entry->origin,
			 *owner ? ", owner " : "", owner, *rule ? ", by rule " : "", rule,
			 *reason ? ": " : "", reason);
}

char *explain_tokens(const struct explained_limit *limit)
{
	uint64_t tokens = limit->tokens, burst = limit->burst;
	struct text left =
		strcmp(limit->unit, "bytes") ?
			text_format("%" PRIu64 " of %" PRIu64 " tokens", tokens, burst) :
			text_format("%s of %s", text_bytes(tokens).s, text_bytes(burst).s);

	if (tokens == burst)
		return xasprintf("%s left", left.s);
	return xasprintf("%s left, more in %s", left.s, wait_text(limit->next_token_seconds).s);
}

/* The answer is the sentence "ADDRESS PREDICATE CAUSE". */
struct conclusion {
	const char *verdict, *reason;
	const char *predicate;
	char *cause; /* The holder frees it. */
};

static bool has_action(const struct explained_rule *rule, const char *action)
{
	return !strcmp(rule->action, action);
}

static struct conclusion conclude_from_rule(const struct explained_rule *rule)
{
	const bool observes = has_action(rule, "observe");

	if (rule->always)
		return (struct conclusion){ observes ? "pass" : rule->action, rule->name,
					    observes ? "passes, but would be dropped" :
					    has_action(rule, "pass") ? "passes" :
								       "is dropped",
					    *rule->match ?
						    xasprintf("by rule %s, where it matches {%s}",
							      rule->name, rule->match) :
						    xasprintf("by rule %s, always", rule->name) };

	CLEANUP(free) char *tokens = explain_tokens(&rule->limit);
	const char *with = rule->limit.with;

	return (struct conclusion){
		observes ? "pass" : rule->action, rule->name,
		observes ? "passes, but would be limited" : "is limited",
		xasprintf("by rule %s (%s%s%s%s): %s", rule->name, rule->limit.rate,
			  strcmp(rule->limit.source, "all") ? "" : " for all sources",
			  with ? ", at " : "", with ?: "", tokens)
	};
}

static struct conclusion conclude_from_ban(const struct explained_rule *rule)
{
	CLEANUP(free) char *left = explain_time_left(rule->banned);

	return (struct conclusion){ "drop", "ban", "is banned",
				    xasprintf("from the traffic of rule %s, %s", rule->name,
					      left) };
}

/* The rule has a bucket for each value of some fields, and the caller has not chosen one. */
static struct conclusion conclude_from_unknown_bucket(const struct explained_rule *rule)
{
	return (struct conclusion){ "pass", "admitted",
				    has_action(rule, "observe") ?
					    "passes, but may be over the limit of" :
					    "may be limited by",
				    xasprintf("rule %s (%s): that depends on the %s", rule->name,
					      rule->limit.rate, rule->limit.needs) };
}

/*
 * Which rules a packet matches also depends on its port and protocol, and an address has neither.
 * So this names the worst that the address's packets can meet, which is the first of these:
 *
 *   1. a rule's own ban, or an exhausted limit that refuses;
 *   2. an `always: drop` that matches every packet, or else names the address or the port;
 *   3. a limit that refuses, and whose bucket is not known;
 *   4. any of these that only observes;
 *   5. an `always: pass` that matches every packet.
 */
static struct conclusion conclude_from_rules(const struct explanation *facts)
{
	const struct explained_rule *dropping = NULL, *observing = NULL, *catch_all = NULL;
	const struct explained_rule *unknown = NULL;
	bool has_limit = false, is_matched = false;

	/* A catch-all is an `always` rule that matches every packet of the address. */
	for (size_t i = 0; i < facts->rule_count && !catch_all; i++) {
		const struct explained_rule *rule = &facts->rules[i];

		is_matched |= rule->applies;
		if (!rule->applies || rule->spared || rule->unreached || rule->names_other_ports)
			continue;
		if (rule->always && has_action(rule, "observe")) {
			if (!observing && (rule->from || !*rule->match))
				observing = rule;
			continue;
		}
		if (rule->always) {
			if (!*rule->match)
				catch_all = rule;
			if (has_action(rule, "drop") &&
			    (catch_all || ((rule->from || rule->names_the_port) && !dropping)))
				dropping = rule;
			continue;
		}
		has_limit = true;
		if (rule->banned)
			return conclude_from_ban(rule);
		if (rule->limit.exhausted && !has_action(rule, "observe"))
			return conclude_from_rule(rule);
		if (rule->limit.exhausted && !observing)
			observing = rule;
		if (rule->limit.needs &&
		    (!unknown || (has_action(unknown, "observe") && !has_action(rule, "observe"))))
			unknown = rule;
	}
	if (unknown && !dropping && !(observing && has_action(unknown, "observe"))) {
		struct conclusion conclusion = conclude_from_unknown_bucket(unknown);

		if (catch_all || observing)
			conclusion.reason = (catch_all ?: observing)->name;
		return conclusion;
	}
	if (dropping || observing || catch_all) {
		struct conclusion conclusion = conclude_from_rule(dropping	    ?:
									  observing ?:
										      catch_all);

		/* XDP counts a packet under an observing rule only if no later rule decides it. */
		conclusion.reason = (dropping ?: catch_all ?: observing)->name;
		return conclusion;
	}
	if (has_limit)
		return (struct conclusion){ "pass", "admitted",
					    "passes:", xstrdup("it is within every limit") };
	return (struct conclusion){ "pass", is_matched ? "admitted" : "unmatched",
				    "passes:", xstrdup("no limit applies to it") };
}

/*
 * These checks are in the XDP program's order. tests/e2e/test_explain_agrees.py compares the two.
 */
static struct conclusion conclude(const struct explanation *facts)
{
	if (facts->pause)
		return (struct conclusion){ "pass", "paused", "passes: headgate is paused",
					    explain_time_left(facts->pause) };
	if (facts->allow)
		return (struct conclusion){ "pass", "allow", "always passes, by the allow entry",
					    explain_entry(facts->allow) };
	if (facts->deny)
		return (struct conclusion){ "drop", "deny", "is dropped by the deny entry",
					    explain_entry(facts->deny) };
	if (facts->ban)
		return (struct conclusion){ "drop", "ban", "is dropped by a ban on",
					    explain_ban_trust(facts->ban) };
	return conclude_from_rules(facts);
}

/* Names the rules that drop some of the packets of an address whose others pass. */
static char *describe_drops(const struct explanation *facts)
{
	char *drops = NULL;

	for (size_t i = 0; i < facts->rule_count; i++) {
		const struct explained_rule *rule = &facts->rules[i];

		if (!rule->applies || rule->spared || rule->unreached || rule->names_other_ports ||
		    !rule->always || !has_action(rule, "drop"))
			continue;

		CLEANUP(free) char *earlier = drops;

		drops = xasprintf("%s%sby rule %s, where it matches {%s}%s", earlier ?: "",
				  earlier ? ", and " : "", rule->name, rule->match,
				  rule->spares_seen	   ? " and has not come before" :
				  rule->spares_established ? " and is not established" :
							     "");
	}
	return drops;
}

static bool is_seen_at(const struct explanation *facts, const char *service)
{
	for (size_t i = 0; i < facts->seen_count; i++)
		if (!strcmp(facts->seen[i].service, service))
			return true;
	return false;
}

/* A sample does not tell whether its source was known yet, so the cause may be either of two. */
#define JUNK_OR_FIRST(junk) \
	"either " junk ", or they were its first contacts and it became known in the last second"

const char *explain_why_shed(const struct flow *refused, bool is_known)
{
	const bool is_tcp = refused->protocol == IPPROTO_TCP;

	if (refused->traits & HG_TRAIT_LATER_FRAGMENT)
		return "they are fragments of no datagram that passed";
	if (is_tcp && !(refused->traits & HG_TRAIT_NEW))
		return "they belong to no open connection";
	if (is_known && refused->protocol == icmp_protocol(refused->address.family))
		return JUNK_OR_FIRST("they answer no ping of this host");
	if (!is_known || !refused->port)
		return "they are first contacts, and those are over the floor. A real client gets in at its retry";
	if (!is_tcp && hg_is_amplifier(refused->source_port))
		return JUNK_OR_FIRST("they look like reflected replies");
	if (!is_tcp && (refused->port == DNS_PORT || refused->port == HTTPS_PORT))
		return JUNK_OR_FIRST("no server here answers them");
	return JUNK_OR_FIRST("that port seems to be closed");
}

static bool protect_refuses(const struct explanation *facts)
{
	return !facts->observing && !strcmp(facts->protect->mode, "on");
}

static struct conclusion conclude_from_shedding(const struct explanation *facts)
{
	const bool refuses = protect_refuses(facts);

	return (struct conclusion){ refuses ? "drop" : "pass", reason_name(NULL, HG_REASON_PROTECT),
				    refuses ? "is shed: protect is refusing" :
					      "passes under observe, but protect would refuse",
				    xasprintf("its packets to %s, because %s", facts->shed->service,
					      facts->shed->why) };
}

/* Takes the @reason for which the rules let the address pass. */
static bool is_left_to_protect(const struct explanation *facts, const char *reason)
{
	for_each_in(rule, facts->rules, facts->rule_count)
		if (rule->always && has_action(rule, "pass") && !strcmp(rule->name, reason))
			return false;
	return facts->protect && !facts->pause && !facts->allow && !facts->trust;
}

static bool names_another_port(const char *service, uint16_t port)
{
	const char *number = strpbrk(service, "123456789");

	return number && strtoul(number, NULL, 10) != port;
}

/* The samples can miss a light source, so this adds what `protect` may be doing to it. */
static void add_shedding(struct explanation *facts)
{
	const char *shed = NULL, *unknown_at = NULL;

	for (size_t i = facts->protect->service_count; i--;) {
		const struct status_service *service = &facts->protect->services[i];

		if (strcmp(service->state, protect_refuses(facts) ? "shedding" : "would-shed") !=
			    0 ||
		    (facts->port && names_another_port(service->name, facts->port)))
			continue;
		shed = service->name;
		/* No retry helps a stray or a lone fragment. */
		if (!facts->returning && !is_seen_at(facts, shed) &&
		    strcmp(shed, "tcp/stray") != 0 && strcmp(shed, "fragments") != 0)
			unknown_at = shed;
	}
	if (!shed)
		return;

	CLEANUP(free) char *answer = facts->answer;

	facts->answer = xasprintf(
		"%s. protect %s %s, where this address %s lose only junk: stray segments and fragments, reflected replies, and packets to closed ports",
		answer, protect_refuses(facts) ? "is shedding" : "would shed", unknown_at ?: shed,
		unknown_at ? "may need one retry. After that it can" : "can");
}

void explain_conclude(struct explanation *facts)
{
	struct conclusion conclusion = conclude(facts);
	const bool passes = !strcmp(conclusion.verdict, "pass");
	const bool only_observed = facts->observing && !passes;
	const bool meets_protect = passes && is_left_to_protect(facts, conclusion.reason);
	CLEANUP(free)
	char *drops = passes && !facts->pause && !facts->allow ? describe_drops(facts) : NULL;

	if (meets_protect && facts->shed) {
		free(conclusion.cause);
		conclusion = conclude_from_shedding(facts);
	}

	CLEANUP(free) char *cause = conclusion.cause;
	CLEANUP(free)
	char *otherwise = xasprintf("Otherwise it %s %s", conclusion.predicate, cause);

	facts->verdict = xstrdup(only_observed ? "pass" : conclusion.verdict);
	facts->reason = xstrdup(conclusion.reason);
	if (drops)
		facts->answer = xasprintf("%s %sis dropped %s. %s", facts->address,
					  facts->observing ? UNDER_OBSERVE : "", drops,
					  strcmp(conclusion.predicate, "passes:") ?
						  otherwise :
						  "Its other packets pass");
	else
		facts->answer =
			xasprintf("%s %s%s %s", facts->address, only_observed ? UNDER_OBSERVE : "",
				  conclusion.predicate, cause);
	if (meets_protect && !facts->shed)
		add_shedding(facts);
}
