/* SPDX-License-Identifier: MIT */
/*
 * Keeps the amendments in amendments.json. It is a file of its own, and not a table of the store,
 * so that no lock or damage there keeps a start from knowing the rules. No other host has this
 * one's own amendments, so amendments.copy has the same text, in case the file is damaged.
 */
#pragma once

#include "control/rules/amendments.h"

struct amendments_file {
	/* The owner sets these two, and zeroes the rest. */
	const char *state_dir;
	char namespace[HG_NAME_SIZE]; /* of this host's fleet, or "" */

	bool has_old_store;   /* What 0.2.0 kept in the store has been taken in; see old_store.h. */
	char *written;	      /* what both files hold, if that is known */
	struct error problem; /* why the file could not be read, or "" */
	bool is_newer;	      /* A later headgate wrote it, so it is left untouched. */
};

/* Never fails. It leaves out another fleet's amendments, and sets a damaged file aside. */
struct amendments amendments_file_load(struct amendments_file *file);

/* Writes nothing if the file has all of that already. */
int amendments_file_save(struct amendments_file *file, const struct amendments *all,
			 struct error *err);
