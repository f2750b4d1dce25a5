// SPDX-License-Identifier: MIT
/* Reads and prints the keys of one rule, and the list of rules. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "abi/policy.h"
#include "abi/reasons.h"
#include "base/clock.h"
#include "base/memory.h"
#include "config/algorithm.h"
#include "config/schema.h"

static const char *const reserved_names[] = { HG_REASONS(HG_NAME_OF) };
static const uint8_t default_per[HG_FAMILIES] = { 32, 64 };

static const struct keyword always_keywords[] = {
	{ "drop", ALWAYS_DROP },
	{ "pass", ALWAYS_PASS },
	{ 0 },
};

static const struct keyword spare_keywords[] = {
	{ "trusted", SPARE_TRUSTED },
	{ "established", SPARE_ESTABLISHED },
	{ "returning", SPARE_RETURNING },
	{ "seen", SPARE_SEEN },
	{ 0 },
};

static const struct keyword with_keywords[] = {
	{ "port", HG_WITH_PORT },
	{ "source_port", HG_WITH_SOURCE_PORT },
	{ "destination", HG_WITH_DESTINATION },
	{ 0 },
};

/* These keys have no meaning in a rule with `always`. */
static const char *const budget_keys[] = {
	"rate",	     "burst", "per",   "algorithm", "redirect_to",
	"overrides", "ban",   "scope", "on_outage",
};

static int read_name(struct reader *reader, const struct node *value, void *out)
{
	const char *name = value->text;
	size_t length = strlen(name);

	/* A leading dash would read as an option of `set`, and a dot as a path in the API. */
	if (value->type != NODE_SCALAR || !length || length >= HG_NAME_SIZE ||
	    strspn(name, NAME_CHARACTERS) != length || strchr("-.", name[0]))
		return fail_value(
			reader, value,
			text_format(
				"up to %d letters, digits, '-', '_' and '.' (no '-' or '.' first)",
				HG_NAME_SIZE - 1)
				.s);
	for (size_t i = 0; i < ARRAY_SIZE(reserved_names); i++)
		if (!strcasecmp(name, reserved_names[i]))
			return fail_at(
				reader, value,
				"name \"%s\" is reserved as a reason in verdicts and metrics; choose another",
				name);

	const struct rule *earlier = config_find_rule(reader->config, name);
	const struct node *first =
		earlier ? reader->rule_names[earlier - reader->config->rules] : NULL;

	if (first && first->path != value->path)
		return fail_at(reader, value,
			       "the rule at %s:%u has the name \"%s\" too; give each rule its own",
			       first->path, first->line, name);
	if (earlier)
		return fail_at(reader, value,
			       "an earlier rule has the name \"%s\"; give each rule its own", name);
	reader->rule_names[reader->config->rule_count] = value;
	memcpy(out, name, length);
	return 0;
}

static int read_always(struct reader *reader, const struct node *value, void *rule)
{
	return read_keyword(reader, value, always_keywords, &((struct rule *)rule)->always);
}

static int write_always(struct writer *writer, const void *rule)
{
	return write_text(writer,
			  keyword_text(always_keywords, ((const struct rule *)rule)->always));
}

static int read_per_length(struct reader *reader, const struct node *value, unsigned int max,
			   uint8_t *out)
{
	uint64_t length;

	if (!number_parse(value->text + (value->text[0] == '/'), max, &length))
		return fail_value(reader, value,
				  text_format("a prefix length from 0 to %u", max).s);
	*out = length;
	return 0;
}

static int read_per_ipv4(struct reader *reader, const struct node *value, void *length)
{
	return read_per_length(reader, value, 32, length);
}

static int read_per_ipv6(struct reader *reader, const struct node *value, void *length)
{
	return read_per_length(reader, value, 128, length);
}

static int write_per_length(struct writer *writer, const void *length)
{
	return write_number(writer, *(const uint8_t *)length);
}

static int read_joined(struct reader *reader, const struct node *value, void *with)
{
	unsigned int field;

	if (read_keyword(reader, value, with_keywords, &field))
		return -EINVAL;
	*(unsigned int *)with |= field;
	return 0;
}

static int read_with(struct reader *reader, const struct node *value, void *with)
{
	return read_each(reader, value, read_joined, with);
}

static int write_with(struct writer *writer, const void *with)
{
	return write_flags(writer, with_keywords, *(const unsigned int *)with);
}

