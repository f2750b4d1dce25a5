// SPDX-License-Identifier: MIT
#include "dataplane/maps/inspect.h"

#include <bpf/bpf.h>
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "limit/seen_key.h"

static union hg_address wire_address(const struct prefix *address)
{
	union hg_address wire = { 0 };

	prefix_to_bytes(address, &wire);
	return wire;
}

uint32_t inspect_class(const struct ruleset *ruleset, enum hg_prefix_table which,
		       const struct prefix *address)
{
	const struct hg_prefix_root *root = &ruleset->tables[which].roots[address->family];
	union hg_address wire = wire_address(address);
	struct hg_prefix_walk walk;
	struct hg_prefix_line line;
	uint32_t words[4];

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = be32toh(wire.words[i]);
	hg_prefix_start(&walk, root, words);
	while (root->any && !bpf_map_lookup_elem(ruleset->maps[which], &walk.line, &line))
		if (hg_prefix_step(&walk, &line))
			return walk.class_id;
	return 0;
}

uint32_t inspect_translated_class(const struct ruleset *ruleset, const struct prefix *source)
{
	struct prefix client;

	if (!nat64_clients(address_kind_of(&ruleset->config->nat64, source), source, &client))
		return 0;
	return inspect_class(ruleset, HG_TABLE_SOURCES, &client);
}

struct prefix inspect_source(const struct dataplane *dataplane, const struct hg_rule *rule,
			     const struct prefix *address)
{
	return prefix_shorten(address,
			      rule->per.lengths[address_kind_of(dataplane->nat64, address)]);
}

/* One table of bans or trust, with room for the value that a lookup points to. */
struct ban_trust_reader {
	int fd;
	struct hg_ban_trust_entry entry;
};

static void *read_ban_trust(void *table, const void *key)
{
	struct ban_trust_reader *reader = table;

	return bpf_map_lookup_elem(reader->fd, key, &reader->entry) ? NULL : &reader->entry;
}

enum hg_cover inspect_trust(const struct dataplane *dataplane, const struct prefix *address)
{
	struct ban_trust_reader hash = { .fd = dataplane->ban_trust_tables[HG_TRUSTED] };
	struct ban_trust_reader trie = { .fd = dataplane->maps[MAP_TRUSTED_TRIE] };
	union hg_address wire = wire_address(address);
	struct hg_ban_trust_key key = hg_hashed_ban_trust_key(address->family, &wire);
	__u64 now_ns = monotonic_ns();

	if (read_ban_trust(&hash, &key) && hash.entry.expires_ns > now_ns)
		return HG_COVER_WHOLE;
	return hg_cover_in_trie(read_ban_trust, &trie, address->family, &wire, &now_ns, false);
}

static union hg_address bucket_source(const struct dataplane *dataplane, const struct hg_rule *rule,
				      const struct flow *flow)
{
	const union hg_address wire = wire_address(&flow->address);
	const struct hg_headers headers = { .destination = wire_address(&flow->destination),
					    .port = flow->port,
					    .source_port = flow->source_port,
					    .family = flow->address.family };
	union hg_address source =
		hg_bucket_source(rule, address_kind_of(dataplane->nat64, &flow->address), &wire);

	if (rule->flags & HG_RULE_JOINED)
		source.halves[1] ^= hg_joined_fields(rule, &headers);
	return source;
}

static struct hg_source_key key_of(const struct dataplane *dataplane, const struct hg_rule *rule,
				   const struct hg_tier *tier, const struct flow *flow)
{
	const union hg_address source = bucket_source(dataplane, rule, flow);

	return hg_source_key(tier, hg_bucket_family(rule, flow->address.family), &source);
}

struct hg_quota_key inspect_quota_key(const struct dataplane *dataplane, const struct hg_rule *rule,
				      const struct hg_tier *tier, const struct flow *flow)
{
	return (struct hg_quota_key){
		.bucket_id = tier->bucket_id,
		.rule_id = rule->id,
		.family = hg_bucket_family(rule, flow->address.family),
		.source = bucket_source(dataplane, rule, flow),
	};
}

static uint64_t hash_of(const struct dataplane *dataplane, const struct hg_source_key *key)
{
	union hg_address source;

	memcpy(&source, key->bucket.source, sizeof(source));
	return hg_source_hash(&dataplane->globals->seed, key->bucket.bucket_id, key->family,
			      &source);
}

