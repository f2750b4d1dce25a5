// SPDX-License-Identifier: MIT
/* Loads the program over what an earlier run has pinned, and pins it. pins.h lists the steps. */
#include "dataplane/dataplane.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#include "base/log.h"
#include "dataplane/compile/compile.h"
#include "dataplane/identity.h"
#include "dataplane/layout_v1.h"
#include "dataplane/object.h"
#include "dataplane/optional.h"
#include "dataplane/pins.h"

static const char *const program_names[PROGRAM_COUNT] = {
	[PROGRAM_XDP] = "headgate",
	[PROGRAM_SK_LOOKUP] = "headgate_lookup",
	[PROGRAM_QUOTA_OPS] = "run_quota_ops",
	[PROGRAM_EGRESS] = "headgate_egress",
};

/* libbpf gives an adopted map the name that it was made under, so maps are looked up only once. */
struct object {
	struct bpf_object *bpf;
	struct bpf_map *maps[MAP_COUNT];
};

static struct object find_maps(struct bpf_object *bpf)
{
	struct object object = { .bpf = bpf };

	for (size_t i = 0; bpf && i < MAP_COUNT; i++)
		object.maps[i] = bpf_object__find_map_by_name(bpf, parts[i].map_name);
	return object;
}

static uint32_t kernel_tick_ns(void)
{
	struct timespec tick;

	clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
	return tick.tv_nsec;
}

static int size_maps(const struct object *object, const struct dataplane *dataplane,
		     const struct dataplane_options *options)
{
	const uint32_t sources = options->sources;
	const uint32_t tick_ns = dataplane->pin_dir ? kernel_tick_ns() : HG_REPLAY_TICK_NS;
	struct hg_constants constants = {
		.sources = sources,
		.cache_sets = cache_sets_for(sources),
		.first_seen_entries = options->fleet ? sources * HG_FIRST_SEEN_PER_SOURCE : 0,
		.tick_ns = tick_ns,
		.ticks_per_ns = UINT32_MAX / tick_ns,
		.online_cpus = dataplane_online_cpus(dataplane),
		.replay = !dataplane->pin_dir,
	};

	const uint32_t sizes[MAP_COUNT] = {
		[MAP_COUNTERS] = dataplane->cpu_count + 1,
		[MAP_DROP_CACHES] = dataplane->cpu_count,
		[MAP_CACHE] = constants.cache_sets,
		[MAP_BUCKETS4] = sources,
		[MAP_BUCKETS6] = sources,
		[MAP_QUOTAS] = options->fleet ? sources : 0,
		[MAP_FIRST_SEEN] = constants.first_seen_entries,
		[MAP_NEW_SOURCES] = options->fleet ? HG_NEW_SOURCE_RING_BYTES : 0,
	};

	for (size_t i = 0; i < MAP_COUNT; i++)
		if (sizes[i] && bpf_map__set_max_entries(object->maps[i], sizes[i]))
			return -errno;
	if (bpf_map__set_max_entries(bpf_object__find_map_by_name(object->bpf, "cpu_states"),
				     dataplane->cpu_count))
		return -errno;
	return bpf_map__set_initial_value(
		bpf_object__find_map_by_name(object->bpf, ".rodata.loader"), &constants,
		sizeof(constants));
}

static bool fits(const struct bpf_map *map, int fd)
{
	struct bpf_map_info info = map_info(fd);

	return info.type == bpf_map__type(map) && info.key_size == bpf_map__key_size(map) &&
	       info.value_size == bpf_map__value_size(map) &&
	       info.max_entries == bpf_map__max_entries(map);
}

static bool is_copied_from_v1(enum dataplane_map map)
{
	return map == MAP_GLOBALS || map == MAP_POLICIES || map == MAP_AUTO_BAN_SIZES;
}

/*
 * Decides which parts are adopted, and has @object use their pinned maps. A migration that was cut
 * short may have pinned new counters. Those are reused, since its program went on counting there.
 */
