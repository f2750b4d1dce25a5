/* SPDX-License-Identifier: MIT */
/* The fields that `top` can group packets by. A key is printed as a `match` would have it. */
#pragma once

#include "base/keywords.h"
#include "layout.h"

enum top_by {
	BY_SOURCE,
	BY_NETWORK,
	BY_DESTINATION,
	BY_PROTO,
	BY_PORT,
	BY_SOURCE_PORT,
	BY_LENGTH,
	BY_TTL,
	BY_TCP_FLAGS,
	BY_PAYLOAD,
	BY_RULE,
	TOP_BY_COUNT,
};

extern const char *const top_by_names[TOP_BY_COUNT];

int top_by_parse(const char *name, enum top_by *out, struct error *err);

/* Packets whose keys have the same bytes form a group. */
struct top_key {
	uint8_t is_set; /* It is 0 for a packet that lacks the field. */
	uint8_t family;
	uint8_t length; /* of a prefix in bits, or of a payload in bytes */
	uint8_t unused;
	uint8_t bytes[16]; /* A number is big-endian, so that keys sort as bytes. */
};

/* @sample must have addresses. */
struct top_key top_key_of(enum top_by by, const struct hg_sample *sample);

struct text top_key_text(enum top_by by, const struct top_key *key, const struct hg_policy *policy);

/* Returns a text such as "tcp", or the number. */
struct text protocol_text(uint8_t protocol);
