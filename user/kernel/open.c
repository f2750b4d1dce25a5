// SPDX-License-Identifier: MIT
/* Opens the state of a running program for a command that has no daemon to ask. */
#include "kernel/dataplane.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/mman.h>

#include "kernel/dispatcher.h"
#include "kernel/identity.h"
#include "kernel/layout_v1.h"
#include "kernel/pins.h"

static const enum dataplane_map required[] = { MAP_GLOBALS, MAP_POLICIES, MAP_COUNTERS };

static int open_unpinned(struct dataplane *dataplane, struct error *err)
{
	int program = identity_find_program(dataplane->pin_dir);

	if (program < 0)
		program = dispatcher_open_member(dataplane->pin_dir);
	if (program < 0)
		return fail(err, ENOENT, "headgate is not running: nothing is pinned in %s",
			    dataplane->pin_dir);
	dataplane->programs[PROGRAM_XDP] = program;
	for (size_t i = 0; i < ARRAY_SIZE(required); i++)
		dataplane->maps[required[i]] =
			program_open_map(program, parts[required[i]].map_name);
	return dataplane_map_memory(dataplane, err);
}

/* The memory is mapped and not allocated, so that dataplane_close() frees it like a map's. */
static void *private_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

static int copy_v1(struct dataplane *dataplane, struct error *err)
{
	dataplane->globals = private_memory(sizeof(struct hg_globals));
	dataplane->policies = private_memory(sizeof(struct hg_policies));
	dataplane->counters =
		private_memory((dataplane->cpu_count + 1) * sizeof(struct hg_counters));
	if (!dataplane->globals || !dataplane->policies || !dataplane->counters)
		return fail(err, errno, "cannot copy the program's memory: %m");
	layout_v1_copy_globals(dataplane->v1, dataplane->globals);
	layout_v1_copy_policies(dataplane->v1, dataplane->policies);
	layout_v1_copy_counters(dataplane->v1, dataplane_user_counters(dataplane));
	return 0;
}

static int fail_unknown_layout(const char *pin_dir, const char *age, struct error *err)
{
	return fail(
		err, EPROTO,
		"%s holds the layout of %s headgate; use the version that made it, or `headgate detach`",
		pin_dir, age);
}

static int open_pinned(struct dataplane *dataplane, const struct pins *pins, struct error *err)
{
	const char *pin_dir = dataplane->pin_dir;

	if (pins->newest_layout > parts_newest_version())
		return fail_unknown_layout(pin_dir, "a newer", err);
	dataplane->v1 = layout_v1_open(pin_dir, dataplane->cpu_count);
	if (dataplane->v1)
		return copy_v1(dataplane, err);
	for (size_t i = 0; i < ARRAY_SIZE(required); i++) {
		struct pin_path path = pin_of_part(pin_dir, required[i]);
		int fd = bpf_obj_get(path.s);

		if (fd < 0 && errno == ENOENT)
			return fail_unknown_layout(pin_dir, "an older", err);
		if (fd < 0)
			return fail(err, errno, "cannot open %s: %m", path.s);
		dataplane->maps[required[i]] = fd;
	}
	dataplane->maps[MAP_REPLIES] = bpf_obj_get(pin_of_part(pin_dir, MAP_REPLIES).s);
	return dataplane_map_memory(dataplane, err);
}

int dataplane_open(const char *pin_dir, struct dataplane **out, struct error *err)
{
	CLEANUP(dataplane_close) struct dataplane *dataplane = dataplane_new(pin_dir);
	struct pins pins;
	int rc = pins_list(pin_dir, &pins, err);

	if (rc)
		return rc;
	rc = pins.has_maps ? open_pinned(dataplane, &pins, err) : open_unpinned(dataplane, err);
	if (!rc)
		*out = take_pointer(dataplane);
	return rc;
}
