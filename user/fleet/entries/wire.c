// SPDX-License-Identifier: MIT
/* The order of the arguments and of the answer's fields here must match control.lua. */
#include "fleet/entries/wire.h"

#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

#include "base/memory.h"

#define KEY_COUNT 5
#define FIXED_ARGUMENTS 8
#define LATEST_REDIS_US (INT64_C(1) << 53)

/*
 * The answer's fields. From FIRST_ENTRY on come a name and a record for each entry: first NEWS new
 * changes, then the backlog, and last ECHOES results of the entries that were sent.
 */
enum answer_field {
	GENERATION,
	HEAD,
	CURSOR,
	BACKLOG,
	UNREAD,
	REDIS_US,
	HOSTS,
	NAMESAKE,
	CHANGED,
	REFUSED,
	NEWS,
	ECHOES,
	FIRST_ENTRY,
};

struct wire_entry {
	struct record record;
	char text[ENTRY_TEXT_SIZE];
};

static struct blob blob_of(const char *text)
{
	return (struct blob){ text, strlen(text) };
}

/* Fills in the first KEY_COUNT of @words, and calls the script. */
static int call_script(struct redis *redis, const struct fleet_config *config, struct blob *words,
		       size_t count, redis_done *done, void *context)
{
	static const char *const names[KEY_COUNT] = { "entries", "log", "expiry", "hosts",
						      "digests" };
	const struct script_call call = { SCRIPT_CONTROL, CONTROL_SHARD, words, KEY_COUNT, count };
	struct text keys[KEY_COUNT];

	for (size_t i = 0; i < KEY_COUNT; i++) {
		keys[i] =
			text_format(KEY_PREFIX_FORMAT "{control}:%s", config->namespace, names[i]);
		words[i] = blob_of(keys[i].s);
	}
	return redis_call(redis, &call, done, context);
}

int wire_send(struct redis *redis, const struct wire_request *request, redis_done *done,
	      void *context)
{
	const struct log_position *position = request->position;
	const struct text arguments[FIXED_ARGUMENTS - 1] = {
		request->digest,
		text_format("%" PRIx64, request->instance),
		position->generation,
		text_format("%lld", position->head),
		text_format("%lld", position->cursor),
		text_format("%lld", position->backlog),
		text_format("%zu", request->page_size),
	};
	CLEANUP(free) struct wire_entry *wires = xcalloc(request->count + 1, sizeof(*wires));
	struct blob words[KEY_COUNT + FIXED_ARGUMENTS + 2 * CONTROL_MOST_SENT];
	struct blob *word = words + KEY_COUNT;

	*word++ = blob_of(request->config->host);
	for (size_t i = 0; i < ARRAY_SIZE(arguments); i++)
		*word++ = blob_of(arguments[i].s);
	for (size_t i = 0; i < request->count; i++) {
		const struct entry *entry = &request->entries[i];

		wires[i].record =
			(struct record){ (double)entry->version,
					 (double)MAX(entry->expires_ms - request->now_ms, 0),
					 (double)MAX(entry->keep_ms - request->now_ms, 0) };
		if (entry->only_extends)
			wires[i].record.left_ms = -fmax(wires[i].record.left_ms, 1);
		*word++ = blob_of(entry->name);
		*word++ = (struct blob){ &wires[i], sizeof(struct record) +
							    entry_pack_text(entry, wires[i].text) };
	}
	return call_script(redis, request->config, words, word - words, done, context);
}

int wire_list_hosts(struct redis *redis, const struct fleet_config *config, redis_done *done,
		    void *context)
{
	struct blob words[KEY_COUNT];

	return call_script(redis, config, words, KEY_COUNT, done, context);
}

static long long field(const redisReply *reply, enum answer_field which, long long most)
{
	return MIN(MAX(reply->element[which]->integer, 0), most);
}

bool wire_read(const redisReply *reply, struct wire_answer *out)
{
	if (reply->type != REDIS_REPLY_ARRAY || reply->elements < FIRST_ENTRY ||
	    reply->elements > FIRST_ENTRY + 2 * (CONTROL_BATCH + CONTROL_MOST_SENT))
		return false;
	for (size_t i = 0; i < reply->elements; i++)
		if (reply->element[i]->type !=
		    (i > GENERATION && i < FIRST_ENTRY ? REDIS_REPLY_INTEGER : REDIS_REPLY_STRING))
			return false;
	*out = (struct wire_answer){
		.position = { text_format("%s", reply->element[GENERATION]->str),
			      reply->element[HEAD]->integer, reply->element[CURSOR]->integer,
			      reply->element[BACKLOG]->integer },
		.unread = field(reply, UNREAD, INT32_MAX),
		.redis_us = field(reply, REDIS_US, LATEST_REDIS_US),
		.hosts = field(reply, HOSTS, UINT16_MAX) ?: 1,
		.namesake = field(reply, NAMESAKE, 1),
		.changed = field(reply, CHANGED, CONTROL_BATCH),
		.refused = field(reply, REFUSED, CONTROL_BATCH),
	};
	return true;
}

static int64_t time_from(int64_t now_ms, double left_ms)
{
	return now_ms + (int64_t)fmin(fmax(left_ms, 0), ENTRY_FOREVER_MS);
}

/*
 * The upper bound rises with the clock, so a later change can always get a higher version than any
 * valid one.
 */
static bool is_version(double version, int64_t redis_us)
{
	return version >= 1 && version < 0x1p52 + (double)redis_us;
}

static bool read_entry(const redisReply *name, const redisReply *value, int64_t redis_us,
		       int64_t now_ms, struct entry *out)
{
	struct wire_entry wire = { 0 };

	if (name->len >= sizeof(out->name) || value->len < sizeof(wire.record) ||
	    value->len >= sizeof(wire.record) + sizeof(wire.text))
		return false;
	memcpy(&wire, value->str, value->len);
	if (!is_version(wire.record.version, redis_us))
		return false;
	*out = (struct entry){ .version = (int64_t)wire.record.version,
			       .expires_ms = time_from(now_ms, wire.record.left_ms),
			       .keep_ms = time_from(now_ms, wire.record.keep_ms) };
	if (out->expires_ms == now_ms)
		out->expires_ms = 0;
	memcpy(out->name, name->str, name->len);
	entry_unpack_text(out, wire.text, value->len - sizeof(wire.record));
	text_make_printable(out->name);
	text_make_printable(out->text);
	return *out->name;
}

struct entry *wire_entries(const redisReply *reply, int64_t now_ms, size_t *count)
{
	const long long total = (long long)(reply->elements - FIRST_ENTRY) / 2;
	struct entry *entries = xcalloc(total + 1, sizeof(*entries));

	*count = 0;
	for (long long i = 0; i < total; i++) {
		redisReply *const *pair = &reply->element[FIRST_ENTRY + 2 * i];
		struct entry *entry = &entries[*count];

		if (!read_entry(pair[0], pair[1], field(reply, REDIS_US, LATEST_REDIS_US), now_ms,
				entry))
			continue;
		entry->own = i >= total - field(reply, ECHOES, total);
		entry->fresh = entry->own || i < field(reply, NEWS, total);
		++*count;
	}
	return entries;
}
