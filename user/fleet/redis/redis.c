// SPDX-License-Identifier: MIT
/* Chooses the server for each call, and sends it again after a redirection or NOSCRIPT. */
#include "fleet/redis/redis.h"

#include <errno.h>
#include <openssl/sha.h>
#include <string.h>
#include <sys/param.h>

#include "base/memory.h"

#define MAX_NODES 128
#define MAX_RESENDS 4
#define MAX_CAUSE_BYTES 300
#define SENTINEL_PERIOD_NS NS_PER_S

struct redis {
	struct redis_conn_setup setup;
	char digests[SCRIPT_COUNT][2 * SHA_DIGEST_LENGTH + 1];

	/* The servers of the rules file come first. In Sentinel mode those are the sentinels. */
	struct redis_conn *nodes[MAX_NODES];
	size_t node_count;
	/*
	 * Each shard's index in @nodes. A cluster's routes are learned from its redirections alone.
	 */
	size_t routes[HG_SHARDS + 1];

	size_t sentinel;
	bool asking_sentinel, master_known;
	uint64_t asked_ns;
	size_t master;

	struct error error;
};

struct pending {
	struct redis *redis;
	enum script script;
	unsigned int shard;
	size_t node;
	unsigned int resends;
	redis_done *done;
	void *context;
	char *command; /* EVALSHA, in wire format */
	size_t size;
};

static void on_reply(void *context, const redisReply *reply);

static int fail_with_node_error(struct redis *redis, size_t node)
{
	return fail(&redis->error, EIO, "%s", redis_conn_error(redis->nodes[node]));
}

static bool node_is_unused(const struct redis *redis, size_t node)
{
	for (size_t shard = 0; shard < ARRAY_SIZE(redis->routes); shard++)
		if (redis->routes[shard] == node)
			return false;
	return node != redis->master && redis_conn_is_closed(redis->nodes[node]);
}

/*
 * Finds or adds the node at @host and @port, and returns false if it cannot. An empty @host means
 * that of the node @asker. An IPv6 address has no brackets.
 */
static bool find_node(struct redis *redis, const char *host, size_t host_length, const char *port,
		      size_t asker, size_t *out)
{
	const struct fleet_config *config = redis->setup.config;
	struct endpoint wanted = *redis_conn_endpoint(redis->nodes[asker]);
	unsigned long number = strtoul(port, NULL, 10);
	size_t node;

	if (!number || number > UINT16_MAX || host_length >= sizeof(wanted.host))
		return false;
	wanted.port = number;
	if (host_length)
		snprintf(wanted.host, sizeof(wanted.host), "%.*s", (int)host_length, host);
	text_make_printable(wanted.host);

	for (node = 0; node < redis->node_count; node++) {
		const struct endpoint *known = redis_conn_endpoint(redis->nodes[node]);

		if (known->port == wanted.port && !strcmp(known->host, wanted.host)) {
			*out = node;
			return true;
		}
	}
	if (node < MAX_NODES) {
		redis->node_count++;
	} else {
		for (node = config->server_count; !node_is_unused(redis, node) || node == asker;)
			if (++node == MAX_NODES)
				return false;
		redis_conn_free(redis->nodes[node]);
	}
	redis->nodes[node] =
		redis_conn_new(&redis->setup, &wanted,
			       config->mode == REDIS_SENTINEL ? REDIS_CONN_MASTER : REDIS_CONN_ANY);
	*out = node;
	return true;
}

static bool is_pair_of_strings(const redisReply *reply)
{
	return reply->type == REDIS_REPLY_ARRAY && reply->elements == 2 &&
	       reply->element[0]->type == REDIS_REPLY_STRING &&
	       reply->element[1]->type == REDIS_REPLY_STRING;
}

static void on_sentinel_reply(void *context, const redisReply *reply)
{
	struct redis *redis = context;
	struct redis_conn *sentinel = redis->nodes[redis->sentinel];

	redis->asking_sentinel = false;
	if (reply && is_pair_of_strings(reply) &&
	    find_node(redis, reply->element[0]->str, reply->element[0]->len, reply->element[1]->str,
		      redis->sentinel, &redis->master)) {
		redis->master_known = true;
		return;
	}
	if (reply && reply->type == REDIS_REPLY_ERROR)
		redis_conn_fail(sentinel, "%s", reply->str);
	else if (reply)
		redis_conn_fail(sentinel, "knows no master named \"%s\": check `master`",
				redis->setup.config->master);
	if (!redis->master_known)
		fail_with_node_error(redis, redis->sentinel);
	redis->asked_ns = 0;
}

/*
 * Asks Sentinel for the master, at most once a period. It does so even while the master answers,
 * because a master that was voted out may not know it yet.
 */
