/* SPDX-License-Identifier: MIT */
/*
 * The XDP program and its maps, loaded by this process (load.c) or opened from their pins (open.c).
 * requirements.c says what they ask of a host.
 */
#pragma once

#include <sys/sysinfo.h>

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "dataplane/map.h"
#include "dataplane/parts.h"
#include "layout.h"
#include "limit/sliding_log.h"

enum dataplane_program {
	PROGRAM_XDP,
	PROGRAM_SK_LOOKUP,
	PROGRAM_QUOTA_OPS,
	PROGRAM_EGRESS,
	PROGRAM_COUNT,
};

struct dataplane {
	const char *pin_dir;	     /* NULL for a private copy */
	int programs[PROGRAM_COUNT]; /* -1 if opened from the pins */
	int maps[MAP_COUNT];
	int ban_trust_tables[HG_BAN_TRUST_TABLES];    /* -1 until first used */
	int optional_tables[HG_OPTIONAL_TABLES];      /* -1 while no rule needs it */
	int next_optional_tables[HG_OPTIONAL_TABLES]; /* prepared and not yet in use, or -1 */
	int identity;				      /* see identity.h; or -1 */
	bool adopted[MAP_COUNT]; /* The part has an earlier run's contents, migrated or not. */
	bool pinned;		 /* dataplane_pin() has run. */
	struct layout_v1 *v1;	 /* the maps of 0.1.0, until their copy is pinned */

	/* These point into the maps, so the XDP program sees a store at once. */
	struct hg_globals *globals;
	struct hg_policies *policies;
	struct hg_counters *counters;
	struct hg_replies *replies; /* NULL if opened from the pins of an older release */
	struct hg_nat64 *nat64;	    /* NULL if opened from the pins */
	struct hg_auto_ban_sizes *auto_ban_sizes; /* NULL if opened from the pins */
	struct hg_presence_filter *presence;	  /* by slot; NULL if opened from the pins */
	struct hg_drop_cache *drop_caches;	  /* for each CPU; NULL if opened from the pins */
	struct hg_replay *replay;		  /* only in a private copy */
	unsigned int cpu_count;			  /* @counters has one entry more. */
};

struct dataplane_options {
	const char *pin_dir; /* NULL asks for a private copy, which runs on a replay's clock. */
	uint32_t sources;
	bool fleet;
	bool libxdp; /* It loads the build for libxdp's dispatcher; see bpf/lib/member.h. */
	bool reset;  /* Nothing is adopted. */
};

/* Each fails with one clear line if this kernel, or this process's capabilities, will not do. */
int dataplane_check_host(struct error *err);
int dataplane_check_kernel(struct error *err);
int dataplane_check_privileges(struct error *err);
int dataplane_check_libxdp_privileges(struct error *err);

/* Loads the program with as much of the pinned state as fits it. It changes nothing that runs. */
int dataplane_load(const struct dataplane_options *options, struct dataplane **out,
		   struct error *err);

/* Pins the program and its maps in place of any others. The links must have moved to it. */
int dataplane_pin(struct dataplane *dataplane, struct error *err);

/*
 * Opens the pinned maps without loading a program, or else the maps of a running program whose pins
 * are out of sight. Returns -ENOENT if there is neither, and -EPROTO for an unknown layout.
 */
int dataplane_open(const char *pin_dir, struct dataplane **out, struct error *err);

void dataplane_close(struct dataplane *dataplane);
DEFINE_CLEANUP(struct dataplane *, dataplane_close)

/* Creates the table if this is its first use. Returns its descriptor, which the caller borrows. */
int dataplane_ban_trust_table(struct dataplane *dataplane, enum hg_ban_trust_table table,
			      struct error *err);

/* Returns once every packet that any XDP program was handling at the call is finished. */
void dataplane_wait_for_packets(const struct dataplane *dataplane);

/* Estimates the kernel memory that a start takes, without the address lists. */
uint64_t dataplane_memory_bytes(uint32_t sources, bool fleet);
uint64_t dataplane_lru_bytes(uint64_t entries, uint64_t key_bytes, uint64_t value_bytes);

/* Runs one frame through a private copy. The XDP program leaves its decision in dataplane->replay.
 */
int dataplane_replay(struct dataplane *dataplane, enum dataplane_program program, const void *frame,
		     size_t frame_size, struct error *err);

/* Returns how many CPUs may run the program at once. */
static inline uint32_t dataplane_online_cpus(const struct dataplane *dataplane)
{
	return dataplane->pin_dir ? (uint32_t)get_nprocs() : 1;
}

/* Returns the policy in force. */
static inline const struct hg_policy *dataplane_policy(const struct dataplane *dataplane)
{
	return &dataplane->policies->slots[dataplane->policies->active];
}

/* Returns the entry of the counters that no CPU writes, and so user space may. */
static inline struct hg_counters *dataplane_user_counters(const struct dataplane *dataplane)
{
	return &dataplane->counters[dataplane->cpu_count];
}

/* The rest is for load.c and open.c. */

/* Returns a dataplane that has nothing open yet. */
struct dataplane *dataplane_new(const char *pin_dir);

/* Maps the globals, the policies and the counters, whose descriptors must be open. */
int dataplane_map_memory(struct dataplane *dataplane, struct error *err);

/* Opens the hash tables of bans and trust that an adopted holder contains. */
void dataplane_adopt_ban_trust_tables(struct dataplane *dataplane);

/* Puts those that are open into their holder, and pins them. */
int dataplane_pin_ban_trust_tables(const struct dataplane *dataplane, struct error *err);
