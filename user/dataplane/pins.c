// SPDX-License-Identifier: MIT
#include "dataplane/pins.h"

#include <assert.h>
#include <bpf/bpf.h>
#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "abi/address.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"

#define LINK_PREFIX "link-"
#define EGRESS_PREFIX "egress-"
#define MAPS_PREFIX "maps-v"
#define SYSTEM_BPFFS "/sys/fs/bpf"

DEFINE_CLEANUP(DIR *, closedir)

static void replace_all(char *text, char from, char to)
{
	while ((text = strchr(text, from)))
		*text = to;
}

/* A bpffs refuses dots in names, and no interface's name has a colon. */
struct pin_path pin_of_link(const char *pin_dir, const char *interface)
{
	struct pin_path path;

	snprintf(path.s, sizeof(path.s), "%s/" LINK_PREFIX "%s", pin_dir, interface);
	replace_all(strrchr(path.s, '/'), '.', ':');
	return path;
}

struct pin_path pin_of_egress(const char *pin_dir, int index)
{
	struct pin_path path;

	snprintf(path.s, sizeof(path.s), "%s/" EGRESS_PREFIX "%d", pin_dir, index);
	return path;
}

struct pin_path pin_of_program(const char *pin_dir)
{
	struct pin_path path;

	snprintf(path.s, sizeof(path.s), "%s/program", pin_dir);
	return path;
}

struct pin_path pin_of_version(const char *pin_dir, unsigned int version, const char *name)
{
	struct pin_path path;

	snprintf(path.s, sizeof(path.s), "%s/" MAPS_PREFIX "%u/%s", pin_dir, version, name);
	return path;
}

struct pin_path pin_of_part(const char *pin_dir, enum dataplane_map part)
{
	return pin_of_version(pin_dir, parts[part].version, parts[part].pin_name);
}

struct pin_path pin_of_map(const char *pin_dir, const char *name)
{
	enum dataplane_map part = part_of_pin(name);

	assert(part < MAP_COUNT);
	return pin_of_version(pin_dir, parts[part].version, name);
}

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static unsigned int layout_of(const char *maps_folder)
{
	return strtoul(maps_folder + strlen(MAPS_PREFIX), NULL, 10);
}

int pins_list(const char *pin_dir, struct pins *out, struct error *err)
{
	CLEANUP(closedir) DIR *dir = opendir(pin_dir);
	struct pins pins = { 0 };

	if (!dir && errno != ENOENT)
		return fail(err, errno, "cannot read %s: %m%s", pin_dir,
			    errno == EACCES ? "; run this as root" : "");
	for (struct dirent *entry; dir && (entry = readdir(dir));) {
		if (starts_with(entry->d_name, MAPS_PREFIX)) {
			pins.has_maps = true;
			pins.newest_layout = hg_max(pins.newest_layout, layout_of(entry->d_name));
		} else if (starts_with(entry->d_name, LINK_PREFIX) &&
			   pins.link_count < ARRAY_SIZE(pins.links)) {
			char *name = pins.links[pins.link_count++];

			snprintf(name, IF_NAMESIZE, "%.15s", entry->d_name + strlen(LINK_PREFIX));
			replace_all(name, ':', '.');
		} else if (starts_with(entry->d_name, EGRESS_PREFIX) &&
			   pins.egress_count < ARRAY_SIZE(pins.egress_indexes)) {
			pins.egress_indexes[pins.egress_count++] =
				(int)strtol(entry->d_name + strlen(EGRESS_PREFIX), NULL, 10);
		}
	}
	*out = pins;
	return 0;
}

int pins_check_layout(const char *pin_dir, const struct pins *pins, struct error *err)
{
	if (pins->newest_layout <= parts_newest_version())
		return 0;
	return fail(
		err, EPROTO,
		"%s holds layout %u of a newer headgate, and this one knows layout %u; run the newer one, or add --reset-state to start with fresh tables",
		pin_dir, pins->newest_layout, parts_newest_version());
}

