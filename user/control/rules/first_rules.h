/* SPDX-License-Identifier: MIT */
/* Chooses the file that a start takes: the one on disk, or a saved one if that cannot be used. */
#pragma once

#include "control/rules/commit_confirm.h"
#include "control/rules/rules_source.h"

struct first_rules {
	struct config *file;
	struct config *earlier; /* NULL unless a revert is pending */
	struct commit_confirm commit_confirm;
	bool is_saved;	      /* The state folder has @file, with these very lists, already. */
	struct error failure; /* why the file on disk does not load, or "" */
};

/* Fails only if the file does not load and was never saved. It writes nothing. */
int first_rules_load(const struct rules_source *source, const char *state_dir,
		     struct commit_confirm recorded, struct first_rules *out, struct error *err);
void cleanup_first_rules(struct first_rules *first);
