/* SPDX-License-Identifier: MIT */
/*
 * Puts rules in force. There are two policies: XDP reads the active one, while the idle one is
 * written. All that can fail comes first, in ruleset_build() and publish_prepare(). Then
 * publish_commit() switches with a single store.
 */
#pragma once

#include "dataplane/compile/compile.h"
#include "dataplane/dataplane.h"

/* A config together with its compiled address lists, which are in kernel memory. */
struct ruleset {
	struct config *config;
	struct prefix_table tables[HG_PREFIX_TABLES]; /* Their lines have moved to @maps. */
	int maps[HG_PREFIX_TABLES];		      /* -1 for an empty table */
	struct deadlines deadlines; /* The caller sets them before publish_commit(). */
	struct text digest;	    /* config_rules_digest(), in a fleet */
};

/*
 * Takes ownership of @config, even if it fails. A table whose lists are unchanged is shared with
 * @previous, which may be NULL. This is the slow step. It only reads @previous, so any thread may
 * run it.
 */
int ruleset_build(struct config *config, const struct ruleset *previous, struct ruleset **out,
		  struct error *err);
void ruleset_free(struct ruleset *ruleset);
DEFINE_CLEANUP(struct ruleset *, ruleset_free)

/*
 * Gives @ruleset's lists to the idle policy, which frees the lists that it had. This waits for the
 * kernel, so a worker thread may do it ahead of publish_prepare(), and again after
 * publish_commit().
 */
int publish_lists(const struct dataplane *dataplane, const struct ruleset *ruleset,
		  struct error *err);

/* Writes the idle policy. No packet's verdict changes. */
int publish_prepare(struct dataplane *dataplane, const struct ruleset *ruleset, struct error *err);

/* Frees what publish_prepare() made, when no commit follows. */
void publish_discard(struct dataplane *dataplane);

/*
 * Switches to the prepared policy, and returns once no packet uses the old one. The result is the
 * mask of the rules whose buckets were emptied.
 */
uint64_t publish_commit(struct dataplane *dataplane, const struct ruleset *ruleset, bool observe);