static void ask_sentinel(struct redis *redis)
{
	const struct fleet_config *config = redis->setup.config;
	const char *words[] = { "SENTINEL", "get-master-addr-by-name", config->master };
	CLEANUP(free) char *command = NULL;
	size_t size;

	if (redis->asking_sentinel || monotonic_ns() - redis->asked_ns < SENTINEL_PERIOD_NS)
		return;
	/* After any failure, ask the next sentinel: this one may be cut off from the rest. */
	if (!redis->asked_ns)
		redis->sentinel = (redis->sentinel + 1) % config->server_count;
	size = redisFormatCommandArgv(&command, ARRAY_SIZE(words), words, NULL);
	redis->asking_sentinel = redis_conn_send(redis->nodes[redis->sentinel], command, size,
						 on_sentinel_reply, redis);
	redis->asked_ns = redis->asking_sentinel ? monotonic_ns() : 0;
}

static void ignore_reply(void *context, const redisReply *reply)
{
}

static void send_ahead(struct redis_conn *conn, int count, const char **words)
{
	CLEANUP(free) char *command = NULL;
	size_t size = redisFormatCommandArgv(&command, count, words, NULL);

	redis_conn_send(conn, command, size, ignore_reply, NULL);
}

static int send_pending(struct pending *pending)
{
	struct redis *redis = pending->redis;

	if (redis_conn_send(redis->nodes[pending->node], pending->command, pending->size, on_reply,
			    pending))
		return 0;
	return fail_with_node_error(redis, pending->node);
}

/*
 * After a failure, asks Sentinel anew, or tries the shard on another node of the cluster, which
 * will redirect to its present master.
 */
static void route_around(struct pending *pending)
{
	struct redis *redis = pending->redis;
	size_t *route = &redis->routes[pending->shard];

	redis->asked_ns = 0;
	if (redis->setup.config->mode != REDIS_CLUSTER || *route != pending->node)
		return;
	do
		*route = (*route + 1) % redis->node_count;
	while (*route != pending->node && redis_conn_is_backing_off(redis->nodes[*route]));
}

/*
 * Follows "MOVED 3999 host:port", which changes the route, or "ASK ...", which holds for this call
 * only.
 */
static int follow_redirection(struct pending *pending, const redisReply *reply)
{
	struct redis *redis = pending->redis;
	const char *host = strrchr(reply->str, ' ') + 1, *colon = strrchr(host, ':');

	if (redis->setup.config->mode != REDIS_CLUSTER)
		return fail(&redis->error, EIO, "Redis is a cluster: set `mode: cluster`");
	if (!colon ||
	    !find_node(redis, host, colon - host, colon + 1, pending->node, &pending->node))
		return fail(&redis->error, EIO, "Redis redirected to no usable address");
	if (reply_is_error(reply, "MOVED"))
		redis->routes[pending->shard] = pending->node;
	else
		send_ahead(redis->nodes[pending->node], 1, (const char *[]){ "ASKING" });
	return send_pending(pending);
}

