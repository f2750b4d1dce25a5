// SPDX-License-Identifier: MIT
#include "dataplane/layout_v1.h"

#include <bpf/bpf.h>
#include <string.h>

#include "base/memory.h"
#include "dataplane/map.h"
#include "dataplane/pins.h"

/* These definitions are frozen. They use plain numbers, so that no change in abi/ can move them. */
#define V1_VERDICTS 5
#define V1_REASONS 10
#define V1_ACTION_RESULTS 6
#define V1_RULE_IDS 128
#define V1_OPTIONAL_TABLES 2

struct v1_count {
	__u64 packets, bytes;
};

struct v1_policy {
	__u64 need_port, need_source_port, need_length, need_tcp_flags, need_source,
		need_destination;
	__u64 need_more;
	__u32 rule_count, next_bucket_id;
	__u8 observe, has_lists, list_reasons[4], notes_returning, unused;
	__u64 by_traits[8];
	__u8 roots[48];
	__u64 by_protocol[2][256], by_tcp_flags[256];
	__u8 rules[64][4352] __attribute__((aligned(64)));
	__u64 by_port[65536], by_source_port[65536], by_length[65536];
	__u64 by_destination_class[4096];
	struct {
		__u64 rules;
		__u8 tiers[64];
	} source_classes[4096];
};

struct v1_shared {
	__u32 active, lookups;
	__u64 paused_until_ns;
	__u64 seed[4];
	__u64 sampling[2];
	__u64 unix_offset_ns;
	__u8 fleet[64] __attribute__((aligned(64)));
	__u64 essential_budgets[8];
	__u64 replay[3];
	__u8 auto_ban_sizes[3592];
	__u8 target_takes_buffers[128];
	__u8 reply_budgets[2][32832] __attribute__((aligned(64)));
	struct v1_count retired[V1_VERDICTS];
	__u8 interfaces[64][20];
	__u32 interface_count;
	__u32 sources;
	__u64 earlier_inserts[V1_OPTIONAL_TABLES];
	__u32 optional_capacities[V1_OPTIONAL_TABLES];
	struct v1_policy policies[2];
};

struct v1_rule_counters {
	__u64 admitted, limited, spared, bans;
	struct v1_count decided[V1_VERDICTS];
};

struct v1_cpu {
	__u8 drop_cache[24576];
	struct v1_count reasons[V1_REASONS][V1_VERDICTS];
	__u64 promotions[2], insert_failures[2];
	__u64 optional_inserts[V1_OPTIONAL_TABLES];
	__u64 cache_evictions, auto_bans, auto_ban_failures, untracked_packets;
	__u64 actions[V1_VERDICTS][V1_ACTION_RESULTS];
	struct v1_rule_counters rules[V1_RULE_IDS];
	__u8 scratch[1288];
} __attribute__((aligned(64)));

_Static_assert(sizeof(struct v1_shared) == 4441920 && sizeof(struct v1_cpu) == 41344,
	       "as released");

/* The rest of this file copies these parts' structs as bytes. A new version must convert them. */
_Static_assert(HG_GLOBALS_VERSION == 2 && HG_POLICIES_VERSION == 2 && HG_BAN_TRUST_VERSION == 1,
	       "the conversion from 0.1.0 is up to date");

#define COPY(to, from)                                                         \
	do {                                                                   \
		_Static_assert(sizeof(to) == sizeof(from), "the same layout"); \
		memcpy(&(to), &(from), sizeof(to));                            \
	} while (0)

struct layout_v1 {
	struct v1_shared *shared;
	struct v1_cpu *cpus;
	unsigned int cpu_count;
	uint64_t copied_pause_ns;
};

DEFINE_CLEANUP(struct layout_v1 *, layout_v1_close)

static void *map_pin(const char *pin_dir, const char *name, size_t value_size, size_t count)
{
	CLEANUP(close) int fd = bpf_obj_get(pin_of_version(pin_dir, 1, name).s);

	return map_memory(fd, value_size, count);
}

struct layout_v1 *layout_v1_open(const char *pin_dir, unsigned int cpu_count)
{
	if (!access(pin_of_part(pin_dir, MAP_GLOBALS).s, F_OK))
		return NULL;

	CLEANUP(layout_v1_close) struct layout_v1 *v1 = xcalloc(1, sizeof(*v1));

	v1->cpu_count = cpu_count;
	v1->shared = map_pin(pin_dir, "shared", sizeof(*v1->shared), 1);
	v1->cpus = map_pin(pin_dir, "cpus", sizeof(*v1->cpus), cpu_count);
	return v1->shared && v1->cpus ? take_pointer(v1) : NULL;
}

void layout_v1_close(struct layout_v1 *v1)
{
	if (!v1)
		return;
	map_memory_release(v1->shared, sizeof(*v1->shared));
	map_memory_release(v1->cpus, v1->cpu_count * sizeof(*v1->cpus));
	free(v1);
}

void layout_v1_copy_globals(struct layout_v1 *v1, struct hg_globals *out)
{
	const struct v1_shared *old = v1->shared;

	v1->copied_pause_ns = __atomic_load_n(&old->paused_until_ns, __ATOMIC_RELAXED);
	out->paused_until_ns = v1->copied_pause_ns;
	out->sources = old->sources;
	out->lookups = old->lookups;
	out->unix_offset_ns = old->unix_offset_ns;
	out->interface_count = old->interface_count;
	COPY(out->seed, old->seed);
	COPY(out->fleet, old->fleet);
	COPY(out->interfaces, old->interfaces);
	for (size_t i = 0; i < V1_OPTIONAL_TABLES; i++)
		out->optional_capacities[i] = old->optional_capacities[i];
}

