/* SPDX-License-Identifier: MIT */
/*
 * An entry is one fleet-wide ban, trust, setting, rule or question. Its name identifies it:
 *
 *   name                      text
 *   ban PREFIX                the reason
 *   ban PREFIX OWNER          the reason
 *   ban PREFIX OWNER#HOST     the same, for one address in a /64; HOST is its last 16 hex digits
 *   trust PREFIX              "gateway", if only gateways have given it
 *   set RULE KEY [PREFIX]     the value, and then the value in the issuing host's file
 *   rule NAME                 its order, the rule that it follows or "-", and the rule in YAML
 *   beneath NAME              as for that `set` or `rule`, which a timed one has covered
 *   question ID               a question for every host; see questions.h
 *
 * Of two entries with one name, the higher version wins. Lifting an entry replaces it with a
 * tombstone, so that an older version cannot come back.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"

#define ENTRY_NAME_SIZE 201
#define ENTRY_TEXT_SIZE 577
#define ENTRY_FOREVER_MS (INT64_C(1) << 50)

/* Texts that start like this are written by headgate, and never by an operator. */
#define ENTRY_RESERVED_TEXT "[headgate "
/* The text of a tombstone. It distinguishes a lifted entry from one that has expired. */
#define ENTRY_LIFTED_TEXT ENTRY_RESERVED_TEXT "lifted]"
/* The reason of a fleet ban that only the kernel had, and whose owner is therefore unknown. */
#define ENTRY_RECOVERED_TEXT ENTRY_RESERVED_TEXT "recovered this from the kernel]"

/* A rule's bans reach the fleet under an owner that starts with one of these, by its `blocks`. */
#define AUTO_OWNER "auto:"
#define AUTO_RULE_OWNER "auto-rule:"

/* Times are sent as time left, so two copies of one entry can differ by this much. */
#define ENTRY_SAME_TIME_MS 2000

/* Times are milliseconds on the mirror's clock (mirror_clock.h). */
struct entry {
	char name[ENTRY_NAME_SIZE];
	char text[ENTRY_TEXT_SIZE];
	int64_t version;    /* usually the Unix time in microseconds at which Redis took it */
	int64_t expires_ms; /* 0 if it was lifted, or had expired when it was read */
	int64_t keep_ms;    /* it is kept until then, so that it still overrides older versions */
	/*
	 * Of a ban or trust, or else 0. No lift is known from this version on, so the entry must
	 * not shorten a later one, should Redis have lost that.
	 */
	int64_t extends_from;

	bool only_extends; /* of a change on its way to Redis; see struct entry_change */

	/* The rest describes what this host knows of the entry, and is not sent to Redis. */
	bool confirmed;	    /* Redis has it, as far as this host knows */
	bool seen_before;   /* the mirror already had this version */
	bool fresh;	    /* it was issued while this host was following the log */
	bool own;	    /* this host has just sent it */
	bool failed;	    /* this host could not put it in force */
	char *own_cause;    /* why, if that is peculiar to it; whoever sees `failed` frees it */
	uint64_t issued_ns; /* on CLOCK_MONOTONIC; 0 if that was before the boot, or is unknown */
};

/* Returns whether @entry is a tombstone. */
static inline bool entry_is_lifted(const struct entry *entry)
{
	return !strcmp(entry->text, ENTRY_LIFTED_TEXT);
}

/* Hosts of version 0.2.0 write such copies of an owner's ban, which only 0.1.0 is to enforce. */
static inline bool entry_is_stand_in(const struct entry *entry)
{
	return strstr(entry->text, ENTRY_RESERVED_TEXT "owner ") == entry->text;
}

/* Returns 0 if @entry has ended, and FOREVER_NS if it never will. */
static inline uint64_t entry_left_ns(const struct entry *entry, int64_t now_ms)
{
	const uint64_t left_ms = entry->expires_ms > now_ms ? entry->expires_ms - now_ms : 0;

	return left_ms >= INT64_MAX / NS_PER_MS ? FOREVER_NS : left_ms * NS_PER_MS;
}

static inline int64_t entry_lasts_ms(uint64_t for_ns)
{
	return for_ns == FOREVER_NS ? ENTRY_FOREVER_MS :
				      (int64_t)((for_ns + NS_PER_MS - 1) / NS_PER_MS);
}

/* Returns whether two times are close enough to belong to copies of one entry. */
static inline bool entry_is_same_time(uint64_t first_ns, uint64_t second_ns)
{
	return (first_ns > second_ns ? first_ns - second_ns : second_ns - first_ns) <
	       ENTRY_SAME_TIME_MS * NS_PER_MS;
}

/* Redis and the mirror have `extends_from` after the text's zero byte. Returns the size. */
static inline size_t entry_pack_text(const struct entry *entry, char out[ENTRY_TEXT_SIZE])
{
	const int size = snprintf(out, ENTRY_TEXT_SIZE, "%s%c%lld", entry->text, '\0',
				  (long long)entry->extends_from);

	return entry->extends_from > 0 && size < ENTRY_TEXT_SIZE ? (size_t)size : strlen(out);
}

/* @packed has a zero byte after its @size. */
static inline void entry_unpack_text(struct entry *entry, const char *packed, size_t size)
{
	const size_t length = snprintf(entry->text, sizeof(entry->text), "%s", packed);

	entry->extends_from = length < size ? strtoll(packed + length + 1, NULL, 10) : 0;
}

/* An entry's version and times as control.lua takes and returns them. The text follows. */
struct record {
	double version, left_ms, keep_ms;
};
