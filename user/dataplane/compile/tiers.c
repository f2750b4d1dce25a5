// SPDX-License-Identifier: MIT
/*
 * Computes each tier's fixed-point constants, and keeps overrides in their tiers across a reload,
 * so that their sources keep their buckets.
 */
#include "dataplane/compile/tiers.h"

#include <math.h>
#include <sys/param.h>

#include "base/clock.h"
#include "config/algorithm.h"

/*
 * With these shifts, rounding errors stay under 2^-24 of a packet or 2^-14 of a byte, and do not
 * accumulate.
 */
#define PACKET_SHIFT 32
#define BYTE_SHIFT 22

/*
 * Virtual time wraps around at 2^64. A signed difference tells past from future within half of that
 * cycle, and a quarter leaves a margin.
 */
#define QUARTER_CYCLE 0x1p62

#define TRUSTED_IDENTITY 1 /* the identity of `from: trusted`, which has no list */

_Static_assert(HG_MAX_OVERRIDES < HG_TIER_NARROW_TRUST,
	       "every override has a tier, besides the rule's own");
_Static_assert(HG_MAX_BURST << HG_TAT_FLAG_BITS <= HG_MAX_CAPACITY, "every burst has a shift");

static const struct hg_seed fixed_seed = HG_FIXED_SEED;

uint8_t tiers_token_shift(const struct rule *rule)
{
	uint8_t shift = rule->limit.rate.unit == UNIT_BYTES ? BYTE_SHIFT : PACKET_SHIFT;
	uint64_t burst = rule->limit.burst;

	for (size_t i = 0; i < rule->override_count; i++)
		burst = MAX(burst, rule->overrides[i].limit.burst);
	while (burst > HG_MAX_CAPACITY >> shift)
		shift--;
	return shift;
}

/*
 * Sets the rate of the virtual time, as a 64.64 fixed-point number, by long division. It is rounded
 * up, so that a packet that arrives exactly when its token does is admitted.
 */
static void set_slope(struct hg_tier *tier, const struct rate *rate, uint8_t token_shift)
{
	unsigned __int128 units = (unsigned __int128)rate->count
				  << (token_shift - HG_TAT_FLAG_BITS);
	unsigned __int128 period_ns = (unsigned __int128)rate->divisor * rate->period_ns;
	unsigned __int128 slope = units / period_ns, rest = units % period_ns;

	for (int bit = 0; bit < 64; bit++) {
		rest *= 2;
		slope = slope * 2 + (rest >= period_ns);
		rest -= rest >= period_ns ? period_ns : 0;
	}
	slope += rest > 0;
	tier->slope = slope >> 64;
	tier->slope_fraction = (uint64_t)slope;
}

static struct hg_tier with_limit(struct hg_tier tier, const struct limit *limit,
				 uint8_t token_shift)
{
	double units_per_ns = ldexp(rate_per_second(&limit->rate), token_shift) / NS_PER_S;

	set_slope(&tier, &limit->rate, token_shift);
	tier.capacity = limit->burst << token_shift;
	tier.wrap_ns = (uint64_t)fmin(QUARTER_CYCLE / units_per_ns, QUARTER_CYCLE);
	tier.units_per_step = (uint64_t)(units_per_ns * HG_STEP_NS) + 1;
	tier.priority_shift = MAX(0, ilogb(units_per_ns) + HG_PRIORITY_SHIFT);
	/* The extra second allows for a CPU that read the time and was then delayed. */
	tier.max_valid_debt =
		MAX(tier.max_valid_debt, tier.capacity + (uint64_t)(units_per_ns * NS_PER_S));
	return tier;
}

/*
 * Starts a new epoch of the tier at @now_ns. XDP recognises a TAT of an earlier epoch, and converts
 * it when it next reads it. The new generation key invalidates what was cached under the old limit.
 */
