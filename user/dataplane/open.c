// SPDX-License-Identifier: MIT
/* Opens the state of a running program for a command that has no daemon to ask. */
#include "dataplane/dataplane.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "dataplane/dispatcher.h"
#include "dataplane/identity.h"
#include "dataplane/pins.h"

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
