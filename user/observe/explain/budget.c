// SPDX-License-Identifier: MIT
#include "observe/explain/budget.h"

#include <math.h>
#include <net/ethernet.h>

#include "base/clock.h"

/*
 * A source that is being limited gains a few tokens between its packets. They count as few while
 * they are less than both this much refill time and this part of the burst.
 */
#define FEW_TOKENS_S 0.5
#define FEW_TOKENS_OF_BURST 0.25

/* Returns the override that a tier other than 0 was compiled from. */
static const struct override *find_override(const struct ruleset *ruleset, size_t position,
					    uint32_t source_class)
{
	const struct rule *rule = &ruleset->config->rules[position];
	size_t number = compile_override_of_class(&ruleset->tables[HG_TABLE_SOURCES], source_class,
						  position);

	if (number)
		return &rule->overrides[number - 1];
	/* No list holds the address, so the tier is that of `from: trusted`. */
	for (size_t i = rule->override_count; i--;)
		if (!rule->overrides[i].from)
			return &rule->overrides[i];
	return NULL;
}

struct budget budget_find(const struct dataplane *dataplane, const struct ruleset *ruleset,
			  size_t position, const struct flow *flow)
{
	const struct prefix *address = &flow->address;
	const struct hg_policy *policy = dataplane_policy(dataplane);
	const struct hg_rule *rule = &policy->rules[position];
	uint32_t source_class = inspect_class(ruleset, HG_TABLE_SOURCES, address);

	if (!policy->tiers_by_source_class[source_class][position])
		source_class = inspect_translated_class(ruleset, address);

	unsigned int tier = policy->tiers_by_source_class[source_class][position];

	if (hg_tier_depends_on_trust(rule, tier))
		tier = hg_tier_of(rule, tier, inspect_trust(dataplane, address));

	const struct override *override =
		tier ? find_override(ruleset, position, source_class) : NULL;

	return (struct budget){
		.dataplane = dataplane,
		.flow = *flow,
		.rule = rule,
		.tier = tier,
		.override = override,
		.limit = override ? &override->limit : &ruleset->config->rules[position].limit,
	};
}

static const struct hg_tier *tier_of(const struct budget *budget)
{
	return &budget->rule->tiers[budget->tier];
}

/* Under a limit in bytes, the next packet is taken to be a full-sized one. */
static double packet_tokens(const struct limit *limit)
{
	return limit->rate.unit == UNIT_BYTES ? ETHERMTU : 1;
}

/* Returns the tokens that one more packet needs, on top of all the packets that fit in @tokens. */
static double tokens_for_one_more(const struct limit *limit, double tokens)
{
	return (floor(fmax(tokens, 0) / packet_tokens(limit)) + 1) * packet_tokens(limit);
}

/* @is_throttled says that the source may be spending each token as soon as it arrives. */
static bool is_exhausted(const struct limit *limit, double tokens, bool is_throttled)
{
	double few = fmin(rate_per_second(&limit->rate) * FEW_TOKENS_S,
			  (double)limit->burst * FEW_TOKENS_OF_BURST);

	return tokens < packet_tokens(limit) || (is_throttled && tokens < few);
}

static struct balance read_token_bucket(const struct budget *budget)
{
	const struct limit *limit = budget->limit;
	uint64_t debt =
		inspect_debt(budget->dataplane, budget->rule, tier_of(budget), &budget->flow);
	double spent = ldexp((double)debt, -budget->rule->token_shift);
	double tokens = (double)limit->burst - spent, rate = rate_per_second(&limit->rate);
	bool was_refused =
		inspect_was_refused(budget->dataplane, budget->rule, tier_of(budget), &budget->flow,
				    monotonic_ns() - (uint64_t)(FEW_TOKENS_S * NS_PER_S));

	return (struct balance){
		.tokens = tokens,
		.next_s = fmin(tokens_for_one_more(limit, tokens) - tokens, spent) / rate,
		.full_s = spent / rate,
		.exhausted = is_exhausted(limit, tokens, was_refused),
	};
}

static struct balance read_window(const struct budget *budget)
{
	struct hg_window window;
	struct hg_window_use use = inspect_window(budget->dataplane, budget->rule, tier_of(budget),
						  &budget->flow, &window);
	/* The previous window counts in proportion to the time that is left of the current one. */
	uint64_t carried = (unsigned __int128)use.previous * window.left_ns / window.period_ns;
	uint64_t full_ns = window.left_ns + (use.current && window.sliding ? window.period_ns : 0);
	double tokens = (double)window.limit - (double)(carried + use.current);
	struct balance balance = {
		.tokens = tokens,
		.exhausted = is_exhausted(budget->limit, tokens, window.sliding && use.previous),
	};

	if (!carried && !use.current)
		return balance;
	/* hg_window_wait_ns() waits for one token, so count all but the last as already spent. */
	use.current += (uint64_t)tokens_for_one_more(budget->limit, tokens) - 1;
	balance.next_s = (double)hg_window_wait_ns(&window, use) / NS_PER_S;
	balance.full_s = (double)full_ns / NS_PER_S;
	return balance;
}

static struct balance read_sliding_log(const struct budget *budget)
{
	uint64_t left_ns[HG_MAX_LOG] = { 0 }; /* the newest packet first */
	size_t count = inspect_log(budget->dataplane, budget->rule, tier_of(budget), &budget->flow,
				   left_ns);
	double tokens = (double)(budget->limit->burst - count);

	return (struct balance){
		.tokens = tokens,
		.next_s = count ? (double)left_ns[count - 1] / NS_PER_S : 0,
		.full_s = (double)left_ns[0] / NS_PER_S,
		.exhausted = is_exhausted(budget->limit, tokens, false),
	};
}

struct balance budget_balance(const struct budget *budget)
{
	if (!(budget->rule->flags & HG_RULE_WINDOWED))
		return read_token_bucket(budget);
	if (budget->rule->flags & HG_RULE_SLIDING_LOG)
		return read_sliding_log(budget);
	return read_window(budget);
}

uint64_t budget_wait_ns(const struct budget *budget)
{
	struct balance balance = budget_balance(budget);

	if (balance.tokens >= packet_tokens(budget->limit))
		return 0;
	return (uint64_t)ceil(balance.next_s * NS_PER_S);
}
