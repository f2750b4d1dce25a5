// SPDX-License-Identifier: MIT
#include "dataplane/publish.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/headroom.h"
#include "base/log.h"
#include "dataplane/counters.h"
#include "dataplane/optional.h"

static int upload_table(struct prefix_table *table, int *fd, struct error *err)
{
	size_t size = table->line_count * sizeof(*table->lines);
	void *memory = MAP_FAILED;

	/* The kernel charges a map's memory to the cgroup of the process that creates it. */
	if (headroom_check(size, err))
		return -ENOMEM;
	*fd = map_create_prefix_lines(table->line_count);
	if (*fd >= 0)
		memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
	if (memory == MAP_FAILED)
		return fail(err, errno, "the kernel has no room for %s of address lists: %m",
			    text_bytes(size).s);
	memcpy(memory, table->lines, size);
	munmap(memory, size);
	free(take_pointer(table->lines));
	return 0;
}

static int share_table(struct ruleset *ruleset, const struct ruleset *previous, size_t which,
		       struct error *err)
{
	const struct prefix_table *from = &previous->tables[which];
	struct prefix_table *table = &ruleset->tables[which];
	size_t label_count = from->class_count * from->layer_count;

	*table = *from;
	table->labels = memcpy(xcalloc(label_count, 1), from->labels, label_count);
	ruleset->maps[which] = fcntl(previous->maps[which], F_DUPFD_CLOEXEC, 0);
	return ruleset->maps[which] < 0 ? fail(err, errno, "cannot keep the address lists: %m") : 0;
}

static int build_table(struct ruleset *ruleset, const struct ruleset *previous, size_t which,
		       struct error *err)
{
	struct prefix_table *table = &ruleset->tables[which];

	if (previous && previous->maps[which] >= 0 &&
	    compile_table_is_shared(ruleset->config, previous->config, which))
		return share_table(ruleset, previous, which, err);

	int rc = compile_table(ruleset->config, which, table, err);

	return rc || !table->line_count ? rc : upload_table(table, &ruleset->maps[which], err);
}

int ruleset_build(struct config *config, const struct ruleset *previous, struct ruleset **out,
		  struct error *err)
{
	CLEANUP(ruleset_free) struct ruleset *ruleset = xcalloc(1, sizeof(*ruleset));
	int rc = 0;

	ruleset->config = config;
	if (config->fleet)
		ruleset->digest = config_rules_digest(config);
	memset(ruleset->maps, -1, sizeof(ruleset->maps));
	for (size_t which = 0; !rc && which < HG_PREFIX_TABLES; which++)
		rc = build_table(ruleset, previous, which, err);
	if (!rc)
		*out = take_pointer(ruleset);
	return rc;
}

void ruleset_free(struct ruleset *ruleset)
{
	if (!ruleset)
		return;
	for (size_t which = 0; which < HG_PREFIX_TABLES; which++) {
		prefix_table_release(&ruleset->tables[which]);
		cleanup_close(&ruleset->maps[which]);
	}
	config_free(ruleset->config);
	free(ruleset);
}

/* Each write to a map of maps waits for an RCU grace period, so unchanged slots are skipped. */
static int install_tables(const struct dataplane *dataplane, const struct ruleset *ruleset,
			  uint32_t policy)
{
	int outer = dataplane->maps[MAP_PREFIX_TABLES];

	for (uint32_t which = 0; which < HG_PREFIX_TABLES; which++) {
		uint32_t slot = policy * HG_PREFIX_TABLES + which, held_id = 0;
		int fd = ruleset->maps[which];

		bpf_map_lookup_elem(outer, &slot, &held_id);
		if (held_id == map_info(fd).id)
			continue;
		if (fd < 0 ? bpf_map_delete_elem(outer, &slot) :
			     bpf_map_update_elem(outer, &slot, &fd, BPF_ANY))
			return -errno;
	}
	return 0;
}

int publish_lists(const struct dataplane *dataplane, const struct ruleset *ruleset,
		  struct error *err)
{
	int rc = install_tables(dataplane, ruleset, !dataplane->policies->active);

	return rc ? fail(err, -rc, "cannot hand the address lists to the kernel: %s",
			 strerror(-rc)) :
		    0;
}

