// SPDX-License-Identifier: MIT
#include "cli/commands/check_redis.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "base/memory.h"
#include "fleet/redis/credentials.h"
#include "fleet/redis/redis.h"

/* The loop runs this long at a time, which also outlasts a connection's first backoff. */
#define POLL_NS (50 * NS_PER_MS)

DEFINE_CLEANUP(struct event_base *, event_base_free)

struct check {
	const struct fleet_config *config;
	struct event_base *base;
	struct redis *redis;
	size_t waiting; /* The calls that have no answer yet. */
	int code;	/* The errno of the attempt's last failure, or 0. */
	struct error failure;
	struct text evicting_policy; /* It is empty if no master evicts keys. */
	bool policy_hidden;
};

static void record_failure(struct check *check, int code)
{
	check->code = code;
	error_set(&check->failure, "%s", redis_error(check->redis));
}

static void on_checked(void *context, int code, const redisReply *reply)
{
	struct check *check = context;

	check->waiting--;
	if (code)
		record_failure(check, code);
	else if (reply->type != REDIS_REPLY_STRING || !reply->len)
		check->policy_hidden = true;
	else if (strcmp(reply->str, "noeviction") != 0)
		check->evicting_policy = text_format("%.40s", reply->str);
}

static void check_shard(struct check *check, unsigned int shard)
{
	const struct text tag =
		shard == CONTROL_SHARD ? text_format("control") : text_format("%u", shard);
	const struct text key =
		text_format(KEY_PREFIX_FORMAT "{%s}:check", check->config->namespace, tag.s);
	const struct blob argument = { key.s, strlen(key.s) };
	int code = redis_call(check->redis,
			      &(struct script_call){ SCRIPT_CHECK, shard, &argument, 1, 1 },
			      on_checked, check);

	if (code)
		record_failure(check, code);
	else
		check->waiting++;
}

static int attempt(struct check *check)
{
	const struct timeval poll = timeval_of(POLL_NS);

	check->code = 0;
	check_shard(check, CONTROL_SHARD);
	for (unsigned int shard = 0; shard < HG_SHARDS; shard++)
		if (!shard || check->config->mode == REDIS_CLUSTER)
			check_shard(check, shard);
	do {
		event_base_loopexit(check->base, &poll);
		event_base_dispatch(check->base);
	} while (check->waiting);
	return check->code;
}

const char *check_redis(const struct fleet_config *config, struct error *finding)
{
	CLEANUP(event_base_free) struct event_base *base = event_base_new();
	struct check check = { .config = config, .base = base };
	struct credentials credentials = { 0 };

	if (credentials_load(&credentials, config, finding))
		return "error";
	credentials_release(&credentials);
	check.redis = redis_open(base, config, NULL, NULL);
	signal(SIGPIPE, SIG_IGN);
	/* A call after a failure goes to the next server or address, and a name often has two. */
	for (size_t failures = 0; failures < 2 * config->server_count && attempt(&check);)
		failures += check.code != -EINPROGRESS;
	redis_close(check.redis);

	if (check.code) {
		*finding = check.failure;
		return "error";
	}
	if (*check.evicting_policy.s) {
		error_set(
			finding,
			"with `maxmemory-policy %s`, a full Redis forgets what sources have used, and hosts must send their bans again; set it to noeviction",
			check.evicting_policy.s);
		return "warning";
	}
	error_set(finding, "it lets this host in, runs scripts and takes writes%s",
		  check.policy_hidden ? "; its eviction policy is unknown without INFO" : "");
	return "ok";
}