/* If @path does not exist yet, the nearest folder above it that does decides. */
static bool is_on_bpffs(const char *path)
{
	CLEANUP(free) char *copy = xstrdup(path);
	struct statfs filesystem;

	for (char *folder = copy; statfs(folder, &filesystem); folder = dirname(folder))
		if (errno != ENOENT || strlen(folder) <= 1)
			return false;
	return filesystem.f_type == BPF_FS_MAGIC;
}

static int fail_not_bpffs(const char *pin_dir, struct error *err)
{
	return fail(
		err, ENOTSUP,
		"%s is not on a BPF file system; mount one with `mount -t bpf bpf DIR`, and choose a --pin-dir inside it",
		pin_dir);
}

int pins_check_dir(const char *pin_dir, struct error *err)
{
	if (is_on_bpffs(pin_dir))
		return 0;
	return starts_with(pin_dir, SYSTEM_BPFFS "/") ? 1 : fail_not_bpffs(pin_dir, err);
}

int pins_make_dir(const char *pin_dir, struct error *err)
{
	int rc = pins_check_dir(pin_dir, err);

	if (rc < 0)
		return rc;
	if (rc) {
		if (mount("bpf", SYSTEM_BPFFS, "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC,
			  "mode=0700"))
			return fail_not_bpffs(pin_dir, err);
		log_warning(
			"mounted a BPF file system on " SYSTEM_BPFFS
			"; under `ip netns exec` or in a container it ends with this process, and so does enforcement");
	}
	return make_folders(pin_dir, 0700, err);
}

int pin_replace(int fd, const char *path, struct error *err)
{
	CLEANUP(free) char *copy = xstrdup(path);
	const char *folder = dirname(copy);
	CLEANUP(free) char *staging = xasprintf("%s/staging", folder);

	mkdir(folder, 0700);
	unlink(staging);
	if (bpf_obj_pin(fd, staging) || rename(staging, path)) {
		int rc = fail(err, errno, "cannot pin %s: %m", path);

		unlink(staging);
		return rc;
	}
	return 0;
}

typedef bool pin_filter(enum dataplane_map part, unsigned int version, const void *argument);

static int prune_folder(const char *pin_dir, const char *name, pin_filter *stays,
			const void *argument, struct error *err)
{
	CLEANUP(free) char *folder = xasprintf("%s/%s", pin_dir, name);
	CLEANUP(closedir) DIR *dir = opendir(folder);
	int rc = 0;

	for (struct dirent *entry; !rc && dir && (entry = readdir(dir));) {
		enum dataplane_map part = part_of_pin(entry->d_name);

		if (entry->d_name[0] == '.' ||
		    (part < MAP_COUNT && stays(part, layout_of(name), argument)))
			continue;

		CLEANUP(free) char *path = xasprintf("%s/%s", folder, entry->d_name);

		rc = remove_tree(path, err);
	}
	rmdir(folder); /* This fails, as it should, if any pin has stayed. */
	return rc;
}

/* Removes the pins that belong to no part, and those for which @stays returns false. */
static int prune(const char *pin_dir, pin_filter *stays, const void *argument, struct error *err)
{
	CLEANUP(closedir) DIR *dir = opendir(pin_dir);
	int rc = 0;

	for (struct dirent *entry; !rc && dir && (entry = readdir(dir));)
		if (starts_with(entry->d_name, MAPS_PREFIX))
			rc = prune_folder(pin_dir, entry->d_name, stays, argument, err);
	return rc;
}

static bool is_kept(enum dataplane_map part, unsigned int version, const void *argument)
{
	const bool *kept = argument;

	return kept && kept[part];
}

int pins_remove_parts(const char *pin_dir, const bool kept[MAP_COUNT], struct error *err)
{
	return prune(pin_dir, is_kept, kept, err);
}

static bool is_current(enum dataplane_map part, unsigned int version, const void *argument)
{
	return version == parts[part].version;
}

int pins_remove_other_versions(const char *pin_dir, struct error *err)
{
	return prune(pin_dir, is_current, NULL, err);
}
