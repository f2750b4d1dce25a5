/* SPDX-License-Identifier: MIT */
/*
 * Every map that user space shares with the program. include/abi has their layouts, and
 * user/dataplane/parts.c their pins. The loader sets most of the sizes that are 1 here.
 */
#pragma once

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "layout.h"
#include "lib/member.h"

/* The loader takes each whole section for the one struct. clang puts more in a plain .rodata. */
const volatile struct hg_constants constants SEC(".rodata.loader") = {};
struct hg_globals globals SEC(".data.globals") = {};
struct hg_auto_ban_sizes auto_ban_sizes SEC(".data.ban_sizes") = {};
struct hg_replies replies SEC(".data.replies") = {};
struct hg_nat64 nat64 SEC(".data.nat64") = {};
struct hg_replay replay SEC(".data.replay") = {};

/* This has .bss to itself, which keeps its megabytes out of the object file. */
struct hg_policies policies;

/* Mappable arrays start on a page, which keeps their entries on cache lines of their own. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct hg_counters);
} cpu_counters SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct hg_drop_cache);
} drop_caches SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct hg_cache_set);
} cache SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__uint(key_size, HG_BUCKET_KEY4_SIZE);
	__uint(value_size, sizeof(struct hg_bucket));
} buckets4 SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(struct hg_bucket_key));
	__uint(value_size, sizeof(struct hg_bucket));
} buckets6 SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, HG_PREFIX_SLOT_BARRIER + 1);
	__type(key, __u32);
	__array(
		values, struct {
			__uint(type, BPF_MAP_TYPE_ARRAY);
			__uint(map_flags, BPF_F_MMAPABLE | BPF_F_INNER_MAP);
			__uint(max_entries, 1);
			__uint(key_size, sizeof(__u32));
			__uint(value_size, sizeof(struct hg_prefix_line));
		});
} prefix_tables SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, HG_BAN_TRUST_TABLES);
	__type(key, __u32);
	__array(
		values, struct {
			__uint(type, BPF_MAP_TYPE_HASH);
			__uint(map_flags, BPF_F_NO_PREALLOC);
			__uint(max_entries, 1);
			__uint(key_size, sizeof(struct hg_ban_trust_key));
			__uint(value_size, sizeof(struct hg_ban_trust_entry));
		});
} ban_trust_tables SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, HG_PRESENCE_SLOTS);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct hg_presence_filter));
} presence SEC(".maps");

/* Such a map holds its one table only while a rule needs it. */
#define OPTIONAL_TABLE(map_type, flags, entries, key_type, value_type)  \
	struct {                                                        \
		__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);               \
		__uint(max_entries, 1);                                 \
		__type(key, __u32);                                     \
		__array(                                                \
			values, struct {                                \
				__uint(type, map_type);                 \
				__uint(map_flags, flags);               \
				__uint(max_entries, entries);           \
				__uint(key_size, sizeof(key_type));     \
				__uint(value_size, sizeof(value_type)); \
			});                                             \
	}

#define OPTIONAL_LRU(key_type, value_type) \
	OPTIONAL_TABLE(BPF_MAP_TYPE_LRU_HASH, 0, 1, key_type, value_type)

/* The loader sets the size. The kernel inlines a lookup only in a table whose size is fixed. */
#define OPTIONAL_LINES(line_type) \
	OPTIONAL_TABLE(BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, 1, __u32, line_type)

OPTIONAL_LRU(struct hg_source_key, struct hg_log) log_table SEC(".maps");
OPTIONAL_LINES(struct hg_timed_set) returning_table SEC(".maps");
OPTIONAL_LINES(struct hg_timed_set) connection_table SEC(".maps");
OPTIONAL_LRU(struct hg_source_key, struct hg_offence) offence_table SEC(".maps");
OPTIONAL_TABLE(BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, HG_NOTE_WORDS, __u32, __u64)
note_table SEC(".maps");
OPTIONAL_LINES(union hg_seen_line) seen_table SEC(".maps");
OPTIONAL_TABLE(BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, 1, __u32, struct hg_protect)
protect_table SEC(".maps");

