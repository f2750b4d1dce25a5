/* SPDX-License-Identifier: MIT */
/*
 * The tables that exist only while a rule needs them, such as that of sliding logs. XDP
 * reaches each through a holder, which is a map of maps with one slot.
 */
#pragma once

#include "config/config.h"
#include "dataplane/dataplane.h"

struct bpf_map;

/*
 * Tells the @holders in an object how large their arrays will be. The kernel takes that from an
 * example of each, so call optional_tables_discard() once the object is loaded.
 */
int optional_tables_size(struct dataplane *dataplane, struct bpf_map *const holders[MAP_COUNT],
			 uint32_t sources);

/* Opens the tables that an earlier run left in the holders that were adopted. */
void optional_tables_adopt(struct dataplane *dataplane);
int optional_tables_pin(const struct dataplane *dataplane, struct error *err);

/*
 * Creates the tables that @config needs and that are missing or of another size. Packets see them
 * only after the commit; the discard frees them instead.
 */
int optional_tables_prepare(struct dataplane *dataplane, const struct config *config,
			    struct error *err);
void optional_tables_commit(struct dataplane *dataplane);
void optional_tables_discard(struct dataplane *dataplane);

/* Frees the tables that @config does not need. It must already be in force. */
void optional_tables_trim(struct dataplane *dataplane, const struct config *config);

struct optional_use {
	const char *name;
	uint64_t used, capacity; /* both 0 while the table does not exist */
	uint64_t inserts;
};

struct optional_use optional_table_use(const struct dataplane *dataplane,
				       const struct hg_counters *counters,
				       enum hg_optional_table which);

/* Estimates the kernel memory of the tables that @config needs. */
uint64_t optional_tables_bytes(const struct config *config);
