/* SPDX-License-Identifier: MIT */
/*
 * The build and tidy steps of a change. They run on a thread while the event loop goes on. They
 * only read the reconciler, which stays as it is meanwhile, and write only to the job and to the
 * kernel's idle policy.
 */
#pragma once

#include "control/rules/change.h"

/* This host's addresses and routers, as last read. */
struct surroundings {
	struct neighbourhood near;
	uint64_t read_ns, cost_ns; /* A read can take seconds on a router. */
};

struct job {
	struct change *change;
	struct dataplane *dataplane;
	const struct rules_in_force *in_force;
	const struct amendments *present;
	const struct surroundings *known;

	/* What is to be resolved. */
	const struct config *file;
	const struct config *earlier;	/* NULL unless a revert will be pending */
	const struct ruleset *previous; /* Lists that it has too are not compiled again. */
	struct amendments amendments;
	bool only_if_moved; /* There is nothing to do unless the surroundings have changed. */
	bool is_urgent;	    /* It may be ending a lockout. */

	/* What comes of it. */
	struct surroundings surroundings; /* zeros unless they were read again */
	struct resolution resolution;
	struct ruleset *ruleset;
	int rc;
	struct error err;

	/* The switch leaves here what it has replaced, besides the base and the ruleset. */
	struct config *old_files[2];
	struct ruleset *old_lists;
	struct worker *worker;
	bool has_switched;
};

/* Returns when @known should be read again, if nothing else asks for it. */
uint64_t surroundings_due_ns(const struct surroundings *known);

/* It sets job->rc, which is CHANGE_NOTHING if no switch is needed. */
worker_function job_build;

/* Frees the rules that are not in force, whether replaced or refused, here and in the kernel. */
worker_function job_tidy;

void job_free(struct job *job);
