/* SPDX-License-Identifier: MIT */
/* Addresses, prefixes and ranges of both families. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "abi/bounds.h"
#include "base/error.h"
#include "base/text.h"

/* In host order. An IPv4 address is the low 32 bits. */
typedef unsigned __int128 address_t;

struct prefix {
	address_t address; /* host bits are zero */
	uint8_t family;	   /* enum hg_family */
	uint8_t length;	   /* up to 32 for IPv4 */
};

struct range {
	address_t first, last;
	/*
	 * Where it was written, from 1; 0 if it was not in a file. A MaxMind DB has no lines, so
	 * there it is the place of the entry's country or ASN among those that were asked for.
	 */
	uint32_t line;
	uint16_t part; /* index into its list's parts */
	uint8_t family;
};

/*
 * Parses an address or a prefix. Host bits are cleared, an IPv4-mapped address becomes IPv4, and an
 * address without a length is that one host.
 */
int prefix_parse(const char *text, struct prefix *out, struct error *err);

/* Parses an address, a prefix, or a range written as A-B. */
int range_parse(const char *text, struct range *out, struct error *err);

/* @bytes is an address of 4 or 16 bytes, in network order. */
struct prefix prefix_from_bytes(enum hg_family family, const void *bytes, unsigned int length);
void prefix_to_bytes(const struct prefix *prefix, void *bytes);

/* Returns the prefix of @length that contains @prefix, or @prefix itself if it is shorter. */
struct prefix prefix_shorten(const struct prefix *prefix, unsigned int length);
struct range prefix_range(const struct prefix *prefix);
bool prefix_equal(const struct prefix *a, const struct prefix *b);
bool prefix_contains(const struct prefix *outer, const struct prefix *inner);
bool range_contains(const struct range *outer, const struct range *inner);
bool range_overlaps(const struct range *a, const struct range *b);

/*
 * A single IPv4 address is printed without "/32". IPv6 always gets its length, because `ban` would
 * read a bare address as its /64.
 */
struct text prefix_text(const struct prefix *prefix);

/* Prints the first address of @prefix, without a length. */
struct text address_text(const struct prefix *prefix);
struct text range_text(const struct range *range);