static int adopt_maps(const struct object *object, struct dataplane *dataplane, struct error *err)
{
	bool *adopted = dataplane->adopted;
	int fds[MAP_COUNT], rc = 0;

	dataplane->v1 = layout_v1_open(dataplane->pin_dir, dataplane->cpu_count);
	for (size_t i = 0; i < MAP_COUNT; i++) {
		bool copied = dataplane->v1 && is_copied_from_v1(i);
		CLEANUP(close)
		int fd = copied ? -1 : bpf_obj_get(pin_of_part(dataplane->pin_dir, i).s);

		fds[i] = fits(object->maps[i], fd) ? take_fd(fd) : -1;
		adopted[i] = fds[i] >= 0 || copied || (dataplane->v1 && i == MAP_COUNTERS);
	}
	parts_drop_dependants(adopted);
	for (size_t i = 0; i < MAP_COUNT; i++) {
		CLEANUP(close) int fd = fds[i];

		if (!rc && adopted[i] && fd >= 0 && bpf_map__reuse_fd(object->maps[i], fd))
			rc = fail(err, errno, "cannot adopt the pinned map %s: %m",
				  parts[i].pin_name);
	}
	return rc;
}

static int map_all_memory(const struct object *object, struct dataplane *dataplane,
			  struct error *err)
{
	const int *maps = dataplane->maps;
	int replay = bpf_object__find_map_fd_by_name(object->bpf, ".data.replay");

	dataplane->nat64 = map_memory(maps[MAP_NAT64], sizeof(struct hg_nat64), 1);
	dataplane->auto_ban_sizes =
		map_memory(maps[MAP_AUTO_BAN_SIZES], sizeof(struct hg_auto_ban_sizes), 1);
	dataplane->drop_caches = map_memory(maps[MAP_DROP_CACHES], sizeof(struct hg_drop_cache),
					    dataplane->cpu_count);
	dataplane->presence = map_memory(maps[MAP_PRESENCE], sizeof(struct hg_presence_filter),
					 HG_PRESENCE_SLOTS);
	if (!dataplane->pin_dir)
		dataplane->replay = map_memory(replay, sizeof(struct hg_replay), 1);
	if (!dataplane->nat64 || !dataplane->auto_ban_sizes || !dataplane->drop_caches ||
	    !dataplane->presence || (!dataplane->pin_dir && !dataplane->replay))
		return fail(err, errno, "cannot map the program's memory: %m");
	return dataplane_map_memory(dataplane, err) ?:
		       dataplane->replies	    ? 0 :
					    fail(err, ENOMEM, "cannot map the program's memory");
}

static struct bpf_program *find_program(const struct object *object, size_t which)
{
	return bpf_object__find_program_by_name(object->bpf, program_names[which]);
}

/* Verifying the XDP program takes most of a start, so one that is pinned already is left out. */
static int adopt_program(const struct object *object, struct program_source *source,
			 struct dataplane *dataplane, struct error *err)
{
	int rc = identity_hash_code(object->bpf, source, err);

	if (rc)
		return rc;
	dataplane->identity =
		identity_adopt(source, dataplane->pin_dir, &dataplane->programs[PROGRAM_XDP]);
	bpf_program__set_autoload(find_program(object, PROGRAM_XDP), dataplane->identity < 0);
	return 0;
}