/* Returns advice to append to @error, or "". Versions of Redis word their errors differently. */
static const char *remedy_for(const char *error)
{
	static const char grant[] =
		"; give the user the commands and keys that docs/fleet.md lists";
	static const struct {
		const char *words, *remedy;
	} remedies[] = {
		{ "OOM ", "; it is out of memory: raise its `maxmemory`" },
		{ "NOPERM", grant },
		{ "ACL failure", grant },
		{ "The user executing the script", grant },
		{ "NOSCRIPT", "; the script does not load: let the user run `script|load`" },
		{ "CLUSTERDOWN The cluster is down",
		  "; with `cluster-require-full-coverage no`, one failed master does not stop the others" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(remedies); i++)
		if (strstr(error, remedies[i].words))
			return remedies[i].remedy;
	return "";
}

/*
 * Returns the length of @error without the script's digest and line. Redis 7 appends those, which
 * would make one cause look like several in the log.
 */
static int length_of_cause(const char *error)
{
	static const char place[] = " script: ";
	const size_t place_length = strlen(place) + 2 * SHA_DIGEST_LENGTH;
	const char *line = strstr(error, ", on @user_script:");
	size_t length = line ? (size_t)(line - error) : strlen(error);

	if (length >= place_length && !strncmp(error + length - place_length, place, strlen(place)))
		length -= place_length;
	return (int)MIN(length, MAX_CAUSE_BYTES);
}

/* Returns 0 if the call was sent again, or else the code for its callback. */
static int handle_error(struct pending *pending, const redisReply *reply)
{
	struct redis *redis = pending->redis;
	struct redis_conn *conn = redis->nodes[pending->node];
	bool may_resend = pending->resends++ < MAX_RESENDS;

	if (may_resend && (reply_is_error(reply, "MOVED ") || reply_is_error(reply, "ASK ")))
		return follow_redirection(pending, reply);
	if (may_resend && reply_is_error(reply, "NOSCRIPT")) {
		send_ahead(conn, 3,
			   (const char *[]){ "SCRIPT", "LOAD", script_source(pending->script) });
		return send_pending(pending);
	}
	/* Redis 6 puts text of its own before a script's error, so search the whole reply. */
	if (strstr(reply->str, "READONLY")) {
		redis_conn_fail(conn, "is a replica: name the master, or use `mode: sentinel`");
		return fail_with_node_error(redis, pending->node);
	}
	error_set(&redis->error, "Redis %s: %.*s%s", endpoint_text(redis_conn_endpoint(conn)).s,
		  length_of_cause(reply->str), reply->str, remedy_for(reply->str));
	text_make_printable(redis->error.text);
	return reply_is_error(reply, "TRYAGAIN") ? -EAGAIN : -EIO;
}

static void free_pending(struct pending *pending)
{
	free(pending->command);
	free(pending);
}

static void on_reply(void *context, const redisReply *reply)
{
	struct pending *pending = context;
	int code = 0;

	if (!reply) {
		code = fail_with_node_error(pending->redis, pending->node);
	} else if (reply->type == REDIS_REPLY_ERROR) {
		code = handle_error(pending, reply);
		if (!code)
			return;
	}
	if (code == -EIO)
		route_around(pending);
	pending->done(pending->context, code, code ? NULL : reply);
	free_pending(pending);
}

static size_t format_call(const struct redis *redis, const struct script_call *call, char **out)
{
	const struct text key_count = text_format("%zu", call->key_count);
	const char *head[] = { "EVALSHA", redis->digests[call->script], key_count.s };
	size_t count = ARRAY_SIZE(head) + call->word_count;
	CLEANUP(free) const char **words = xcalloc(count, sizeof(*words));
	CLEANUP(free) size_t *sizes = xcalloc(count, sizeof(*sizes));

	for (size_t i = 0; i < ARRAY_SIZE(head); i++) {
		words[i] = head[i];
		sizes[i] = strlen(head[i]);
	}
	for (size_t i = 0; i < call->word_count; i++) {
		words[ARRAY_SIZE(head) + i] = call->words[i].data;
		sizes[ARRAY_SIZE(head) + i] = call->words[i].size;
	}
	return redisFormatCommandArgv(out, (int)count, words, sizes);
}

int redis_call(struct redis *redis, const struct script_call *call, redis_done *done, void *context)
{
	size_t node = redis->routes[call->shard];
	struct pending *pending;
	int code;

	if (redis->setup.config->mode == REDIS_SENTINEL) {
		ask_sentinel(redis);
		if (!redis->master_known)
			return *redis->error.text ? -EIO : -EINPROGRESS;
		node = redis->master;
	}
	pending = xcalloc(1, sizeof(*pending));
	*pending = (struct pending){ .redis = redis,
				     .script = call->script,
				     .shard = call->shard,
				     .node = node,
				     .done = done,
				     .context = context };
	pending->size = format_call(redis, call, &pending->command);
	code = send_pending(pending);
	if (code) {
		route_around(pending);
		free_pending(pending);
	}
	return code;
}

struct redis *redis_open(struct event_base *base, const struct fleet_config *config,
			 redis_conn_observer *observer, void *observer_context)
{
	struct redis *redis = xcalloc(1, sizeof(*redis));

	redis->setup.base = base;
	redis->setup.config = config;
	redis->setup.observer = observer;
	redis->setup.observer_context = observer_context;
	for (enum script script = 0; script < SCRIPT_COUNT; script++) {
		const char *source = script_source(script);
		unsigned char digest[SHA_DIGEST_LENGTH];

		SHA1((const unsigned char *)source, strlen(source), digest);
		for (size_t i = 0; i < sizeof(digest); i++)
			snprintf(&redis->digests[script][2 * i], 3, "%02x", digest[i]);
	}
	for (size_t i = 0; i < config->server_count; i++)
		redis->nodes[redis->node_count++] = redis_conn_new(
			&redis->setup, &config->servers[i],
			config->mode == REDIS_SENTINEL ? REDIS_CONN_SENTINEL : REDIS_CONN_ANY);
	redis->sentinel = arc4random_uniform(config->server_count);
	return redis;
}

void redis_close(struct redis *redis)
{
	/* A callback may use other nodes, so no node is freed until all callbacks have run. */
	for (size_t node = 0; node < redis->node_count; node++)
		redis_conn_fail(redis->nodes[node], "the daemon is stopping");
	for (size_t node = 0; node < redis->node_count; node++)
		redis_conn_free(redis->nodes[node]);
	credentials_release(&redis->setup.credentials);
	free(redis);
}

uint64_t redis_shards_of_master(const struct redis *redis, unsigned int shard)
{
	uint64_t shards = 0;

	for (unsigned int other = 0; other < HG_SHARDS; other++)
		shards |= (uint64_t)(redis->routes[other] == redis->routes[shard]) << other;
	return shards;
}

const char *redis_error(const struct redis *redis)
{
	return *redis->error.text ? redis->error.text : "no answer from Sentinel yet";
}
