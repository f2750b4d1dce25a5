// SPDX-License-Identifier: MIT
#include "dataplane/dataplane.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "dataplane/layout_v1.h"
#include "dataplane/pins.h"

static const char *const ban_trust_table_names[HG_BAN_TRUST_TABLES] = {
	[HG_BANNED] = "banned",
	[HG_TRUSTED] = "trusted",
	[HG_AUTO_BANNED] = "auto_banned",
};

struct dataplane *dataplane_new(const char *pin_dir)
{
	struct dataplane *dataplane = xcalloc(1, sizeof(*dataplane));

	dataplane->pin_dir = pin_dir;
	dataplane->cpu_count = libbpf_num_possible_cpus();
	memset(dataplane->programs, -1, sizeof(dataplane->programs));
	memset(dataplane->maps, -1, sizeof(dataplane->maps));
	memset(dataplane->ban_trust_tables, -1, sizeof(dataplane->ban_trust_tables));
	memset(dataplane->optional_tables, -1, sizeof(dataplane->optional_tables));
	memset(dataplane->next_optional_tables, -1, sizeof(dataplane->next_optional_tables));
	dataplane->identity = -1;
	return dataplane;
}

void dataplane_close(struct dataplane *dataplane)
{
	if (!dataplane)
		return;
	layout_v1_close(dataplane->v1);

	const size_t cpus = dataplane->cpu_count;

	map_memory_release(dataplane->globals, sizeof(*dataplane->globals));
	map_memory_release(dataplane->policies, sizeof(*dataplane->policies));
	map_memory_release(dataplane->counters, (cpus + 1) * sizeof(*dataplane->counters));
	map_memory_release(dataplane->replies, sizeof(*dataplane->replies));
	map_memory_release(dataplane->nat64, sizeof(*dataplane->nat64));
	map_memory_release(dataplane->auto_ban_sizes, sizeof(*dataplane->auto_ban_sizes));
	map_memory_release(dataplane->drop_caches, cpus * sizeof(*dataplane->drop_caches));
	map_memory_release(dataplane->presence, HG_PRESENCE_SLOTS * sizeof(*dataplane->presence));
	map_memory_release(dataplane->replay, sizeof(*dataplane->replay));
	for (size_t i = 0; i < PROGRAM_COUNT; i++)
		cleanup_close(&dataplane->programs[i]);
	for (size_t i = 0; i < MAP_COUNT; i++)
		cleanup_close(&dataplane->maps[i]);
	for (size_t i = 0; i < HG_BAN_TRUST_TABLES; i++)
		cleanup_close(&dataplane->ban_trust_tables[i]);
	for (size_t i = 0; i < HG_OPTIONAL_TABLES; i++) {
		cleanup_close(&dataplane->optional_tables[i]);
		cleanup_close(&dataplane->next_optional_tables[i]);
	}
	cleanup_close(&dataplane->identity);
	free(dataplane);
}

int dataplane_map_memory(struct dataplane *dataplane, struct error *err)
{
	const int *maps = dataplane->maps;

	dataplane->replies = map_memory(maps[MAP_REPLIES], sizeof(struct hg_replies), 1);
	dataplane->globals = map_memory(maps[MAP_GLOBALS], sizeof(struct hg_globals), 1);
	if (dataplane->globals)
		dataplane->policies = map_memory(maps[MAP_POLICIES], sizeof(struct hg_policies), 1);
	if (dataplane->policies)
		dataplane->counters = map_memory(maps[MAP_COUNTERS], sizeof(struct hg_counters),
						 dataplane->cpu_count + 1);
	return dataplane->counters ? 0 : fail(err, errno, "cannot map the program's memory: %m");
}

void dataplane_adopt_ban_trust_tables(struct dataplane *dataplane)
{
	for (size_t i = 0; dataplane->adopted[MAP_BAN_TRUST_TABLES] && i < HG_BAN_TRUST_TABLES; i++)
		dataplane->ban_trust_tables[i] =
			bpf_obj_get(pin_of_map(dataplane->pin_dir, ban_trust_table_names[i]).s);
}

static int install_ban_trust_table(const struct dataplane *dataplane, uint32_t slot, int fd,
				   bool pin, struct error *err)
{
	int outer = dataplane->maps[MAP_BAN_TRUST_TABLES];
	uint32_t held_id = 0;

	bpf_map_lookup_elem(outer, &slot, &held_id);
	if (held_id != map_info(fd).id && bpf_map_update_elem(outer, &slot, &fd, BPF_ANY))
		return fail(err, errno, "cannot install the table of %s sources: %m",
			    ban_trust_table_names[slot]);
	return pin ? pin_replace(fd, pin_of_map(dataplane->pin_dir, ban_trust_table_names[slot]).s,
				 err) :
		     0;
}

int dataplane_pin_ban_trust_tables(const struct dataplane *dataplane, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < HG_BAN_TRUST_TABLES; i++)
		if (dataplane->ban_trust_tables[i] >= 0)
			rc = install_ban_trust_table(dataplane, i, dataplane->ban_trust_tables[i],
						     true, err);
	return rc;
}

int dataplane_ban_trust_table(struct dataplane *dataplane, enum hg_ban_trust_table table,
			      struct error *err)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_NO_PREALLOC);
	const char *name = ban_trust_table_names[table];

	if (dataplane->ban_trust_tables[table] >= 0)
		return dataplane->ban_trust_tables[table];

	CLEANUP(close)
	int fd = bpf_map_create(
		BPF_MAP_TYPE_HASH, name, sizeof(struct hg_ban_trust_key),
		sizeof(struct hg_ban_trust_entry),
		table == HG_AUTO_BANNED ? HG_MAX_AUTO_BANS : HG_MAX_BAN_TRUST_ENTRIES, &options);

	if (fd < 0)
		return fail(err, errno, "cannot create the table of %s sources: %m", name);

	/* A start may still fail, so it leaves an adopted holder alone until dataplane_pin(). */
	bool deferred = dataplane->adopted[MAP_BAN_TRUST_TABLES] && !dataplane->pinned;
	int rc = deferred ? 0 :
			    install_ban_trust_table(dataplane, table, fd, dataplane->pinned, err);

	return rc ?: (dataplane->ban_trust_tables[table] = take_fd(fd));
}

/* The kernel ends a write to a map of maps only after every running program has returned. */
void dataplane_wait_for_packets(const struct dataplane *dataplane)
{
	CLEANUP(close) int fd = map_create_prefix_lines(1);
	uint32_t slot = HG_PREFIX_SLOT_BARRIER;

	if (bpf_map_update_elem(dataplane->maps[MAP_PREFIX_TABLES], &slot, &fd, BPF_ANY))
		log_warning("cannot wait for the packets in flight: %m");
}

int dataplane_replay(struct dataplane *dataplane, enum dataplane_program program, const void *frame,
		     size_t frame_size, struct error *err)
{
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame, .data_size_in = frame_size);

	if (bpf_prog_test_run_opts(dataplane->programs[program], &run))
		return fail(err, errno, "the kernel cannot run the XDP program on a frame: %m");
	return 0;
}