static const struct key per_keys[] = {
	{ "ipv4", read_per_ipv4, write_per_length, FIELD(rule, per[HG_IPV4]) },
	{ "ipv6", read_per_ipv6, write_per_length, FIELD(rule, per[HG_IPV6]) },
	{ "with", read_with, write_with, FIELD(rule, with) },
	{ 0 },
};

static int read_per(struct reader *reader, const struct node *value, void *object)
{
	struct rule *rule = object;

	if (value->type == NODE_MAPPING)
		return read_mapping(reader, value, per_keys, rule);
	if (strcasecmp(value->text, "all") != 0)
		return fail_value(reader, value,
				  "`all` or prefix lengths such as {ipv4: 24, ipv6: 48}");
	rule->per_all = true;
	memset(rule->per, 0, sizeof(rule->per));
	return 0;
}

static int write_per(struct writer *writer, const void *object)
{
	const struct rule *rule = object;

	if (rule->per_all)
		return write_text(writer, "all");
	if (!rule->with && !memcmp(rule->per, default_per, sizeof(default_per)))
		return 0;
	return write_mapping(writer, per_keys, rule, LAYOUT_INLINE);
}

static int read_algorithm(struct reader *reader, const struct node *value, void *rule)
{
	return read_keyword(reader, value, algorithm_keywords, &((struct rule *)rule)->algorithm);
}

static int write_algorithm(struct writer *writer, const void *rule)
{
	return write_choice(writer, algorithm_keywords, ((const struct rule *)rule)->algorithm);
}

static int read_spared(struct reader *reader, const struct node *value, void *rule)
{
	unsigned int who;

	if (read_keyword(reader, value, spare_keywords, &who))
		return -EINVAL;
	((struct rule *)rule)->spare |= who;
	return 0;
}

static int read_spare(struct reader *reader, const struct node *value, void *rule)
{
	return read_each(reader, value, read_spared, rule);
}

static int write_spare(struct writer *writer, const void *rule)
{
	return write_flags(writer, spare_keywords, ((const struct rule *)rule)->spare);
}

const struct key rule_keys[] = {
	{ "name", read_name, write_characters, FIELD(rule, name), .example = "web" },
	{ "match", read_match, write_match, FIELD(rule, match) },
	{ "always", read_always, write_always, WHOLE },
	{ "per", read_per, write_per, WHOLE },
	{ "rate", read_rate, write_rate, FIELD(rule, limit) },
	{ "burst", read_burst, write_burst, FIELD(rule, limit) },
	{ "algorithm", read_algorithm, write_algorithm, WHOLE },
	{ "action", read_action, write_action, WHOLE },
	{ "redirect_to", read_redirect_to, write_redirect_to, WHOLE },
	{ "spare", read_spare, write_spare, WHOLE },
	{ "ban", read_ban, write_ban, WHOLE },
	{ "scope", read_scope, write_scope, WHOLE },
	{ "on_outage", read_on_outage, write_on_outage, WHOLE },
	{ "overrides", read_overrides, write_overrides, WHOLE },
	{ 0 },
};

int rule_complete(struct rule *rule, const char **key, struct error *err)
{
	*key = "action";
	if (action_check(rule, err))
		return -EINVAL;
	*key = rule->limit.burst_given ? "burst" : "rate";
	return rule->always ? 0 : algorithm_complete(rule->algorithm, &rule->limit, err);
}

/* Refuses known keys that are in the wrong place, with a better error than "unknown key". */
static int check_placement(struct reader *reader, const struct node *node)
{
	const struct node *stray;

	for (const struct key *key = match_keys; key->name; key++)
		if ((stray = node_key(node, key->name)))
			return fail_at(reader, stray,
				       "key \"%s\" belongs inside `match`; write match: {%s: ...}",
				       key->name, key->name);
	for (size_t i = 0; node_key(node, "always") && i < ARRAY_SIZE(budget_keys); i++)
		if ((stray = node_key(node, budget_keys[i])))
			return fail_at(
				reader, stray,
				"key \"%s\" has no meaning beside `always`, which decides every packet; remove one of them",
				budget_keys[i]);
	return 0;
}

#define NEVER "`spare: established` never applies to this rule, since "

/* Returns why `spare: established` can spare nothing that @match fits, or NULL if it can. */
static const char *why_never_established(const struct match *match)
{
	const bool has_tcp = match_has_protocol(match, IPPROTO_TCP);

	if (match_has_protocol(match, IPPROTO_UDP) || (has_tcp && !match_only_opens(match)))
		return NULL;
	return has_tcp ? NEVER
		       "a SYN belongs to no connection yet; spare `seen` or `returning` instead" :
			 NEVER "only TCP and UDP have connections; remove it";
}