static int load_object(const struct object *object, struct dataplane *dataplane,
		       const struct dataplane_options *options, struct error *err)
{
	struct program_source source = { .maps = object->maps };
	int rc = dataplane->pin_dir ? adopt_program(object, &source, dataplane, err) : 0;

	if (rc)
		return rc;
	rc = optional_tables_size(dataplane, object->maps, options->sources) ?:
		     bpf_object__load(object->bpf);
	optional_tables_discard(dataplane);
	if (rc == -ENOMEM)
		return fail(err, -rc,
			    "the kernel has no room for tables of %u sources (%s); lower `sources`",
			    options->sources,
			    text_bytes(dataplane_memory_bytes(options->sources, options->fleet)).s);
	if (rc == -EPERM)
		return fail(
			err, -rc,
			"the kernel does not permit BPF here; run as the host's root, outside any user namespace or seccomp filter");
	if (rc)
		return fail(err, -rc,
			    "the kernel refused the XDP program: %s; HEADGATE_DEBUG=1 shows why",
			    strerror(-rc));

	for (size_t i = 0; i < MAP_COUNT; i++)
		dataplane->maps[i] = fcntl(bpf_map__fd(object->maps[i]), F_DUPFD_CLOEXEC, 0);
	for (size_t i = 0; i < PROGRAM_COUNT; i++)
		if (dataplane->programs[i] < 0)
			dataplane->programs[i] =
				fcntl(bpf_program__fd(find_program(object, i)), F_DUPFD_CLOEXEC, 0);
	if (dataplane->pin_dir && dataplane->identity < 0) {
		dataplane->identity = identity_bind(&source, dataplane->pin_dir,
						    dataplane->programs[PROGRAM_XDP], err);
		if (dataplane->identity < 0)
			return dataplane->identity;
	}
	return map_all_memory(object, dataplane, err);
}

/* A replay keeps the fixed seed, so that it is repeatable. */
static int seed_hash(struct dataplane *dataplane, struct error *err)
{
	struct hg_seed seed = HG_FIXED_SEED;

	if (dataplane->pin_dir && getrandom(&seed, sizeof(seed), 0) != sizeof(seed))
		return fail(err, errno, "cannot get random bytes: %m");
	for (size_t i = 0; i < ARRAY_SIZE(seed.multipliers); i++)
		seed.multipliers[i] |= 1;
	dataplane->globals->seed = seed;
	return 0;
}

/* The counters follow in dataplane_pin(), because the old program is still adding to them. */
static void copy_v1(struct dataplane *dataplane)
{
	layout_v1_copy_globals(dataplane->v1, dataplane->globals);
	layout_v1_copy_auto_ban_sizes(dataplane->v1, dataplane->auto_ban_sizes);
	if (dataplane->adopted[MAP_POLICIES])
		layout_v1_copy_policies(dataplane->v1, dataplane->policies);
}

/* Takes from globals that cannot be adopted the two fields that every version has in one place. */
static void salvage_globals(struct dataplane *dataplane)
{
	struct hg_globals *globals = dataplane->globals;

	for (unsigned int version = HG_GLOBALS_VERSION + 1; version--;) {
		CLEANUP(close)
		int fd = bpf_obj_get(
			pin_of_version(dataplane->pin_dir, version, parts[MAP_GLOBALS].pin_name).s);
		size_t size = map_info(fd).value_size;
		struct hg_globals *old = map_memory(fd, size, 1);

		if (!old)
			continue;
		globals->lookups = old->lookups;
		globals->paused_until_ns = old->paused_until_ns;
		map_memory_release(old, size);
		return;
	}
	/* Nothing says which tables have entries, so packets must look in all of them. */
	if (dataplane->adopted[MAP_BAN_TRUST_TABLES])
		globals->lookups = HG_ALL_LOOKUPS;
}

static void log_resets(const struct dataplane *dataplane, uint32_t sources)
{
	bool resized = dataplane->adopted[MAP_GLOBALS] && dataplane->globals->sources != sources;
	struct text lost = { "" };

	if (resized)
		log_warning(
			"`sources` has changed, so the buckets are reset, and so are any sliding logs, connections and returning sources");
	for (size_t i = 0; i < MAP_COUNT; i++)
		if (!dataplane->adopted[i] && parts[i].contents && !(resized && i == MAP_CACHE))
			lost = text_format("%s%s%s", lost.s, *lost.s ? ", " : "",
					   parts[i].contents);
	if (*lost.s)
		log_warning(
			"some pinned state is missing or has an older layout, so these are reset: %s",
			lost.s);
}

