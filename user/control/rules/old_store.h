/* SPDX-License-Identifier: MIT */
/* Reads the settings, added rules and commit-confirm that 0.1.0 and 0.2.0 kept in the store. */
#pragma once

#include "control/rules/amendments.h"
#include "control/rules/commit_confirm.h"
#include "control/store/store.h"

/* These amendments get this version, so that any other replaces them. */
#define OLD_STORE_VERSION 1

int old_store_read_amendments(struct store *store, const struct config *file,
			      struct amendments *out, struct error *err);

/*
 * Fills in @out if there was a commit-confirm. Version 0.1.0 kept the earlier rules in the store,
 * so this writes their snapshot. If the store cannot tell, a revert is taken to be due.
 */
void old_store_read_commit_confirm(struct store *store, const char *state_dir,
				   struct commit_confirm *out);

/* Deletes all of that, once it is safe in the new files. */
void old_store_clear(struct store *store);
