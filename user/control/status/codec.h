/* SPDX-License-Identifier: MIT */
/*
 * Converts between plain structs and JSON objects.
 *
 * Each struct has one function that lists its members. As with an XDR filter, that function
 * encodes, decodes and frees the struct, so a member is spelt once and the directions cannot drift:
 *
 *	static void target_members(struct codec *codec, void *object)
 *	{
 *		struct status_target *target = object;
 *
 *		codec_string(codec, "name", &target->name, REQUIRED);
 *		codec_bool(codec, "up", &target->up, REQUIRED);
 *	}
 *
 * A member may depend on an earlier one, with a plain `if`. The struct owns its strings, arrays and
 * objects. Decoding fails on a member that is missing or of the wrong type. It ignores unknown
 * members, because the daemon may be newer than the CLI.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "base/json.h"

struct codec;

typedef void codec_members(struct codec *codec, void *object);

/* How JSON shows an empty value: false, zero, NULL, an array of no items, or an unset number. */
enum presence {
	REQUIRED,      /* as it is */
	NULL_IF_EMPTY, /* as null */
	OMIT_IF_EMPTY, /* by leaving the member out */
};

/* Numbers for which zero and "none" differ. */
struct optional_integer {
	bool is_set;
	int64_t value;
};

struct optional_real {
	bool is_set;
	double value;
};

struct strings {
	char **items;
	size_t count;
};

static inline struct optional_integer some_integer(int64_t value)
{
	return (struct optional_integer){ true, value };
}

/* Returns the seconds left, rounded up. They are unset if @deadline_ns is UINT64_MAX (never). */
struct optional_integer seconds_until(uint64_t deadline_ns, uint64_t now_ns);

/* Appends a copy of @text. */
void strings_add(struct strings *strings, const char *text);

/* Returns a new JSON object. Strings are made printable on the way. */
json_t *codec_encode(codec_members *members, const void *object);

/* Fills @object, which must be zeroed. The caller frees it whether or not this succeeds. */
int codec_decode(codec_members *members, const json_t *json, void *object, struct error *err);

/* Frees what @object owns, but not @object itself. */
void codec_free(codec_members *members, void *object);

/* The rest is for the functions that list members. */

void codec_bool(struct codec *codec, const char *name, bool *value, enum presence presence);
void codec_count(struct codec *codec, const char *name, uint64_t *value, enum presence presence);
/* Seconds of Unix time, which JSON shows in UTC, as "2026-03-01T14:05:07Z". */
void codec_time(struct codec *codec, const char *name, uint64_t *unix_s, enum presence presence);
void codec_real(struct codec *codec, const char *name, double *value, enum presence presence);
void codec_string(struct codec *codec, const char *name, char **value, enum presence presence);
void codec_strings(struct codec *codec, const char *name, struct strings *value,
		   enum presence presence);
void codec_optional_integer(struct codec *codec, const char *name, struct optional_integer *value,
			    enum presence presence);
void codec_optional_real(struct codec *codec, const char *name, struct optional_real *value,
			 enum presence presence);

/* A required enum, which JSON shows as its entry in the array @names. */
#define codec_enum(codec, name, value, names) \
	codec_enum_of(codec, name, value, names, ARRAY_SIZE(names))

/* A pointer to a struct. */
#define codec_object(codec, name, pointer, members, presence) \
	codec_object_of(codec, name, pointer, sizeof(**(pointer)), members, presence)

/* An array of structs. */
#define codec_array(codec, name, items, count, members, presence) \
	codec_array_of(codec, name, items, count, sizeof(**(items)), members, presence)

/* An array of structs that JSON shows as an object. Each struct begins with its key, a `char *`. */
#define codec_map(codec, name, items, count, members, presence) \
	codec_map_of(codec, name, items, count, sizeof(**(items)), members, presence)

void codec_enum_of(struct codec *codec, const char *name, unsigned int *value,
		   const char *const *names, size_t count);
void codec_object_of(struct codec *codec, const char *name, void *pointer, size_t size,
		     codec_members *members, enum presence presence);
void codec_array_of(struct codec *codec, const char *name, void *items, size_t *count, size_t size,
		    codec_members *members, enum presence presence);
void codec_map_of(struct codec *codec, const char *name, void *items, size_t *count, size_t size,
		  codec_members *members, enum presence presence);
