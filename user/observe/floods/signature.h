/* SPDX-License-Identifier: MIT */
/* A signature is what the packets of a flood have in common, in the terms of a `match`. */
#pragma once

#include "observe/floods/traffic.h"

#define CONDITION_BYTES 16
#define FIELD_VALUES 65536
#define ICMP_NAMED 256 /* A named ICMP type has this value, plus the number of its name's bit. */

enum field {
	/* These have a number. */
	FIELD_PROTO,
	FIELD_NEW,
	FIELD_FRAGMENT,
	FIELD_PORT,
	FIELD_SOURCE_PORT,
	FIELD_ICMP_TYPE,
	FIELD_LENGTH,
	FIELD_TTL,
	FIELD_TCP_FLAGS,

	FIELD_PAYLOAD,
	FIELD_DESTINATION,
	FIELD_SOURCE, /* It may be forged, so no signature has it. */
	FIELD_COUNT,
};

/* What it does not use is zero, so that two conditions compare as bytes. */
struct condition {
	enum field field;
	union {
		struct {
			uint32_t first, last; /* of a field with a number */
		};
		struct {
			uint32_t flags, flags_mask;
		};
		struct {
			uint32_t offset, length; /* of the payload's @bytes */
		};
		struct {
			uint32_t family, bits; /* of the prefix in @bytes, which is whole bytes */
		};
	};
	uint8_t bytes[CONDITION_BYTES];
};

/* A packet fits if it meets every condition. No two are on the same field. */
struct signature {
	struct condition conditions[FIELD_COUNT];
	size_t count;
};

/* Returns a number below FIELD_VALUES, or -1 if @packet lacks the field. */
int field_value(enum field field, const struct packet_facts *packet);

struct condition condition_of_value(enum field field, uint32_t value);
struct condition condition_of_prefix(enum field field, enum hg_family family,
				     const union hg_address *address, uint32_t bits);

void signature_add(struct signature *signature, struct condition condition);

/* Returns the condition on @field, or NULL. */
const struct condition *signature_find(const struct signature *signature, enum field field);

/* Returns the one value that @field must have, or -1 if it may have several. */
int signature_value(const struct signature *signature, enum field field);
struct signature signature_without(const struct signature *signature, enum field field);

/* Returns the samples of @from that fit. The caller frees the result. */
struct selection select_fitting(const struct selection *from, const struct signature *signature);

/* Like select_fitting(), but also removes them from @from. */
struct selection take_fitting(struct selection *from, const struct signature *signature);

/*
 * Returns the signature as a `match` on one line, which the caller frees. Unless @exempt is NULL,
 * the match leaves out those sources, and the signature must not ask for packets that are not new.
 */
char *signature_text(const struct signature *signature, const struct list *exempt);