static void begin_epoch(struct hg_tier *tier, uint64_t now_ns)
{
	union hg_address moment = { .halves = { now_ns } };

	if (now_ns > tier->wrap_ns)
		tier->full_before_ns = MAX(tier->full_before_ns, now_ns - tier->wrap_ns);
	tier->virtual_time = hg_virtual_time(tier, now_ns);
	tier->since_ns = now_ns;
	tier->clock_id = (tier->clock_id & HG_TAT_TIER) |
			 ((tier->clock_id + HG_TAT_EPOCH_ONE) & HG_TAT_EPOCH);
	tier->generation_key =
		hg_source_hash(&fixed_seed, tier->clock_id, 0, &moment) & HG_TAT_TIME;
}

static bool has_limit(const struct hg_tier *tier, const struct limit *limit, uint8_t token_shift)
{
	struct hg_tier next = with_limit(*tier, limit, token_shift);

	return tier->in_use && next.capacity == tier->capacity && next.slope == tier->slope &&
	       next.slope_fraction == tier->slope_fraction;
}

static void set_limit(struct hg_tier *tier, const struct limit *limit, uint8_t token_shift,
		      uint64_t now_ns)
{
	if (has_limit(tier, limit, token_shift))
		return;
	begin_epoch(tier, now_ns);
	*tier = with_limit(*tier, limit, token_shift);
	tier->in_use = true;
}

/*
 * Unused tiers get a running virtual time too. A packet that still runs under the old policy may
 * read a TAT that was just written under the new one, and a source that has left a tier still has
 * its TAT on that tier's time.
 */
void tiers_reset(const struct rule *rule, struct hg_rule *compiled, uint64_t now_ns,
		 __u32 *next_bucket_id)
{
	struct hg_tier first = { .since_ns = now_ns, .bucket_id = (*next_bucket_id)++ };

	first.window_ns = algorithm_window_ns(rule->algorithm, &rule->limit);
	first = with_limit(first, &rule->limit, compiled->token_shift);
	for (uint8_t i = 0; i < HG_TIERS; i++) {
		compiled->tiers[i] = first;
		compiled->tiers[i].clock_id = i;
	}
}

/* Returns a number that identifies an override by its sources across reloads. It is never 0. */
static uint64_t identity_of(const struct override *override)
{
	if (!override->from)
		return TRUSTED_IDENTITY;

	const uint64_t identity = override->from->summary.hash | 1;

	/* An empty list hashes to 0. */
	return identity == TRUSTED_IDENTITY ? ~identity : identity;
}

static address_t low_bits(int count)
{
	return count ? ~(address_t)0 >> (128 - count) : 0;
}

/* Returns whether the override can hold only some of the addresses that count as one source. */
static bool splits_sources(const struct rule *rule, const struct override *override)
{
	if (!rule_counts_sources(rule))
		return true;
	if (!override->from)
		return rule->per[HG_IPV4] < 32 || rule->per[HG_IPV6] < 64;

	const struct list_summary *list = &override->from->summary;

	/* Any IPv6 entry may hold NAT64 addresses, which count as IPv4 ones do. */
	return ((list->edges[HG_IPV4] | list->edges[HG_IPV6]) &
		low_bits(32 - rule->per[HG_IPV4])) ||
	       (list->edges[HG_IPV6] & low_bits(128 - rule->per[HG_IPV6]));
}

/*
 * An override normally shares the rule's buckets, so that a source keeps its debt when it changes
 * tier. It cannot if it splits a source, or if its windows have another length.
 */
static bool needs_own_buckets(const struct rule *rule, const struct override *override,
			      const struct hg_rule *compiled)
{
	return splits_sources(rule, override) ||
	       algorithm_window_ns(rule->algorithm, &override->limit) !=
		       compiled->tiers[0].window_ns;
}

static bool has_own_buckets(const struct hg_tier *tier, const struct hg_rule *compiled)
{
	return tier->bucket_id != compiled->tiers[0].bucket_id;
}

static uint8_t find_tier(const struct hg_rule *compiled, uint64_t identity, const bool *taken)
{
	for (uint8_t i = 1; i < HG_TIER_NARROW_TRUST; i++)
		if (compiled->tiers[i].in_use && compiled->tiers[i].identity == identity &&
		    !taken[i])
			return i;
	return 0;
}

/*
 * Finds the tier of an override whose list was edited: one that is not taken, and has the same
 * limit. Returns 0 if there is none.
 */