static bool may_fit_later_udp_fragments(const struct match *match)
{
	return match_has_protocol(match, IPPROTO_UDP) && !match->only_new &&
	       !match_needs_first_fragment(match);
}

/* Returns whether @rule drops the rest of a fragmented datagram whose start its `not` excepts. */
static bool breaks_excepted_datagrams(const struct rule *rule)
{
	const struct match *excepted = rule->match.excepted;

	return rule->always == ALWAYS_DROP && may_fit_later_udp_fragments(&rule->match) &&
	       excepted && match_has_protocol(excepted, IPPROTO_UDP) &&
	       match_needs_tcp_or_udp(excepted);
}

/* TCP sends a window at once. A bucket that holds less drops the end of each, and TCP backs off. */
static bool starves_tcp(const struct rule *rule)
{
	const double least_bytes = 256 * 1024, round_trip_s = 0.1;
	const struct rate *rate = &rule->limit.rate;

	if (rule->always || rate->unit != UNIT_BYTES || !rule->limit.burst_given ||
	    !match_fits_open_tcp(&rule->match))
		return false;

	const double per_s =
		(double)rate->count / rate->divisor * NS_PER_S / (double)rate->period_ns;
	const double burst = (double)rule->limit.burst;

	return burst < per_s && (burst < least_bytes || burst < per_s * round_trip_s);
}

static int read_rule(struct reader *reader, const struct node *node, void *object)
{
	struct config *config = object;
	struct rule rule = { 0 };
	const char *key;

	if (config->rule_count == HG_MAX_RULES)
		return fail_at(reader, node, "this rule is past the limit of %d rules; merge some",
			       HG_MAX_RULES);
	match_everything(&rule.match);
	memcpy(rule.per, default_per, sizeof(default_per));
	if (check_placement(reader, node) || read_mapping(reader, node, rule_keys, &rule))
		return -EINVAL;
	if (!rule.always && !node_key(node, "rate"))
		return fail_at(
			reader, node,
			"rule \"%s\" has no rate; add one such as `rate: 100/s`, or `always: drop`",
			rule.name);
	if (rule_complete(&rule, &key, reader->err))
		return locate(reader, node_key(node, key) ?: node, -EINVAL);
	if (action_review(reader, node, &rule))
		return -EINVAL;
	if ((rule.spare & SPARE_ESTABLISHED) && why_never_established(&rule.match))
		warn_at(reader, node_key(node, "spare"), why_never_established(&rule.match));
	ban_review(reader, node, &rule);
	if (starves_tcp(&rule))
		warn_at(reader, node_key(node, "burst"),
			"TCP sends in bursts, so with this `burst` it gets far less than the rate; leave it out, or give at least 256KiB and a tenth of a second's rate");
	if (breaks_excepted_datagrams(&rule))
		warn_at(reader, node_key(node, "match"),
			"later fragments that overtake their first have no ports or payload to fit `not`, so this rule drops some large datagrams that it excepts; add `ports: 0-65535` beside `not` to leave those fragments alone");
	if (rule.always && !rule.spare && !node_key(node, "match"))
		warn_at(reader, node,
			"this rule has `always` and no `match`, so it decides every IP packet that reaches it");
	*array_append(config->rules, config->rule_count) = rule;
	return locate(reader, node, check_pattern_count(config, reader->err)) ?:
		       match_check_interfaces(&rule.match, config, reader->err);
}

int read_rules(struct reader *reader, const struct node *node, void *config)
{
	/* Refuse a bare `rules:`, so that a file that was cut short cannot lift every limit. */
	if (node->type == NODE_NULL)
		return fail_value(reader, node, "a list of rules, or [] for none");
	return read_each(reader, node, read_rule, config);
}

int write_rules(struct writer *writer, const void *object)
{
	const struct config *config = object;
	int list = write_list(writer, LAYOUT_BLOCK);

	for (size_t i = 0; i < config->rule_count; i++)
		write_item(writer, list,
			   write_mapping(writer, rule_keys, &config->rules[i], LAYOUT_BLOCK));
	return list;
}

const struct rule *config_find_rule(const struct config *config, const char *name)
{
	for (size_t i = 0; i < config->rule_count; i++)
		if (!strcmp(config->rules[i].name, name))
			return &config->rules[i];
	return NULL;
}
