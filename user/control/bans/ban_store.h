/* SPDX-License-Identifier: MIT */
/*
 * The store's table of bans, with a row for each prefix, origin and owner. A row ends by the wall
 * clock, because the kernel's clock starts over at a boot.
 *
 * A long change takes many transactions, so that others get their turn, but must count as one. It
 * is written as a batch, which has a number and deletes nothing. A row that it adds has that number
 * in `added_by`, and a row that it lifts has it in `lifted_by`. While the number is in the table
 * `unfinished`, only the batch's writer heeds those columns. So deleting the number makes the whole
 * batch durable in one small commit, and abandoning the batch needs no write at all.
 */
#pragma once

#include "control/bans/change.h"
#include "control/store/store.h"

struct ban_row {
	char owner[BAN_OWNER_SIZE];
	uint64_t host; /* see struct ban_trust_change */
	bool guarded;  /* it was made without --force */
	char reason[BAN_REASON_SIZE];
	uint64_t for_ns;  /* the duration that the ban was given, or FOREVER_NS */
	uint64_t left_ns; /* 0 if it has ended */
};

/*
 * A view of the table, which keeps its prepared statements. Start with only the first two members
 * set, and clean it up within the same turn of the loop.
 */
struct ban_store {
	struct store *store;
	int64_t batch; /* the one that is being written, or 0 */

	struct ban_row *rows; /* from the last read; the one that ends last comes first */
	size_t row_count;

	sqlite3_stmt *select, *insert, *lift;
};

void cleanup_ban_store(struct ban_store *bans);

/* Reads every owner's ban on exactly @prefix into @bans->rows, including those that have ended. */
int ban_store_read(struct ban_store *bans, const struct prefix *prefix, enum origin origin,
		   struct error *err);

/*
 * Corrects the rows just read by the time that the kernel's entry has left, which no step of the
 * wall clock can move. The longest row gets that time, and no other keeps more. If there is no row,
 * this makes one up, without an owner. Nothing is written.
 */
void ban_store_align(struct ban_store *bans, uint64_t kernel_left_ns);

/* Returns how long the rows just read last, apart from those of rules. */
uint64_t ban_store_firm_left_ns(const struct ban_store *bans);

/* Appends the prefixes on which @owner has a ban of this host's own. It reads the whole table. */
int ban_store_prefixes_of(struct ban_store *bans, const char *owner, struct prefixes *out,
			  struct error *err);

/* Where a walk of the table goes on. It starts zeroed. */
struct ban_cursor {
	uint8_t address[17]; /* one byte more than any address, so that it can sort last */
	int size;
	bool at_end;
};

typedef int ban_visitor(const struct prefix *prefix, enum origin origin,
			const struct ban_row *longest, void *argument, struct error *err);

/* Reads about @rows more rows, and visits each prefix and origin whose ban has time left. */
int ban_store_walk(struct ban_store *bans, struct ban_cursor *cursor, int rows, ban_visitor *visit,
		   void *argument, struct error *err);

/* The functions below must be called inside a transaction. */

/* Deletes what has ended, was lifted or was abandoned, among about @rows more rows. */
int ban_store_purge(struct ban_store *bans, struct ban_cursor *cursor, int rows, struct error *err);

/*
 * With @in_batch, these two take effect for others when the batch is finished. All the lifts
 * through one view must pass the same @in_batch. A lift takes the rows with the owner and
 * host of @like, or all rows if that is NULL.
 */
int ban_store_add(struct ban_store *bans, const struct prefix *prefix, enum origin origin,
		  const struct ban_row *row, bool in_batch, struct error *err);
int ban_store_lift(struct ban_store *bans, const struct prefix *prefix, enum origin origin,
		   const struct ban_row *like, bool in_batch, struct error *err);

/* Takes a new number into @bans->batch. */
int ban_store_begin_batch(struct ban_store *bans, struct error *err);
int ban_store_finish_batch(struct ban_store *bans, struct error *err);
