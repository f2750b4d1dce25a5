// SPDX-License-Identifier: MIT
/*
 * Compiles the rules' `match` keys. Each header field gets a table from its value to a mask with a
 * bit for each rule that accepts the value. XDP ANDs the masks of a packet's fields, and skips a
 * field that no remaining rule needs (hg_matcher.need).
 */
#include "dataplane/compile/compile.h"

#include <netinet/in.h>
#include <string.h>

#include "base/memory.h"
#include "config/prefix/presence.h"
#include "dataplane/compile/fit.h"

/* At the most, a source in no list is taken for listed in one lookup of eight. */
#define MAX_RANGES_PER_WORD 12

enum {
	LAYER_ALLOW,
	LAYER_DENY
};

struct layers {
	struct prefix_layer items[SOURCE_LAYERS_PER_RULE * HG_MAX_RULES + HG_MAX_TUNNELS];
	size_t count;
};

static const struct match *match_of(const struct rule *rule, enum hg_sense sense)
{
	return sense == HG_MUST_FIT ? &rule->match : rule->match.excepted;
}

static void add_layer(struct layers *layers, const struct list *list)
{
	layers->items[layers->count++] =
		(struct prefix_layer){ .lists = { list }, .list_count = 1 };
}

static void add_override_layer(struct layers *layers, const struct rule *rule)
{
	struct prefix_layer *layer = &layers->items[layers->count++];

	for (size_t i = 0; i < rule->override_count; i++)
		layer->lists[layer->list_count++] = rule->overrides[i].from;
}

static struct layers *layers_of(const struct config *config, enum hg_prefix_table which)
{
	struct layers *layers = xcalloc(1, sizeof(*layers));

	if (which == HG_TABLE_LISTS) {
		add_layer(layers, config->allow);
		add_layer(layers, config->deny);
		return layers;
	}
	for (size_t i = 0; i < config->rule_count; i++) {
		const struct rule *rule = &config->rules[i];
		const struct match *excepted = rule->match.excepted ?: &(struct match){ 0 };

		add_layer(layers, which == HG_TABLE_SOURCES ? rule->match.from : rule->match.to);
		add_layer(layers, which == HG_TABLE_SOURCES ? excepted->from : excepted->to);
		if (which == HG_TABLE_SOURCES)
			add_override_layer(layers, rule);
	}
	for (size_t i = 0; which == HG_TABLE_SOURCES && i < config->tunnel_count; i++)
		add_layer(layers, config->tunnels[i].from);
	return layers;
}

int compile_table(const struct config *config, enum hg_prefix_table which, struct prefix_table *out,
		  struct error *err)
{
	CLEANUP(free) struct layers *layers = layers_of(config, which);

	return prefix_table_build(layers->items, layers->count, out, err);
}

/* Returns how many ranges the table has, and adds them to @filter unless that is NULL. */
static size_t add_ranges(const struct config *config, enum hg_prefix_table which,
			 struct hg_presence_filter *filter)
{
	CLEANUP(free) struct layers *layers = layers_of(config, which);
	size_t count = 0;

	for (size_t i = 0; i < layers->count; i++) {
		for (size_t j = 0; j < layers->items[i].list_count; j++) {
			const struct list *list = layers->items[i].lists[j];

			count += list ? list->count : 0;
			for (size_t k = 0; list && filter && k < list->count; k++)
				presence_add_range(filter, which, &list->ranges[k]);
		}
	}
	return count;
}

void compile_presence(const struct config *config, struct hg_presence_filter *filter)
{
	const size_t count = add_ranges(config, HG_TABLE_LISTS, NULL) +
			     add_ranges(config, HG_TABLE_SOURCES, NULL);

	memset(filter, 0, sizeof(*filter));
	if (count > (size_t)MAX_RANGES_PER_WORD * HG_PRESENCE_WORDS)
		return;
	while ((size_t)HG_PRESENCE_WORDS >> filter->shrink > 4 * count + 64)
		filter->shrink++;
	add_ranges(config, HG_TABLE_LISTS, filter);
	add_ranges(config, HG_TABLE_SOURCES, filter);
	filter->is_built = true;
}

/* Each change builds the list of a `set --from` anew, so lists of one entry compare by value. */
static bool same_list(const struct list *a, const struct list *b)
{
	return a == b ||
	       (a && b && a->count == 1 && b->count == 1 && range_contains(a->ranges, b->ranges) &&
		range_contains(b->ranges, a->ranges));
}

bool compile_table_is_shared(const struct config *a, const struct config *b,
			     enum hg_prefix_table which)
{
	CLEANUP(free) struct layers *of_a = layers_of(a, which);
	CLEANUP(free) struct layers *of_b = layers_of(b, which);
	bool same = of_a->count == of_b->count;