/* Carries over what adopt_maps() could not, now that the maps exist. */
static void finish_adoption(struct dataplane *dataplane, uint32_t sources)
{
	dataplane_adopt_ban_trust_tables(dataplane);
	if (dataplane->v1)
		copy_v1(dataplane);
	else if (!dataplane->adopted[MAP_GLOBALS])
		salvage_globals(dataplane);
	optional_tables_adopt(dataplane);
	log_resets(dataplane, sources);
}

int dataplane_load(const struct dataplane_options *options, struct dataplane **out,
		   struct error *err)
{
	CLEANUP(dataplane_close) struct dataplane *dataplane = dataplane_new(options->pin_dir);
	CLEANUP(bpf_object__close) struct bpf_object *bpf = object_open(options->libxdp);
	const struct object object = find_maps(bpf);
	struct pins pins = { 0 };
	int rc = 0;

	if (!bpf || size_maps(&object, dataplane, options))
		return fail(err, errno, "cannot open the embedded XDP program: %m");
	if (options->reset)
		log_warning(
			"--reset-state: buckets, counters, trust, automatic bans and any pause are reset");
	else if (options->pin_dir)
		rc = pins_list(options->pin_dir, &pins, err) ?:
			     pins_check_layout(options->pin_dir, &pins, err);
	if (!rc && pins.has_maps)
		rc = adopt_maps(&object, dataplane, err);
	rc = rc ?: load_object(&object, dataplane, options, err);
	if (!rc && !dataplane->adopted[MAP_GLOBALS])
		rc = seed_hash(dataplane, err);
	if (rc)
		return rc;
	if (pins.has_maps)
		finish_adoption(dataplane, options->sources);
	*out = take_pointer(dataplane);
	return 0;
}

static int pin_parts(const struct dataplane *dataplane, size_t first, size_t end, struct error *err)
{
	int rc = 0;

	for (size_t i = first; !rc && i < end; i++)
		rc = pin_replace(dataplane->maps[i], pin_of_part(dataplane->pin_dir, i).s, err);
	return rc;
}

static void settle_counters(struct dataplane *dataplane)
{
	if (dataplane->v1 && dataplane->adopted[MAP_COUNTERS]) {
		dataplane_wait_for_packets(dataplane);
		layout_v1_copy_counters(dataplane->v1, dataplane_user_counters(dataplane));
	}

	/* The count of promotions stands for the buckets in use, so it is reset with them. */
	for (size_t i = 0; !dataplane->adopted[MAP_BUCKETS4] && i <= dataplane->cpu_count; i++)
		memset(dataplane->counters[i].tables.promotions, 0,
		       sizeof(dataplane->counters[i].tables.promotions));
}

int dataplane_pin(struct dataplane *dataplane, struct error *err)
{
	const char *pin_dir = dataplane->pin_dir;
	int rc = pins_remove_parts(pin_dir, dataplane->adopted, err);

	dataplane->globals->sources = map_info(dataplane->maps[MAP_BUCKETS4]).max_entries;
	rc = rc ?: dataplane_pin_ban_trust_tables(dataplane, err);
	rc = rc ?: optional_tables_pin(dataplane, err);
	rc = rc ?: pin_parts(dataplane, 0, MAP_GLOBALS, err);
	settle_counters(dataplane);
	rc = rc ?: pin_parts(dataplane, MAP_GLOBALS, MAP_COUNT, err);

	/* Until now, `headgate pause` and `resume` have written to the old map. */
	if (dataplane->v1)
		layout_v1_sync_pause(dataplane->v1, dataplane->globals);
	layout_v1_close(take_pointer(dataplane->v1));

	rc = rc ?: pin_replace(dataplane->programs[PROGRAM_XDP], pin_of_program(pin_dir).s, err);
	rc = rc ?: identity_pin(dataplane->identity, pin_dir, err);
	rc = rc ?: pins_remove_other_versions(pin_dir, err);
	dataplane->pinned = true;
	return rc;
}
