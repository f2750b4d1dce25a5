/* SPDX-License-Identifier: MIT */
/* Encodes the arguments of control.lua, and decodes its answer, of which nothing is trusted. */
#pragma once

#include "control/bans/fleet_entry.h"
#include "fleet/redis/redis.h"

/* The most changes that one exchange sends, and the most entries that it reads. */
#define CONTROL_BATCH 500
/* A change may be sent with the entry that it extends. */
#define CONTROL_MOST_SENT ((size_t)2 * CONTROL_BATCH)

/* How far a host has read Redis's log of changes. */
struct log_position {
	struct text generation; /* it changes when Redis has lost entries */
	long long head;		/* the end of the log */
	long long cursor;	/* changes after this one are still to be read */
	long long backlog;	/* so are those up to this one, which are read newest first */
};

struct wire_request {
	const struct fleet_config *config;
	struct text digest;
	uint64_t instance; /* tells this daemon from others with the same host name */
	const struct log_position *position;
	size_t page_size;
	/* one whose version is 0 or less is a new change, see control.lua. */
	const struct entry *entries;
	size_t count;
	int64_t now_ms;
};

struct wire_answer {
	struct log_position position;
	uint64_t unread;
	int64_t redis_us;
	uint32_t hosts;
	bool namesake; /* the last exchange under this host's name was another daemon's */
	size_t changed, refused;
};

/* Both return what redis_call() does. */
int wire_send(struct redis *redis, const struct wire_request *request, redis_done *done,
	      void *context);
int wire_list_hosts(struct redis *redis, const struct fleet_config *config, redis_done *done,
		    void *context);

/* Decodes the fixed part of @reply. Returns false if the script cannot have made it. */
bool wire_read(const redisReply *reply, struct wire_answer *out);

/*
 * Returns the valid entries in a @reply that wire_read() accepted. The caller frees them.
 */
struct entry *wire_entries(const redisReply *reply, int64_t now_ms, size_t *count);