/* All that 0.1.0 lacked stays zero, which leaves it unused. */
static void copy_policy(const struct v1_policy *old, struct hg_policy *out)
{
	struct hg_matcher *matcher = &out->matchers[HG_MUST_FIT];

	out->rule_count = old->rule_count;
	out->next_bucket_id = old->next_bucket_id;
	out->observe = old->observe;
	out->has_lists = old->has_lists;
	out->notes = old->notes_returning ? HG_NOTES_RETURNING : 0;
	COPY(out->list_reasons, old->list_reasons);
	COPY(out->roots, old->roots);
	COPY(out->rules, old->rules);
	matcher->need.port = old->need_port;
	matcher->need.source_port = old->need_source_port;
	matcher->need.length = old->need_length;
	matcher->need.tcp_flags = old->need_tcp_flags;
	matcher->need.source = old->need_source;
	matcher->need.destination = old->need_destination;
	matcher->need.more = old->need_more;
	COPY(matcher->by_traits, old->by_traits);
	COPY(matcher->by_protocol, old->by_protocol);
	COPY(matcher->by_tcp_flags, old->by_tcp_flags);
	COPY(matcher->by_port, old->by_port);
	COPY(matcher->by_source_port, old->by_source_port);
	COPY(matcher->by_length, old->by_length);
	COPY(matcher->by_destination_class, old->by_destination_class);
	for (size_t id = 0; id < ARRAY_SIZE(old->source_classes); id++) {
		matcher->by_source_class[id] = old->source_classes[id].rules;
		COPY(out->tiers_by_source_class[id], old->source_classes[id].tiers);
	}
}

void layout_v1_copy_policies(const struct layout_v1 *v1, struct hg_policies *out)
{
	out->active = v1->shared->active;
	COPY(out->target_takes_buffers, v1->shared->target_takes_buffers);
	for (size_t i = 0; i < ARRAY_SIZE(out->slots); i++)
		copy_policy(&v1->shared->policies[i], &out->slots[i]);
}

void layout_v1_copy_auto_ban_sizes(const struct layout_v1 *v1, struct hg_auto_ban_sizes *out)
{
	COPY(*out, v1->shared->auto_ban_sizes);
}

static void add_by_verdict(struct hg_count *sums, const struct v1_count counts[V1_VERDICTS])
{
	for (size_t verdict = 0; verdict < V1_VERDICTS; verdict++) {
		sums[verdict].packets += counts[verdict].packets;
		sums[verdict].bytes += counts[verdict].bytes;
	}
}

static void add_rule(struct hg_rule_counters *sum, const struct v1_rule_counters *rule)
{
	sum->admitted += rule->admitted;
	sum->limited += rule->limited;
	sum->spared += rule->spared;
	sum->bans += rule->bans;
	add_by_verdict(sum->decided, rule->decided);
}

static void add_tables(struct hg_table_counters *sum, const struct v1_cpu *cpu)
{
	for (size_t family = 0; family < ARRAY_SIZE(cpu->promotions); family++) {
		sum->promotions[family] += cpu->promotions[family];
		sum->insert_failures[family] += cpu->insert_failures[family];
	}
	for (size_t i = 0; i < V1_OPTIONAL_TABLES; i++)
		sum->optional_inserts[i] += cpu->optional_inserts[i];
	sum->cache_evictions += cpu->cache_evictions;
	sum->auto_bans += cpu->auto_bans;
	sum->auto_ban_failures += cpu->auto_ban_failures;
	sum->untracked_packets += cpu->untracked_packets;
}

void layout_v1_copy_counters(const struct layout_v1 *v1, struct hg_counters *out)
{
	*out = (struct hg_counters){ 0 };
	for (const struct v1_cpu *cpu = v1->cpus; cpu < v1->cpus + v1->cpu_count; cpu++) {
		for (size_t reason = 0; reason < V1_REASONS; reason++)
			add_by_verdict(out->reasons[reason], cpu->reasons[reason]);
		for (size_t id = 0; id < V1_RULE_IDS; id++)
			add_rule(&out->rules[id], &cpu->rules[id]);
		for (size_t verdict = 0; verdict < V1_VERDICTS; verdict++)
			for (size_t result = 0; result < V1_ACTION_RESULTS; result++)
				out->actions[verdict][result] += cpu->actions[verdict][result];
		add_tables(&out->tables, cpu);
	}
	add_by_verdict(out->retired, v1->shared->retired);

	/* When `sources` changed, 0.1.0 zeroed the count of inserts but not of the earlier ones. */
	for (size_t i = 0; i < V1_OPTIONAL_TABLES; i++)
		if (v1->shared->earlier_inserts[i] <= out->tables.optional_inserts[i])
			out->earlier_inserts[i] = v1->shared->earlier_inserts[i];
}

void layout_v1_sync_pause(struct layout_v1 *v1, struct hg_globals *copy)
{
	uint64_t old_ns = __atomic_load_n(&v1->shared->paused_until_ns, __ATOMIC_RELAXED);

	if (old_ns != v1->copied_pause_ns)
		__atomic_store_n(&copy->paused_until_ns, old_ns, __ATOMIC_RELAXED);
}
