/* SPDX-License-Identifier: MIT */
/* Writes to the table of connections, which the BPF programs otherwise keep by themselves. */
#pragma once

#include "abi/sources/timed_set.h"
#include "limit/flow_key.h"

/* A handle that stays valid on another thread, whatever becomes of the rules. */
struct connection_map {
	struct hg_timed_set *sets; /* or NULL */
	__u32 set_count;
	__u64 added;
};

struct connection_map connection_map_open(int table);
void connection_map_close(struct connection_map *map);

/* Adds the flow of @key in an enum hg_flow_state, unless the table knows it. */
void connection_map_add(struct connection_map *map, __u64 key, __u32 state);

/* Adds the connections of 0.2.0's table, which was an LRU map with the same keys. */
void connection_map_add_v2(struct connection_map *map, int old_table);

/* Takes the table of returning sources, and adds those of the LRU map that 0.1.0 and 0.2.0 had. */
void connection_map_add_returning_v1(struct connection_map *map, const struct hg_seed *seed,
				     int old_table);