/* Unlike the program's own lookup, the system call does not mark an LRU entry as used. */
static bool find_bucket(const struct dataplane *dataplane, const struct hg_source_key *key,
			struct hg_bucket *out)
{
	int table = dataplane->maps[key->family == HG_IPV4 ? MAP_BUCKETS4 : MAP_BUCKETS6];

	return !bpf_map_lookup_elem(table, &key->bucket, out);
}

struct cached_way {
	uint64_t state; /* decoded */
	uint32_t priority;
};

static bool find_way(const struct dataplane *dataplane, const struct hg_source_key *key,
		     struct cached_way *out)
{
	int cache = dataplane->maps[MAP_CACHE];
	struct hg_cache_set set = { 0 };
	uint64_t hash = hash_of(dataplane, key);
	uint32_t index = hg_cache_index(hash, map_info(cache).max_entries);

	bpf_map_lookup_elem(cache, &index, &set);
	for (size_t way = 0; way < HG_CACHE_WAYS; way++) {
		if (set.tags[way] == hg_cache_tag(hash)) {
			*out = (struct cached_way){ set.states[way] ^ hash, set.priorities[way] };
			return true;
		}
	}
	return false;
}

uint64_t inspect_debt(const struct dataplane *dataplane, const struct hg_rule *rule,
		      const struct hg_tier *tier, const struct flow *flow)
{
	struct hg_source_key key = key_of(dataplane, rule, tier, flow);
	struct hg_bucket bucket;
	struct cached_way way;

	if (find_bucket(dataplane, &key, &bucket)) {
		uint64_t now_ns = monotonic_ns();

		return hg_bucket_debt(rule->tiers, tier, bucket.tat, bucket.charged_ns, now_ns,
				      hg_virtual_time(tier, now_ns));
	}
	if (!find_way(dataplane, &key, &way) ||
	    hg_has_wrapped(way.priority, monotonic_ns(), tier->wrap_ns))
		return 0;
	return hg_cache_debt(rule->tiers, tier, way.state, true,
			     hg_virtual_time(tier, monotonic_ns()));
}

bool inspect_was_refused(const struct dataplane *dataplane, const struct hg_rule *rule,
			 const struct hg_tier *tier, const struct flow *flow, uint64_t since_ns)
{
	struct hg_source_key key = key_of(dataplane, rule, tier, flow);
	uint64_t hash = hash_of(dataplane, &key);

	for (size_t cpu = 0; cpu < dataplane->cpu_count; cpu++) {
		const struct hg_drop_cache_entry *cached =
			&dataplane->drop_caches[cpu].entries[hg_drop_cache_index(hash)];

		/* The key's low half depends on the kernel's tick, which is unknown here. */
		if (!((cached->key ^ hash ^ tier->generation_key) >> 32) &&
		    cached->until_ns >= since_ns)
			return true;
	}
	return false;
}

struct hg_window_use inspect_window(const struct dataplane *dataplane, const struct hg_rule *rule,
				    const struct hg_tier *tier, const struct flow *flow,
				    struct hg_window *window)
{
	struct hg_source_key key = key_of(dataplane, rule, tier, flow);
	struct hg_bucket bucket;
	struct cached_way way;
	uint64_t now_ns = monotonic_ns();

	*window = hg_window_at(tier, rule->token_shift, rule->flags & HG_RULE_SLIDING_WINDOW,
			       now_ns + dataplane->globals->unix_offset_ns);
	if (find_bucket(dataplane, &key, &bucket)) {
		if (!hg_era_is_over(window, bucket.era))
			return hg_lru_window_use(window, bucket.windows[(window->number - 1) % 2],
						 bucket.windows[window->number % 2]);
	} else if (find_way(dataplane, &key, &way) &&
		   !hg_cached_window_has_wrapped(window, way.priority, now_ns)) {
		return hg_cached_window_use(window, way.state, true);
	}
	return (struct hg_window_use){ 0 };
}

