/* SPDX-License-Identifier: MIT */
/*
 * A record is a row of text, or an object or array of JSON: some entries, and values beside them.
 * What their names make of them is decided here, for both formats.
 */
#pragma once

#include "config/lists/entries.h"
#include "config/lists/list_file.h"
#include "config/lists/words.h"

#define RECORD_MAX_VALUES 16

/* A column's or a member's. An unnamed value has a zeroed one. */
struct name {
	struct slice text;
	enum role role;
};

struct record_entry {
	struct entry entry;
	enum role role;
	uint32_t place; /* its column, or its index among struct places */
};

struct record {
	size_t count, number_count;
	uint64_t length; /* by its name, or 0 */
	uint64_t end;	 /* a number that is named as the last of a range, or 0 */
	enum kind kind;	 /* of its values */
	bool has_loose_size;
	struct record_entry entries[RECORD_MAX_VALUES];
	uint32_t numbers[RECORD_MAX_VALUES]; /* that may be sizes */
};

enum record_fault {
	RECORD_SOUND,
	RECORD_ODD_ENDS,
	RECORD_ODD_LENGTH,
	RECORD_BARE_PAIR,
	RECORD_SHORT_END,
	RECORD_LONE_START,
	RECORD_EMBEDDED,
};

void record_clear(struct record *record);
void record_remove(struct record *record, size_t index);

/* Takes a value that is no entry. Returns its kind. */
enum kind record_note(struct record *record, struct name name, struct slice value);

/* Takes @entry as the record's length if it is a netmask by its name. Returns whether it is. */
bool record_note_mask(struct record *record, struct name name, const struct entry *entry);

/* Makes one entry of a first and a last address, and of an address and its length. */
enum record_fault record_join(struct record *record);

/* Fails for @fault in the record of @range, unless an option has settled it. */
int record_doubt(struct list_reading *reading, enum record_fault fault, const struct range *range,
		 struct error *err);

/* How the numbers of a record fit one of its entries. */
struct size_fit {
	bool has_number;   /* Only one address can have a size beside it. */
	bool fits;	   /* as a shorter prefix's length, or as a count of addresses */
	bool is_loose;	   /* It fits only by where it stands, since the address starts no block. */
	bool is_host_size; /* 1, 32 or 128, as a column of sizes mostly has */
};

struct size_fit record_size_fit(const struct record *record, const struct entry *entry);
