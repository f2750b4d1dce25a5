/* SPDX-License-Identifier: MIT */
/* Reads the balance of a shared bucket without changing it. */
#pragma once

#include "fleet/redis/redis.h"
#include "fleet/sync/report.h"

/* @done gets a string reply that holds a struct shared_balance. Returns as redis_call() does. */
int peek_bucket(struct redis *redis, const struct fleet_config *config,
		const struct hg_quota_key *key, const struct shared_limit *limit, redis_done *done,
		void *context);
