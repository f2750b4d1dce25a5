/* SPDX-License-Identifier: MIT */
/* One change of the rules, as it is given to the reconciler. */
#pragma once

#include <sys/queue.h>

#include "base/json.h"
#include "base/worker.h"
#include "control/rules/resolve.h"
#include "dataplane/rules_in_force.h"

/* What a change does to the commit-confirm. */
enum confirm_step {
	CONFIRM_STAYS,
	CONFIRM_STARTS,	 /* `reload --revert-after` */
	CONFIRM_ACCEPTS, /* `confirm` */
	CONFIRM_REVERTS, /* the upkeep that brings the earlier file back */
	CONFIRM_FORGETS, /* a plain `reload`, while none is pending */
};

/* A submitter embeds this in a struct of its own. */
struct change {
	/* It runs when the change's turn comes. If it returns CHANGE_NOTHING, the change ends. */
	int (*plan)(struct change *change, struct error *err);
	/* It is called once, last. After -ECANCELED other modules may have closed already. */
	void (*done)(struct change *change, int rc, const struct error *err);
	const char *caller; /* for the log */

	/* The plan fills in these, and cleanup_change() frees them. */
	char *summary;		 /* for the log */
	struct amendments edits; /* The change fails unless they can be stored. */
	struct config *file;	 /* NULL unless it replaces the file in force */
	struct ruleset *lists;	 /* that file's, compiled already */
	enum confirm_step step;
	uint64_t revert_after_ns;
	bool dry_run; /* It ends before the switch, and only says whether that would work. */
	/* It fails if one of these, that is new or was in force, would conflict or be guarded. */
	enum {
		KEEPS_NOTHING,
		KEEPS_ADDED_RULES,
		KEEPS_ALL
	} keeps;

	/* The reconciler adds these. */
	json_t *warnings;
	bool changed;	  /* an amendment, the commit-confirm or a certificate is different */
	uint64_t emptied; /* a bit for the position of each rule that lost its buckets */
	TAILQ_ENTRY(change) queue;
};

#define CHANGE_NOTHING 1

static inline void cleanup_change(struct change *change)
{
	free(take_pointer(change->summary));
	cleanup_amendments(&change->edits);
	config_free(take_pointer(change->file));
	ruleset_free(take_pointer(change->lists));
	json_decref(take_pointer(change->warnings));
}