/*
 * Makes XDP look for automatic bans at the prefix lengths of @rule's `per`. Returns false if there
 * is no room. Packets may read @bans meanwhile, so the count is stored last.
 */
static bool add_auto_ban_size(struct hg_auto_ban_sizes *bans, const struct rule *rule)
{
	struct hg_per per = compile_per(rule);

	for (size_t i = 0; i < bans->count; i++)
		if (!memcmp(bans->sizes[i].lengths, per.lengths, sizeof(per.lengths)))
			return true;
	if (bans->count == ARRAY_SIZE(bans->sizes))
		return false;
	bans->sizes[bans->count] = per;
	__atomic_store_n(&bans->count, bans->count + 1, __ATOMIC_RELEASE);
	return true;
}

static int prepare_auto_bans(struct dataplane *dataplane, const struct config *config,
			     struct error *err)
{
	struct hg_auto_ban_sizes copy = *dataplane->auto_ban_sizes;

	for (size_t i = 0; i < config->rule_count; i++) {
		if (!config->rules[i].ban_after)
			continue;
		if (!add_auto_ban_size(&copy, &config->rules[i]))
			return fail(
				err, ENOSPC,
				"automatic bans of %zu different `per` are running; let some end first",
				ARRAY_SIZE(copy.sizes));

		int rc = dataplane_ban_trust_table(dataplane, HG_AUTO_BANNED, err);

		if (rc < 0)
			return rc;
	}
	return 0;
}

static void commit_auto_bans(struct dataplane *dataplane, const struct config *config)
{
	for (size_t i = 0; i < config->rule_count; i++)
		if (config->rules[i].ban_after && config->rules[i].ban_blocks == BLOCKS_ALL &&
		    add_auto_ban_size(dataplane->auto_ban_sizes, &config->rules[i]))
			dataplane->globals->lookups |= HG_LOOKUP_HASH(HG_AUTO_BANNED);
}

int publish_prepare(struct dataplane *dataplane, const struct ruleset *ruleset, struct error *err)
{
	const struct config *config = ruleset->config;
	uint32_t idle = !dataplane->policies->active;
	int rc = publish_lists(dataplane, ruleset, err);

	rc = rc ?: prepare_auto_bans(dataplane, config, err);
	rc = rc ?: optional_tables_prepare(dataplane, config, err);
	if (rc)
		return rc;
	compile_matches(config, ruleset->tables, &dataplane->policies->slots[idle]);
	compile_presence(config, &dataplane->presence[HG_PRESENCE_OF_LISTS + idle]);
	return 0;
}

void publish_discard(struct dataplane *dataplane)
{
	struct ruleset empty = { 0 };

	memset(empty.maps, -1, sizeof(empty.maps));
	install_tables(dataplane, &empty, !dataplane->policies->active);
	optional_tables_discard(dataplane);
}

uint64_t publish_commit(struct dataplane *dataplane, const struct ruleset *ruleset, bool observe)
{
	struct hg_policies *policies = dataplane->policies;
	uint32_t old = policies->active;

	*dataplane->nat64 = ruleset->config->nat64;
	commit_auto_bans(dataplane, ruleset->config);
	optional_tables_commit(dataplane);

	/*
	 * Virtual time changes its rate at now_ns, so the switch must follow as soon as possible.
	 */
	struct succession succession = {
		.previous = &policies->slots[old],
		.now_ns = dataplane->pin_dir ? monotonic_ns() : dataplane->replay->now_ns,
		.observe = observe || ruleset->config->observe,
		.deadlines = ruleset->deadlines,
		.online_cpus = dataplane_online_cpus(dataplane),
	};
	uint64_t emptied = compile_rules(ruleset->config, &ruleset->tables[HG_TABLE_SOURCES],
					 &succession, &policies->slots[!old]);

	__atomic_store_n(&policies->active, !old, __ATOMIC_RELEASE);
	if (dataplane->pinned || dataplane->adopted[MAP_POLICIES]) {
		dataplane_wait_for_packets(dataplane);
		counters_retire(dataplane);
		optional_tables_trim(dataplane, ruleset->config);
	}
	for (size_t i = 0; i < ruleset->config->rule_count; i++)
		if (emptied >> i & 1)
			log_warning(
				"rule %s counts some or all sources differently now, so their buckets were emptied",
				ruleset->config->rules[i].name);
	return emptied;
}
