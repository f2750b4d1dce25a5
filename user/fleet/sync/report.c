// SPDX-License-Identifier: MIT
/* Computes reports and quotas. docs/dev/fleet.md has the method and its error bounds. */
#include "fleet/sync/report.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "config/prefix/prefix.h"
#include "limit/fleet_credit.h"

#define MAX_HOSTS 65536.0
#define MAX_TOKENS 0x1p60
#define LONGEST_NS 0x1p60
#define SHORTEST_STEP_NS 1e4 /* long enough that a whole number of ns is precise */

char *source_redis_key(const char *namespace, const struct hg_quota_key *key,
		       const struct shared_limit *limit)
{
	struct prefix source = prefix_from_bytes(key->family, &key->source, limit->per_length);

	return xasprintf(KEY_PREFIX_FORMAT "{%u}:%s:%s", namespace, hg_source_shard(&key->source),
			 limit->name, prefix_text(&source).s);
}

struct report report_make(const struct shared_limit *limit, uint64_t used, bool throttled,
			  uint64_t span_ns, uint64_t interval_ns)
{
	double span_s = (double)span_ns / NS_PER_S;
	/*
	 * Usage is reported late and in lumps, so the shared bucket must also hold what refills
	 * meanwhile.
	 */
	double late = limit->window_s ? 0 : limit->rate * (span_s + (double)interval_ns / NS_PER_S);

	return (struct report){
		.used = (double)used,
		.throttling = throttled ? 1 - exp(-span_s / throttling_decay_s(interval_ns)) : 0,
		.rate = limit->rate,
		.capacity = limit->burst + late,
		.window_s = limit->window_s,
		.sliding = limit->sliding,
		.span_s = span_s,
	};
}

/* Unlike MIN() and MAX(), this turns NaN into @low. */
static double clamp(double value, double low, double high)
{
	return fmin(fmax(value, low), high);
}

struct shared_balance balance_read(const void *bytes, const struct shared_limit *limit)
{
	double most = fmin(MAX_HOSTS * (limit->burst + limit->rate), MAX_TOKENS);
	struct shared_balance balance;

	memcpy(&balance, bytes, sizeof(balance));
	return (struct shared_balance){ fmax(fmin(balance.level, most), -most),
					clamp(balance.throttled, 0, MAX_HOSTS),
					clamp(balance.left_s, 0, limit->window_s),
					clamp(balance.previous, 0, limit->burst),
					clamp(balance.overflow, 0, limit->window_s ? 0 : most) };
}

double balance_wait_s(const struct shared_limit *limit, struct shared_balance balance, double level)
{
	double missing = level - balance.level;

	if (missing <= 0 || !limit->window_s)
		return fmax(missing, 0) / limit->rate;
	if (!limit->sliding)
		return balance.left_s + limit->window_s * (ceil(missing / limit->burst) - 1);

	double weight = balance.previous * balance.left_s / limit->window_s;
	double current = limit->burst - balance.level - floor(weight);

	if (missing <= weight)
		return balance.left_s * missing / weight;
	return balance.left_s +
	       limit->window_s * (missing - weight) / clamp(current, 1, limit->burst);
}

/*
 * Returns by how much a sliding window's next token comes later than a bucket's would, which
 * happens if the previous window was not full. Retry-After needs that time to be right.
 */
static double refill_delay_ns(const struct shared_limit *limit, struct shared_balance balance)
{
	double next = fmax(balance.level, 0) + 1;
	double delay_s =
		balance_wait_s(limit, balance, next) - (next - balance.level) / limit->rate;

	return limit->sliding ? clamp(delay_s, 0, balance.left_s) * NS_PER_S : 0;
}

/*
 * While at most one host is throttling the source, every host may spend the whole level and the
 * whole refill. That never gives less than the limit, so a source within it loses nothing however
 * its traffic moves between hosts.
 *
 * If several hosts are throttling, each would spend all of that. So they divide the refill, and
 * about half of the level, because they all act on a level that is one interval old. A host's part
 * is often a fraction of a packet. Rounding it at random keeps the sum right, and keeps the hosts
 * from admitting at the same moment.
 */
struct hg_quota quota_make(const struct shared_limit *limit, struct shared_balance balance,
			   uint64_t used, uint64_t at_ns, uint64_t least_ns, double dither)
{
	double sharers = fmax(balance.throttled, 1);
	double part = balance.level / (2 * sharers - 1) +
		      (1 - 1 / sharers) * (1 - dither * limit->packet);
	double token_ns = sharers * NS_PER_S / limit->rate;
	double step_tokens = ceil(SHORTEST_STEP_NS / token_ns);
	double full_ns = balance_wait_s(limit, balance, limit->burst) * NS_PER_S;
	double whole = floor(part);
	struct hg_quota quota = {
		.tokens = (int64_t)used + (int64_t)whole,
		.next_ns = at_ns + (uint64_t)fmin(refill_delay_ns(limit, balance) +
							  (whole + 1 - part) * token_ns,
						  LONGEST_NS),
		.step_ns = (uint64_t)fmin(step_tokens * token_ns, LONGEST_NS),
		.step_tokens = (uint64_t)step_tokens,
		.until_ns = at_ns + (uint64_t)clamp(full_ns, (double)least_ns, LONGEST_NS),
	};

	/* A fixed window refills all at once, at its end. */
	if (limit->window_s && !limit->sliding) {
		quota.next_ns = at_ns + (uint64_t)(balance.left_s * NS_PER_S);
		quota.step_ns = (uint64_t)(limit->window_s * NS_PER_S);
		quota.step_tokens = (uint64_t)fmax(limit->burst / sharers + dither, 1);
	}
	return quota;
}

static double most_credit(const struct shared_limit *limit, uint32_t hosts)
{
	return floor(limit->burst / HG_CREDIT_DIVISOR / hosts);
}

double light_usage(const struct shared_limit *limit, const struct hg_sync_validity *validity)
{
	const double share = limit->rate * validity->interval_us / 1e6 / validity->hosts;

	return fmin(fmax(share, limit->packet), most_credit(limit, validity->hosts));
}

struct hg_credit credit_make(const struct shared_limit *limit, struct shared_balance balance,
			     const struct hg_sync_validity *validity, uint64_t used,
			     uint64_t round_ns)
{
	const double paid = fmin(balance.overflow, most_credit(limit, validity->hosts));
	const uint64_t tokens = paid < limit->packet ? 0 : (uint64_t)paid;

	return (struct hg_credit){
		.end_used = used + tokens,
		.interval_used = used,
		.tokens = tokens,
		.interval_tokens = (uint64_t)light_usage(limit, validity),
		.interval_start_ns = round_ns,
	};
}
