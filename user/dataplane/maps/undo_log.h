/* SPDX-License-Identifier: MIT */
/*
 * An undo log records what a change of bans or trust has overwritten in the kernel's tables. It
 * lives in a BPF array that is pinned beside them while the change is under way. So it survives a
 * crash exactly when the tables do, and needs no disk. control/bans/recovery.h describes its use.
 */
#pragma once

#include <stddef.h>

#include "config/prefix/prefix.h"
#include "dataplane/pins.h"

enum undo_state {
	UNDO_UNREACHED,	 /* The change has not got to this prefix yet. */
	UNDO_WRITTEN,	 /* The entry holds the old value, which may have been overwritten. */
	UNDO_SUPERSEDED, /* A later change has since overwritten the prefix. */
	UNDO_SKIPPED,	 /* A later change wrote the prefix first, so this one did not. */
};

/* A later version of headgate may read these two structs, so their layout is fixed. */
struct undo_entry {
	uint8_t address[16];
	uint64_t expires_ns; /* the deadline before the change, or 0 if there was no entry */
	uint32_t firm_until_s;
	uint8_t family, length;
	uint8_t state; /* enum undo_state */
	uint8_t unused;
};

struct undo_record {
	uint32_t count;
	uint32_t lifts_automatic; /* set once every entry is written, before the last commit */
	struct undo_entry entries[];
};

struct undo_log {
	struct undo_record *record; /* NULL if there is no log */
	size_t mapped_bytes;	    /* 0 if the record is on the heap */
	char *pin;
};

/*
 * Creates a log of @count entries. Without a @pin, or if pinning fails, the log is kept on the heap
 * and does not survive the process. Any thread may call this.
 */
void undo_log_create(struct undo_log *log, const char *pin, size_t count);

/* Opens the log that an earlier run left at @pin. Returns false if there is no readable one. */
bool undo_log_open(struct undo_log *log, const char *pin);

/* Unpins and closes the log, once its change is complete or has been taken back. */
void undo_log_remove(struct undo_log *log);

/* Closes the log but leaves it pinned, for the next start. */
void undo_log_close(struct undo_log *log);

/* Records a prefix's old deadlines. Call it before they are overwritten. */
void undo_entry_set(struct undo_entry *entry, const struct prefix *prefix, uint64_t expires_ns,
		    uint64_t firm_ns);
struct prefix undo_entry_prefix(const struct undo_entry *entry);