static uint8_t find_edited_tier(const struct rule *rule, const struct override *override,
				const struct hg_rule *compiled, const bool *taken)
{
	const uint64_t window_ns = algorithm_window_ns(rule->algorithm, &override->limit);
	const bool apart = needs_own_buckets(rule, override, compiled);

	for (uint8_t i = 1; override->from && i < HG_TIER_NARROW_TRUST; i++) {
		const struct hg_tier *tier = &compiled->tiers[i];

		if (!taken[i] && tier->identity != TRUSTED_IDENTITY &&
		    tier->window_ns == window_ns && apart == has_own_buckets(tier, compiled) &&
		    has_limit(tier, &override->limit, compiled->token_shift))
			return i;
	}
	return 0;
}

/* The tier that has been unused for longest is the least likely to have TATs left on it. */
static uint8_t longest_idle_tier(const struct hg_rule *compiled)
{
	uint8_t best = 0;

	for (uint8_t i = 1; i < HG_TIER_NARROW_TRUST; i++)
		if (!compiled->tiers[i].in_use &&
		    (!best || compiled->tiers[i].since_ns < compiled->tiers[best].since_ns))
			best = i;
	return best;
}

bool tiers_update(const struct rule *rule, struct hg_rule *compiled, uint64_t now_ns,
		  __u32 *next_bucket_id, uint8_t tier_of_override[HG_MAX_OVERRIDES])
{
	const uint64_t own_window_ns = compiled->tiers[0].window_ns;
	bool taken[HG_TIERS] = { 0 }, emptied = false;

	set_limit(&compiled->tiers[0], &rule->limit, compiled->token_shift, now_ns);
	/* An override keeps its tier if it has the same list as before, or else the same limit. */
	for (size_t i = 0; i < rule->override_count; i++) {
		tier_of_override[i] = find_tier(compiled, identity_of(&rule->overrides[i]), taken);
		taken[tier_of_override[i]] = true;
	}
	for (size_t i = 0; i < rule->override_count; i++) {
		if (!tier_of_override[i])
			tier_of_override[i] =
				find_edited_tier(rule, &rule->overrides[i], compiled, taken);
		taken[tier_of_override[i]] = true;
	}
	/* Retire the tiers whose override is gone. */
	for (size_t i = 1; i < HG_TIER_NARROW_TRUST; i++) {
		if (compiled->tiers[i].in_use && !taken[i]) {
			begin_epoch(&compiled->tiers[i], now_ns);
			compiled->tiers[i].in_use = false;
			emptied |= compiled->tiers[i].window_ns != own_window_ns;
		}
	}
	/* Give each new override a free tier, and set the limit of every one. */
	for (size_t i = 0; i < rule->override_count; i++) {
		const struct override *override = &rule->overrides[i];

		tier_of_override[i] = tier_of_override[i] ?: longest_idle_tier(compiled);

		struct hg_tier *tier = &compiled->tiers[tier_of_override[i]];
		uint64_t window_ns = algorithm_window_ns(rule->algorithm, &override->limit);
		bool apart = needs_own_buckets(rule, override, compiled);

		tier->identity = identity_of(override);
		if (!tier->in_use || tier->window_ns != window_ns ||
		    apart != has_own_buckets(tier, compiled)) {
			emptied |= tier->in_use || window_ns != own_window_ns;
			tier->window_ns = window_ns;
			tier->bucket_id =
				apart ? (*next_bucket_id)++ : compiled->tiers[0].bucket_id;
		}
		set_limit(tier, &override->limit, compiled->token_shift, now_ns);
		if (override->from)
			continue;
		/* `from: trusted` has a second tier, for trust in only part of a source. */
		compiled->trusted_tier = tier_of_override[i];
		tier = &compiled->tiers[HG_TIER_NARROW_TRUST];
		if (!tier->in_use || tier->window_ns != window_ns)
			tier->bucket_id = (*next_bucket_id)++;
		tier->window_ns = window_ns;
		set_limit(tier, &override->limit, compiled->token_shift, now_ns);
	}
	return emptied;
}