	for (size_t i = 0; same && i < of_a->count; i++)
		for (size_t j = 0; same && j < HG_MAX_OVERRIDES; j++)
			same = same_list(of_a->items[i].lists[j], of_b->items[i].lists[j]);
	return same;
}

static void compile_lists(const struct prefix_table *table, struct hg_policy *policy)
{
	policy->has_lists = table->line_count > 0;
	memset(policy->list_reasons, HG_REASON_UNMATCHED, sizeof(policy->list_reasons));
	for (size_t id = 1; id < table->class_count; id++)
		policy->list_reasons[id] =
			table->labels[id * 2 + LAYER_ALLOW] ? HG_REASON_ALLOW : HG_REASON_DENY;
}

/* In the table of sources, the tunnels' layers follow the rules'. */
static void compile_tunnels(const struct config *config, const struct prefix_table *sources,
			    struct hg_policy *policy)
{
	const size_t first_layer = config->rule_count * SOURCE_LAYERS_PER_RULE;

	policy->tunnel_count = config->tunnel_count;
	memset(policy->tunnels_by_source_class, 0, sizeof(policy->tunnels_by_source_class));
	for (size_t i = 0; i < config->tunnel_count; i++) {
		policy->tunnels[i] =
			(struct hg_tunnel){ config->tunnels[i].type, config->tunnels[i].port };
		for (size_t id = 1; id < sources->class_count; id++)
			if (sources->labels[id * sources->layer_count + first_layer + i])
				policy->tunnels_by_source_class[id] |= 1 << i;
	}
}

/* One matcher in the making. */
struct compilation {
	enum hg_sense sense;
	struct hg_matcher *matcher;
	const struct match
		*matches[HG_MAX_RULES]; /* by position; NULL for a rule without a `not` */
};

#define for_each_match(match, bit, compilation)                                   \
	for (uint64_t at_ = 0, (bit) = 1; at_ < HG_MAX_RULES; at_++, (bit) <<= 1) \
		if (((match) = (compilation)->matches[at_]))

/*
 * Fills @by_class with the rules that accept each class: those with no list, or whose list has it.
 */
static void compile_classes(const struct prefix_table *table, size_t layers_per_rule,
			    enum hg_sense sense, uint64_t with_list, __u64 *by_class)
{
	for (size_t id = 0; !id || id < table->class_count; id++) {
		by_class[id] = ~with_list;
		for (size_t i = 0; id && i < HG_MAX_RULES; i++)
			if ((with_list >> i & 1) &&
			    table->labels[id * table->layer_count + i * layers_per_rule + sense])
				by_class[id] |= 1ULL << i;
	}
}

static void compile_addresses(const struct compilation *compilation,
			      const struct prefix_table tables[HG_PREFIX_TABLES])
{
	struct hg_matcher *matcher = compilation->matcher;

	compile_classes(&tables[HG_TABLE_SOURCES], SOURCE_LAYERS_PER_RULE, compilation->sense,
			matcher->need.source, matcher->by_source_class);
	compile_classes(&tables[HG_TABLE_DESTINATIONS], HG_SENSES, compilation->sense,
			matcher->need.destination, matcher->by_destination_class);
}

/*
 * Fills @table, which has @size entries, from the struct spans at @offset in each match. Returns
 * the mask of the rules that have any spans.
 */
static uint64_t compile_spans(const struct compilation *compilation, size_t offset, __u64 *table,
			      size_t size)
{
	const struct match *match;
	uint64_t need = 0;

	for_each_match(match, bit, compilation)
		need |= ((const struct spans *)((const char *)match + offset))->count ? bit : 0;
	for (size_t value = 0; need && value < size; value++)
		table[value] = ~need;
	for_each_match(match, bit, compilation) {
		const struct spans *spans = (const void *)((const char *)match + offset);

		for (size_t i = 0; i < spans->count; i++)
			for (size_t value = spans->items[i].first; value <= spans->items[i].last;
			     value++)
				table[value] |= bit;
	}
	return need;
}

#define COMPILE_SPANS(compilation, key, table) \
	compile_spans(compilation, offsetof(struct match, key), table, ARRAY_SIZE(table))

