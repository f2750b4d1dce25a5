/* SPDX-License-Identifier: MIT */
/*
 * The arithmetic of a shared limit: the report that a host sends to buckets.lua about one source,
 * the balance that comes back, and the quota that the host derives from it. Nothing here does I/O.
 */
#pragma once

#include <stdint.h>

#include "abi/quota.h"
#include "base/clock.h"
#include "fleet/redis/script.h"

/* A limit that the fleet shares. Amounts are in the rule's unit, packets or bytes. */
struct shared_limit {
	double rate, burst;
	double window_s; /* 0 for a bucket; for a window, @burst is its limit */
	bool sliding;
	double packet; /* the amount that a typical packet uses */
	/* Names the bucket in Redis, alike on every host. It need only outlive the round. */
	const char *name;
	uint8_t per_length; /* the length of the prefix that counts as one source */
};

struct report {
	double used;
	/*
	 * This host's addition to the count of throttling hosts. That count decays in Redis, and
	 * the additions of a host that always throttles keep its part at 1.
	 */
	double throttling;
	double rate;
	double capacity;
	double window_s, sliding;
	double span_s; /* @used was spent within this many seconds before the report */
};

struct shared_balance {
	double level;	  /* tokens in the shared bucket; below zero, its debt */
	double throttled; /* about how many hosts are throttling this source */
	double left_s;	  /* the time until the current window ends */
	double previous;  /* the count of the previous window */
	double overflow;  /* refill that the bucket had no room for since its last charge */
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "both structs go to Redis as they are");

/* Returns the time constant with which Redis's count of throttling hosts decays. */
static inline double throttling_decay_s(uint64_t interval_ns)
{
	return 3.0 * (double)interval_ns / NS_PER_S;
}

/* Returns the Redis key of a source's shared bucket. The caller frees it. */
char *source_redis_key(const char *namespace, const struct hg_quota_key *key,
		       const struct shared_limit *limit);

/* Builds the report for an amount @used that was spent during the last @span_ns. */
struct report report_make(const struct shared_limit *limit, uint64_t used, bool throttled,
			  uint64_t span_ns, uint64_t interval_ns);

/* Decodes a balance, and clamps it to plausible values, because Redis is not trusted. */
struct shared_balance balance_read(const void *bytes, const struct shared_limit *limit);

/* Returns the time until @balance has risen to @level, if nothing more is spent. */
double balance_wait_s(const struct shared_limit *limit, struct shared_balance balance,
		      double level);

/*
 * Returns this host's part of @balance as a quota that lasts for at least @least_ns. The report was
 * sent at @at_ns, when the quota entry had counted @used. @dither is a random number in [0, 1).
 */
struct hg_quota quota_make(const struct shared_limit *limit, struct shared_balance balance,
			   uint64_t used, uint64_t at_ns, uint64_t least_ns, double dither);

/*
 * Returns the most that a source can use on this host in one interval and still count as light. A
 * source that exceeds its limit uses more than that on some host, unless it is a single packet.
 */
double light_usage(const struct shared_limit *limit, const struct hg_sync_validity *validity);

/*
 * Returns the credit that @balance pays for, with @tokens 0 if that is less than a packet. The
 * quota entry had counted @used at the round of @round_ns.
 */
struct hg_credit credit_make(const struct shared_limit *limit, struct shared_balance balance,
			     const struct hg_sync_validity *validity, uint64_t used,
			     uint64_t round_ns);
