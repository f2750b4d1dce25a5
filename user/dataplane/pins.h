/* SPDX-License-Identifier: MIT */
/*
 * The pin folder, which lets enforcement and its state outlive the daemon. Every release keeps
 * these names, so that any release can take over from another or detach it:
 *
 *   link-IFACE     the attachment; a dot in the name is written as a colon
 *   egress-INDEX   the link of the egress program, on the interface of that index
 *   program        what the links run, to go back to if an upgrade fails
 *   maps-vN/NAME   a part of the state (parts.c) whose layout has version N
 *
 * Versions. A change to a part's structs, or to the meaning of their contents, gives that part a
 * version one above the newest of any part. The other parts stay in their folders. A release that
 * finds a folder newer than it knows refuses to start, unless it is told to reset everything.
 *
 * A start takes these steps, and changes nothing that runs before the second:
 *
 *   1. Load. The program adopts each part that is pinned with the right version and size, if the
 *      parts that it needs are adopted too. A part that can be migrated (layout_v1.h) is copied
 *      into a new map. Any other part starts empty. A pause survives in every case.
 *   2. Swap. The links move to the new program, or all move back.
 *   3. Unpin the parts that were reset, so that no later start can pair them with new ones.
 *   4. Pin the new maps, with the globals last. Migrated counters are copied once the old program
 *      has finished its last packet, and before the globals are pinned.
 *   5. Unpin the older versions.
 *
 * The next start recovers from a crash at any step. Until the new globals are pinned it migrates
 * again, and until then `pause` and `stats` reach the old maps. What the new program wrote to maps
 * that were not yet pinned is lost.
 */
#pragma once

#include <limits.h>
#include <net/if.h>
#include <stdbool.h>
#include <stddef.h>

#include "abi/bounds.h"
#include "base/error.h"
#include "base/paths.h"
#include "dataplane/parts.h"

struct pin_path {
	char s[PATH_MAX];
};

struct pin_path pin_of_link(const char *pin_dir, const char *interface);
struct pin_path pin_of_egress(const char *pin_dir, int index);
struct pin_path pin_of_program(const char *pin_dir);
struct pin_path pin_of_part(const char *pin_dir, enum dataplane_map part);
struct pin_path pin_of_version(const char *pin_dir, unsigned int version, const char *name);

/* @name must be a companion of a part in parts.c, and lies in that part's folder. */
struct pin_path pin_of_map(const char *pin_dir, const char *name);

struct pins {
	unsigned int newest_layout; /* the highest N of any maps-vN, if @has_maps */
	bool has_maps;
	char links[2 * HG_MAX_INTERFACES][IF_NAMESIZE];
	size_t link_count;
	int egress_indexes[4 * HG_MAX_INTERFACES];
	size_t egress_count;
};

/* A folder that does not exist has no pins. */
int pins_list(const char *pin_dir, struct pins *out, struct error *err);

/* Fails if the folder holds maps of a newer headgate. */
int pins_check_layout(const char *pin_dir, const struct pins *pins, struct error *err);

/* Returns 0 if the folder would be on a bpffs, and 1 if pins_make_dir() would mount one for it. */
int pins_check_dir(const char *pin_dir, struct error *err);

/* Creates the folder, and mounts the system's bpffs for it if nobody has. */
int pins_make_dir(const char *pin_dir, struct error *err);

/* Pins @fd at @path in one step, in place of whatever was there. */
int pin_replace(int fd, const char *path, struct error *err);

/* Unpins every version of all parts but the @kept ones. If that is NULL, none is kept. */
int pins_remove_parts(const char *pin_dir, const bool kept[MAP_COUNT], struct error *err);

/* Unpins every version of each part but the current one. */
int pins_remove_other_versions(const char *pin_dir, struct error *err);