static void add_to_small_tables(const struct compilation *compilation, const struct match *match,
				uint64_t bit)
{
	struct hg_matcher *matcher = compilation->matcher;

	for (size_t value = 0; value <= UINT8_MAX; value++) {
		for (size_t family = 0; family < HG_FAMILIES; family++) {
			matcher->by_protocol[family][value] |=
				bit * match_fits_protocol(match, family, value);
			matcher->by_icmp_type[family][value] |=
				bit * match_fits_icmp_type(match, family, value);
		}
		matcher->by_tcp_flags[value] |= bit * match_fits_tcp_flags(match, value);
	}
	for (size_t traits = 0; traits < HG_TRAIT_SETS; traits++)
		matcher->by_traits[traits] |= bit * match_fits_traits(match, traits);
	for (size_t i = 0; i < match->payload.count; i++) {
		matcher->by_pattern[matcher->pattern_count] = bit;
		matcher->patterns[matcher->pattern_count++] =
			compile_pattern(&match->payload.items[i]);
	}
	matcher->need.tcp_flags |= bit * match_has_tcp_flags(match);
	matcher->need.icmp_type |= bit * match_has_icmp_types(match);
	matcher->need.interface |= match->interfaces.count ? bit : 0;
	matcher->need.source |= match->from ? bit : 0;
	matcher->need.destination |= match->to ? bit : 0;
	matcher->need.payload |= match->payload.count ? bit : 0;
}

/* Fills the tables of what a packet itself has, which is all but its interface and classes. */
static void compile_packet_tables(const struct compilation *compilation)
{
	struct hg_matcher *matcher = compilation->matcher;
	const struct match *match;

	/* The large tables are left alone unless a rule needs them. */
	memset(matcher, 0, offsetof(struct hg_matcher, by_port));
	matcher->pattern_count = 0;
	for_each_match(match, bit, compilation)
		add_to_small_tables(compilation, match, bit);
	matcher->need.port = COMPILE_SPANS(compilation, ports, matcher->by_port);
	matcher->need.source_port =
		COMPILE_SPANS(compilation, source_ports, matcher->by_source_port);
	matcher->need.length = COMPILE_SPANS(compilation, length, matcher->by_length);
	matcher->need.ttl = COMPILE_SPANS(compilation, ttl, matcher->by_ttl);
}

void compile_lone_match(const struct match *match, struct hg_matcher *matcher)
{
	compile_packet_tables(&(struct compilation){ .matcher = matcher, .matches = { match } });
}

static void compile_matcher(const struct config *config,
			    const struct prefix_table tables[HG_PREFIX_TABLES], enum hg_sense sense,
			    struct hg_matcher *matcher)
{
	struct compilation compilation = { .sense = sense, .matcher = matcher };
	const struct match *match;

	for (size_t i = 0; i < config->rule_count; i++)
		compilation.matches[i] = match_of(&config->rules[i], sense);
	compile_packet_tables(&compilation);
	compile_addresses(&compilation, tables);
	for_each_match(match, bit, &compilation)
		for (size_t i = 0; i < HG_MAX_INTERFACES; i++)
			matcher->by_interface[i] |=
				bit * match_fits_interface(match, config->interfaces[i]);
}

/* A later fragment has no ports, so under a `per.with` of ports it has no bucket either. */
static void leave_out_later_fragments(const struct config *config, struct hg_matcher *matcher)
{
	uint64_t rules = 0;

	for (size_t i = 0; i < config->rule_count; i++)
		rules |= (uint64_t)rule_counts_ports(&config->rules[i]) << i;
	for (size_t traits = 0; traits < HG_TRAIT_SETS; traits++)
		if (traits & HG_TRAIT_LATER_FRAGMENT)
			matcher->by_traits[traits] &= ~rules;
}

void compile_matches(const struct config *config,
		     const struct prefix_table tables[HG_PREFIX_TABLES], struct hg_policy *policy)
{
	struct hg_matcher *matcher = &policy->matchers[HG_MUST_FIT];

	compile_lists(&tables[HG_TABLE_LISTS], policy);
	compile_tunnels(config, &tables[HG_TABLE_SOURCES], policy);
	for (size_t which = 0; which < HG_PREFIX_TABLES; which++)
		memcpy(policy->roots[which], tables[which].roots, sizeof(policy->roots[which]));
	for (enum hg_sense sense = 0; sense < HG_SENSES; sense++)
		compile_matcher(config, tables, sense, &policy->matchers[sense]);
	leave_out_later_fragments(config, matcher);
	policy->rules_with_not = 0;
	for (size_t i = 0; i < config->rule_count; i++) {
		const struct rule *rule = &config->rules[i];

		policy->rules_with_not |= (uint64_t) !!rule->match.excepted << i;
		/* The source's class also chooses its override. */
		for (size_t j = 0; j < rule->override_count; j++)
			matcher->need.source |= (uint64_t) !!rule->overrides[j].from << i;
	}
	matcher->need.more = matcher->need.source_port | matcher->need.length |
			     matcher->need.tcp_flags | matcher->need.ttl | matcher->need.icmp_type |
			     matcher->need.interface | matcher->need.payload |
			     matcher->need.source | matcher->need.destination |
			     policy->rules_with_not;
}