size_t inspect_log(const struct dataplane *dataplane, const struct hg_rule *rule,
		   const struct hg_tier *tier, const struct flow *flow,
		   uint64_t left_ns[HG_MAX_LOG])
{
	struct hg_source_key key = key_of(dataplane, rule, tier, flow);
	struct hg_log log = { .head = HG_LOG_START };
	struct cached_way way;
	uint64_t now_ns = monotonic_ns();
	size_t count = 0;

	if (bpf_map_lookup_elem(dataplane->optional_tables[HG_OPTIONAL_LOGS], &key, &log) &&
	    find_way(dataplane, &key, &way)) {
		struct hg_log_summary summary =
			hg_log_summary_of(way.state, true, now_ns, tier->window_ns);

		for (size_t i = 0; i < summary.packets; i++)
			log.entries[i] = hg_log_entry(log.head++, summary.end_ns);
	}
	for (; count < tier->capacity >> rule->token_shift; count++) {
		uint64_t end_ns = hg_log_end_ns(&log, log.head - 1 - count);

		if (end_ns <= now_ns)
			break;
		left_ns[count] = end_ns - now_ns;
	}
	return count;
}

static double refill_ns(const struct hg_tier *tier)
{
	double slope = (double)tier->slope + ldexp((double)tier->slope_fraction, -64);

	return tier->window_ns ? (double)tier->window_ns :
				 (double)tier->capacity / ldexp(slope, HG_TAT_FLAG_BITS);
}

double inspect_longest_refill_s(const struct hg_policy *policy)
{
	double longest_ns = 0;

	for (const struct hg_rule *rule = policy->rules; rule < policy->rules + policy->rule_count;
	     rule++) {
		if (rule->flags & (HG_RULE_ALWAYS | HG_RULE_PER_ALL))
			continue;
		for (size_t i = 0; i < HG_TIERS; i++)
			if (rule->tiers[i].in_use)
				longest_ns = fmax(longest_ns, refill_ns(&rule->tiers[i]));
	}
	return longest_ns / NS_PER_S;
}

uint64_t inspect_returning_until_ns(const struct dataplane *dataplane, const struct prefix *address)
{
	union hg_address wire = wire_address(address);
	union hg_address key = hg_returning_key(address_kind_of(dataplane->nat64, address), &wire);
	const uint64_t digest = hg_returning_digest(&dataplane->globals->seed, &key);
	const uint32_t index = hg_line_of(digest, hg_returning_sets(dataplane->globals->sources));
	struct hg_timed_set set;

	if (bpf_map_lookup_elem(dataplane->optional_tables[HG_OPTIONAL_RETURNING], &index, &set))
		return 0;
	return (uint64_t)hg_timed_until_s(hg_timed_get(&set, digest)) << HG_FLOW_TIME_SHIFT;
}

/* The table holds only digests, so this tries every protocol and port. */
struct visits inspect_visits(const struct dataplane *dataplane, const struct prefix *address)
{
	const int table = dataplane->optional_tables[HG_OPTIONAL_SEEN];
	struct visits visits = { 0 };

	if (table < 0)
		return visits;

	const uint32_t sources = dataplane->globals->sources;
	const uint32_t count = hg_first_packet_lines(sources) + hg_came_back_lines(sources);
	union hg_seen_line *lines = map_memory(table, sizeof(*lines), count);
	const union hg_address wire = wire_address(address);
	const union hg_address source =
		hg_returning_key(address_kind_of(dataplane->nat64, address), &wire);
	const uint64_t now_ns = monotonic_ns();

	for (uint32_t protocol = 0; lines && protocol <= UINT8_MAX; protocol++) {
		const bool has_ports = protocol == IPPROTO_TCP || protocol == IPPROTO_UDP;

		for (uint32_t port = 0; port <= (has_ports ? UINT16_MAX : 0); port++) {
			const uint64_t key =
				hg_visit_key(&dataplane->globals->seed, &source, protocol, port);
			const uint64_t entry = hg_timed_get(
				&lines[hg_came_back_line_of(key, sources)].came_back, key);
			const uint64_t until_ns = (uint64_t)hg_timed_until_s(entry)
						  << HG_FLOW_TIME_SHIFT;

			if (until_ns > now_ns)
				*array_append(visits.items, visits.count) =
					(struct visit){ protocol, port, until_ns };
		}
	}
	map_memory_release(lines, count * sizeof(*lines));
	return visits;
}
