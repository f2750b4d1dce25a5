// SPDX-License-Identifier: MIT
/* Reads, checks and prints a rule's `ban`. */
#include <string.h>

#include "base/clock.h"
#include "config/schema.h"

#define DEFAULT_BAN_NS NS_PER_HOUR

static const struct keyword blocks_keywords[] = {
	{ "all", BLOCKS_ALL },
	{ "rule", BLOCKS_RULE },
	{ 0 },
};

static int write_up_to(struct writer *writer, const void *ns)
{
	return *(const uint64_t *)ns ? write_duration(writer, ns) : 0;
}

static int read_blocks(struct reader *reader, const struct node *value, void *rule)
{
	return read_keyword(reader, value, blocks_keywords, &((struct rule *)rule)->ban_blocks);
}

static int write_blocks(struct writer *writer, const void *rule)
{
	return write_choice(writer, blocks_keywords, ((const struct rule *)rule)->ban_blocks);
}

static int read_ban_scope(struct reader *reader, const struct node *value, void *rule)
{
	return read_any_scope(reader, value, &((struct rule *)rule)->ban_scope);
}

static int write_ban_scope(struct writer *writer, const void *rule)
{
	return write_any_scope(writer, ((const struct rule *)rule)->ban_scope);
}

static int read_ban_after(struct reader *reader, const struct node *value, void *count)
{
	return read_number(reader, value, 1, UINT32_MAX, count);
}

static const struct key ban_keys[] = {
	{ "after", read_ban_after, write_uint32, FIELD(rule, ban_after), .example = "1000" },
	{ "for", read_duration, write_duration, FIELD(rule, ban_for_ns) },
	{ "up_to", read_duration, write_up_to, FIELD(rule, ban_up_to_ns) },
	{ "blocks", read_blocks, write_blocks, WHOLE },
	{ "scope", read_ban_scope, write_ban_scope, WHOLE },
	{ 0 },
};

int read_ban(struct reader *reader, const struct node *value, void *object)
{
	struct rule *rule = object;

	if (rule->per_all)
		return fail_at(
			reader, value,
			"ban has no source to blame with `per: all`; move it to a rule that counts each source");
	if (!rule->per[HG_IPV4] || !rule->per[HG_IPV6])
		return fail_at(
			reader, value,
			"ban would shut out every address with a `per` length of 0; use a longer prefix");
	rule->ban_for_ns = DEFAULT_BAN_NS;
	if (read_mapping(reader, value, ban_keys, rule))
		return -EINVAL;
	if (rule->ban_up_to_ns && rule->ban_up_to_ns < rule->ban_for_ns)
		return fail_at(
			reader, node_key(value, "up_to"),
			"up_to is shorter than the first ban, which is for %s; raise it, or lower `for`",
			duration_text(rule->ban_for_ns).s);
	return 0;
}

static bool has_same_match(const struct rule *first, const struct rule *second)
{
	CLEANUP(free) char *of_first = match_summary(&first->match);
	CLEANUP(free) char *of_second = match_summary(&second->match);

	return !first->match.from && !strcmp(of_first, of_second);
}

void ban_review(struct reader *reader, const struct node *node, const struct rule *rule)
{
	const struct config *config = reader->config;

	if (!rule->ban_after || rule->action == ACTION_OBSERVE)
		return;
	for (size_t i = 0; i < config->rule_count; i++) {
		const struct rule *earlier = &config->rules[i];

		if (earlier->always == ALWAYS_DROP && earlier->action != ACTION_OBSERVE &&
		    earlier->spare == SPARE_ESTABLISHED && has_same_match(earlier, rule))
			return;
	}
	warn_at(reader, node_key(node, "ban"),
		"this rule bans on packets that can be forged, so an attacker can get any address banned that is not trusted or in `allow`; remove `ban`, since the limit holds without it, or put a rule before it with the same `match`, `always: drop` and `spare: [established]`");
}

int write_ban(struct writer *writer, const void *object)
{
	const struct rule *rule = object;

	return rule->ban_after ? write_mapping(writer, ban_keys, rule, LAYOUT_INLINE) : 0;
}
