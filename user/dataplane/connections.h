/* SPDX-License-Identifier: MIT */
/* Writes to the table of connections, which the BPF programs otherwise keep by themselves. */
#pragma once

#include "abi/sources/timed_set.h"
#include "limit/flow_key.h"

/* A handle that stays valid on another thread, whatever becomes of the rules. */
struct connection_map {
	struct hg_timed_set *lines; /* or NULL */
	__u32 line_count;
	__u64 added;
};

struct connection_map connection_map_open(int table);
void connection_map_close(struct connection_map *map);

/* Adds the flow of @key in an enum hg_flow_state, unless the table knows it. */
void connection_map_add(struct connection_map *map, __u64 key, __u32 state);

/* Each of these fills a new @table from the one that a release has left. */

/* 0.2.0 had an LRU map with the same keys. */
void connections_convert_v2(int table, int old_table, const struct hg_seed *seed);

/* 0.2.0 had no tags. */
void notes_convert_v2(int table, int old_table, const struct hg_seed *seed);

/* 0.1.0 and 0.2.0 had an LRU map of addresses. */
void returning_convert_v1(int table, int old_table, const struct hg_seed *seed);
