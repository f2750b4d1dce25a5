// SPDX-License-Identifier: MIT
#include "dataplane/connections.h"

#include <bpf/bpf.h>

#include "base/clock.h"
#include "base/memory.h"
#include "dataplane/map.h"
#include "limit/connection_table.h"
#include "limit/seen_key.h"

static uint32_t now_s(void)
{
	return monotonic_ns() >> HG_FLOW_TIME_SHIFT;
}

struct connection_map connection_map_open(int table)
{
	const uint32_t count = map_info(table).max_entries;

	return (struct connection_map){
		.lines = map_memory(table, sizeof(struct hg_timed_set), count),
		.line_count = count,
	};
}

void connection_map_close(struct connection_map *map)
{
	map_memory_release(take_pointer(map->lines), map->line_count * sizeof(*map->lines));
}

void connection_map_add(struct connection_map *map, __u64 key, __u32 state)
{
	if (!map->lines)
		return;

	const uint32_t set_count = map->line_count / 9 * 8, index = hg_line_of(key, set_count);
	struct hg_timed_set *set = &map->lines[index];
	__u8 *tags = (__u8 *)&map->lines[set_count] + (size_t)index * HG_TIMED_WAYS;

	if (!hg_connection_lasts(hg_timed_get(set, key), now_s()))
		map->added +=
			hg_connection_put(set, tags, hg_connection_entry(key, state, now_s()));
}

void connections_convert_v2(int table, int old_table, const struct hg_seed *seed)
{
	struct connection_map map = connection_map_open(table);
	uint32_t count = map_info(old_table).max_entries, position;
	CLEANUP(free) uint64_t *keys = xcalloc(count, sizeof(*keys));
	/* This was 0 for an open TCP connection. */
	CLEANUP(free) uint32_t *until_s = xcalloc(count, sizeof(*until_s));

	/* The call ends with ENOENT once it has read everything. */
	bpf_map_lookup_batch(old_table, NULL, &position, keys, until_s, &count, NULL);
	for (uint32_t i = 0; i < count; i++)
		if (!until_s[i] || until_s[i] >= now_s())
			connection_map_add(&map, keys[i],
					   until_s[i] ? HG_FLOW_LINGERING : HG_FLOW_OPEN);
	connection_map_close(&map);
}

void notes_convert_v2(int table, int old_table, const struct hg_seed *seed)
{
	uint32_t count = HG_NOTES, position;
	CLEANUP(free) uint32_t *indexes = xcalloc(count, sizeof(*indexes));
	uint64_t *notes = map_memory(table, sizeof(*notes), HG_NOTE_WORDS);

	if (!notes)
		return;
	bpf_map_lookup_batch(old_table, NULL, &position, indexes, notes, &count, NULL);
	for (uint32_t i = 0; i < count; i++)
		((uint8_t *)&notes[HG_NOTES])[i] = hg_note_tag(notes[i]);
	map_memory_release(notes, HG_NOTE_WORDS * sizeof(*notes));
}

void returning_convert_v1(int table, int old_table, const struct hg_seed *seed)
{
	struct connection_map map = connection_map_open(table);
	uint32_t count = map_info(old_table).max_entries, position;
	CLEANUP(free) union hg_address *sources = xcalloc(count, sizeof(*sources));
	CLEANUP(free) uint64_t *connected_ns = xcalloc(count, sizeof(*connected_ns));

	bpf_map_lookup_batch(old_table, NULL, &position, sources, connected_ns, &count, NULL);
	for (uint32_t i = 0; map.lines && i < count; i++) {
		const uint64_t digest = hg_returning_digest(seed, &sources[i]);

		if (connected_ns[i] + HG_RETURNING_NS > monotonic_ns())
			hg_timed_put(&map.lines[hg_line_of(digest, map.line_count)],
				     hg_returning_entry(digest, connected_ns[i]));
	}
	connection_map_close(&map);
}