/* A hash table finds only the same prefix, and a trie any that holds an address. */
#define PREFIX_MAP(map_type, entries, value_type)                  \
	struct {                                                   \
		__uint(type, map_type);                            \
		__uint(map_flags, BPF_F_NO_PREALLOC);              \
		__uint(max_entries, entries);                      \
		__uint(key_size, sizeof(struct hg_ban_trust_key)); \
		__uint(value_size, sizeof(value_type));            \
	}

PREFIX_MAP(BPF_MAP_TYPE_LPM_TRIE, HG_MAX_OWN_PREFIXES, __u8) own_prefixes SEC(".maps");
PREFIX_MAP(BPF_MAP_TYPE_HASH, HG_MAX_GUARDED_PREFIXES, __u8) guarded_prefixes SEC(".maps");
PREFIX_MAP(BPF_MAP_TYPE_LPM_TRIE, HG_MAX_BAN_TRUST_PREFIXES, struct hg_ban_trust_entry)
banned_trie SEC(".maps"), trusted_trie SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, HG_SAMPLE_RING_BYTES);
} samples SEC(".maps");

/* `redirect`'s interfaces, by hg_target_slot(). The kernel removes one that is deleted. */
struct {
	__uint(type, IS_MEMBER ? BPF_MAP_TYPE_HASH : BPF_MAP_TYPE_DEVMAP);
	__uint(max_entries, HG_TARGET_SLOTS);
	__type(key, __u32);
	__type(value, __u32);
} targets SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, HG_MAX_ROUTES);
	__uint(key_size, sizeof(struct hg_route_key));
	__uint(value_size, sizeof(struct hg_route));
} routes SEC(".maps");

/* An LRU could lose an entry while its SYN is on the way, so the daemon clears this one out. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, HG_MAX_RESPOND_ENTRIES);
	__type(key, struct hg_client);
	__type(value, struct hg_respond_entry);
} respond_entries SEC(".maps");

/* The responder's sockets, by family. The kernel removes them when the daemon dies. */
struct {
	__uint(type, BPF_MAP_TYPE_SOCKMAP);
	__uint(max_entries, HG_FAMILIES);
	__type(key, __u32);
	__type(value, __u64);
} listeners SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, HG_MAX_INGRESS_DEVICES);
	__type(key, __u32);
	__type(value, struct hg_ingress);
} ingress SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, HG_MAX_OWN_MACS);
	__type(key, struct hg_own_mac);
	__type(value, __u8);
} own_macs SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, HG_MAX_INTERFACES);
	__type(key, __u32);
	__type(value, struct hg_ingress_counts);
} ingress_counts SEC(".maps");

/* Without a `fleet` section, the loader leaves the next five maps at their least size. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(struct hg_quota_key));
	__uint(value_size, sizeof(struct hg_quota_entry));
} quotas SEC(".maps");

/* The first-seen filter: limit/first_seen.h. Its size must be even. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} first_seen SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} new_sources SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, HG_QUOTA_OP_BATCH);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct hg_quota_op));
} quota_ops SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, HG_MAX_PEERS);
	__uint(key_size, sizeof(struct hg_peer));
	__uint(value_size, sizeof(__u8));
} peers SEC(".maps");

/* Returns the table in @holder, or NULL while no rule needs it. */
HG_INLINE void *table_in(void *holder)
{
	return bpf_map_lookup_elem(holder, &(__u32){ 0 });
}

/* XDP does not nest on a CPU, so its counters need no atomics. */
HG_INLINE struct hg_counters *this_counters(void)
{
	__u32 cpu = bpf_get_smp_processor_id();

	return bpf_map_lookup_elem(&cpu_counters, &cpu);
}
