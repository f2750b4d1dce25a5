// SPDX-License-Identifier: MIT
/* Encodes, decodes and frees each type of member. codec.h has the contract. */
#include "control/status/codec.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"

enum operation {
	ENCODE,
	DECODE,
	FREE,
};

/* The first member that could not be decoded. */
struct fault {
	const char *member;
	const char *problem;
};

struct codec {
	enum operation operation;
	json_t *output;	     /* the object that ENCODE fills */
	const json_t *input; /* the object that DECODE reads */
	struct fault *fault;
};

struct optional_integer seconds_until(uint64_t deadline_ns, uint64_t now_ns)
{
	if (deadline_ns == UINT64_MAX)
		return (struct optional_integer){ 0 };
	if (deadline_ns <= now_ns)
		return some_integer(0);
	return some_integer((int64_t)((deadline_ns - now_ns - 1) / NS_PER_S + 1));
}

void strings_add(struct strings *strings, const char *text)
{
	*array_append(strings->items, strings->count) = xstrdup(text);
}

static void reject(struct codec *codec, const char *name, const char *problem)
{
	if (!codec->fault->member)
		*codec->fault = (struct fault){ name, problem };
}

/* Returns whether the caller must encode the value. An empty one may be dealt with here. */
static bool must_encode(struct codec *codec, const char *name, bool is_empty,
			enum presence presence)
{
	if (codec->operation != ENCODE)
		return false;
	if (is_empty && presence == NULL_IF_EMPTY)
		json_object_set_new(codec->output, name, json_null());
	return !is_empty || presence == REQUIRED;
}

static bool has_type(const json_t *value, json_type type)
{
	if (type == JSON_TRUE)
		return json_is_boolean(value);
	if (type == JSON_REAL)
		return json_is_number(value);
	return json_typeof(value) == type;
}

/* Returns the value that the caller must decode, or NULL. JSON_TRUE stands for any boolean. */
static json_t *to_decode(struct codec *codec, const char *name, json_type type,
			 enum presence presence)
{
	if (codec->operation != DECODE)
		return NULL;

	json_t *value = json_object_get(codec->input, name);

	if (value && has_type(value, type))
		return value;
	if (!value && (presence == REQUIRED || presence == NULL_IF_EMPTY))
		reject(codec, name, "is missing");
	if (value && !(json_is_null(value) && presence == NULL_IF_EMPTY))
		reject(codec, name, "has the wrong type");
	return NULL;
}

void codec_bool(struct codec *codec, const char *name, bool *value, enum presence presence)
{
	const json_t *json = to_decode(codec, name, JSON_TRUE, presence);

	if (json)
		*value = json_is_true(json);
	if (must_encode(codec, name, !*value, presence))
		json_object_set_new(codec->output, name, json_boolean(*value));
}

void codec_count(struct codec *codec, const char *name, uint64_t *value, enum presence presence)
{
	const json_t *json = to_decode(codec, name, JSON_INTEGER, presence);

	if (json)
		*value = (uint64_t)json_integer_value(json);
	if (must_encode(codec, name, !*value, presence))
		json_object_set_new(codec->output, name, json_integer((json_int_t)*value));
}

void codec_time(struct codec *codec, const char *name, uint64_t *unix_s, enum presence presence)
{
	const json_t *json = to_decode(codec, name, JSON_STRING, presence);
	struct tm fields = { 0 };

	if (json && strptime(json_string_value(json), ISO_TIME_FORMAT, &fields) &&
	    timegm(&fields) >= 0)
		*unix_s = timegm(&fields);
	else if (json)
		reject(codec, name, "is not a time");
	if (must_encode(codec, name, !*unix_s, presence))
		json_object_set_new(codec->output, name,
				    json_string(text_utc(*unix_s, ISO_TIME_FORMAT).s));
}

void codec_real(struct codec *codec, const char *name, double *value, enum presence presence)
{
	const json_t *json = to_decode(codec, name, JSON_REAL, presence);

	if (json)
		*value = json_number_value(json);
	if (must_encode(codec, name, !*value, presence))
		json_object_set_new(codec->output, name, json_real(*value));
}

void codec_optional_integer(struct codec *codec, const char *name, struct optional_integer *value,
			    enum presence presence)
{
	const json_t *json = to_decode(codec, name, JSON_INTEGER, presence);

	if (json)
		*value = some_integer(json_integer_value(json));
	if (must_encode(codec, name, !value->is_set, presence))
		json_object_set_new(codec->output, name, json_integer(value->value));
}

void codec_optional_real(struct codec *codec, const char *name, struct optional_real *value,
			 enum presence presence)
{
	const json_t *json = to_decode(codec, name, JSON_REAL, presence);

	if (json)
		*value = (struct optional_real){ true, json_number_value(json) };
	if (must_encode(codec, name, !value->is_set, presence))
		json_object_set_new(codec->output, name, json_real(value->value));
}

void codec_string(struct codec *codec, const char *name, char **value, enum presence presence)
{
	const json_t *json = to_decode(codec, name, JSON_STRING, presence);

	if (json)
		*value = xstrdup(json_string_value(json));
	if (must_encode(codec, name, !*value, presence))
		json_object_set_new(codec->output, name, json_text(*value ?: ""));
	if (codec->operation == FREE)
		free(*value);
}

void codec_enum_of(struct codec *codec, const char *name, unsigned int *value,
		   const char *const *names, size_t count)
{
	const json_t *json = to_decode(codec, name, JSON_STRING, REQUIRED);

	if (must_encode(codec, name, false, REQUIRED))
		json_object_set_new(codec->output, name, json_string(names[*value]));
	if (!json)
		return;
	for (unsigned int i = 0; i < count; i++) {
		if (!strcmp(names[i], json_string_value(json))) {
			*value = i;
			return;
		}
	}
	reject(codec, name, "has an unknown value");
}

void codec_strings(struct codec *codec, const char *name, struct strings *value,
		   enum presence presence)
{
	const json_t *json = to_decode(codec, name, JSON_ARRAY, presence), *item;
	size_t i;

	json_array_foreach(json, i, item) {
		if (json_is_string(item))
			strings_add(value, json_string_value(item));
		else
			reject(codec, name, "has an item of the wrong type");
	}
	if (must_encode(codec, name, !value->count, presence)) {
		json_t *array = json_array();

		for (i = 0; i < value->count; i++)
			json_array_append_new(array, json_text(value->items[i]));
		json_object_set_new(codec->output, name, array);
	}
	if (codec->operation == FREE) {
		for (i = 0; i < value->count; i++)
			free(value->items[i]);
		free(value->items);
	}
}

static void decode_nested(struct codec *outer, const char *name, codec_members *members,
			  const json_t *json, void *object)
{
	if (json_is_object(json))
		members(&(struct codec){ DECODE, .input = json, .fault = outer->fault }, object);
	else
		reject(outer, name, "has an item of the wrong type");
}

void codec_object_of(struct codec *codec, const char *name, void *pointer, size_t size,
		     codec_members *members, enum presence presence)
{
	const json_t *json = to_decode(codec, name, JSON_OBJECT, presence);
	void **object = pointer;

	if (json) {
		*object = xcalloc(1, size);
		decode_nested(codec, name, members, json, *object);
	}
	if (must_encode(codec, name, !*object, presence) && *object)
		json_object_set_new(codec->output, name, codec_encode(members, *object));
	if (codec->operation == FREE && *object) {
		codec_free(members, *object);
		free(*object);
	}
}

/* This is array_append() for an array whose type is known only by its items' size. */
static void *append_item(char **items, size_t *count, size_t size)
{
	*items = array_grow(*items, *count, size);
	return *items + (*count)++ * size;
}

void codec_array_of(struct codec *codec, const char *name, void *items, size_t *count, size_t size,
		    codec_members *members, enum presence presence)
{
	const json_t *json = to_decode(codec, name, JSON_ARRAY, presence), *item;
	char **bytes = items;
	size_t i;

	json_array_foreach(json, i, item)
		decode_nested(codec, name, members, item, append_item(bytes, count, size));
	if (must_encode(codec, name, !*count, presence)) {
		json_t *array = json_array();

		for (i = 0; i < *count; i++)
			json_array_append_new(array, codec_encode(members, *bytes + i * size));
		json_object_set_new(codec->output, name, array);
	}
	if (codec->operation == FREE) {
		for (i = 0; i < *count; i++)
			codec_free(members, *bytes + i * size);
		free(*bytes);
	}
}

static char **key_of(void *item)
{
	return item;
}

void codec_map_of(struct codec *codec, const char *name, void *items, size_t *count, size_t size,
		  codec_members *members, enum presence presence)
{
	json_t *json = to_decode(codec, name, JSON_OBJECT, presence), *value;
	char **bytes = items;
	const char *key;

	json_object_foreach(json, key, value) {
		void *item = append_item(bytes, count, size);

		*key_of(item) = xstrdup(key);
		decode_nested(codec, name, members, value, item);
	}
	if (must_encode(codec, name, !*count, presence)) {
		json_t *map = json_object();

		for (size_t i = 0; i < *count; i++)
			json_object_set_new(map, *key_of(*bytes + i * size),
					    codec_encode(members, *bytes + i * size));
		json_object_set_new(codec->output, name, map);
	}
	if (codec->operation == FREE) {
		for (size_t i = 0; i < *count; i++) {
			free(*key_of(*bytes + i * size));
			codec_free(members, *bytes + i * size);
		}
		free(*bytes);
	}
}

json_t *codec_encode(codec_members *members, const void *object)
{
	struct codec codec = { ENCODE, .output = json_object() };

	/* The cast is safe, because only DECODE and FREE write to the object. */
	members(&codec, (void *)object);
	return codec.output;
}

int codec_decode(codec_members *members, const json_t *json, void *object, struct error *err)
{
	struct fault fault = { 0 };

	members(&(struct codec){ DECODE, .input = json, .fault = &fault }, object);
	if (!fault.member)
		return 0;
	return fail(
		err, EBADMSG,
		"cannot read the daemon's reply: its member `%s` %s; run the same version of headgate as the daemon",
		fault.member, fault.problem);
}

void codec_free(codec_members *members, void *object)
{
	members(&(struct codec){ .operation = FREE }, object);
}
