/* SPDX-License-Identifier: MIT */
/*
 * The files in which the state folder keeps the rules. Each is replaced by a rename, and is on disk
 * when that returns. A snapshot holds a rules file with its lists. Any thread may write one.
 */
#pragma once

#include "config/yaml/files.h"

enum saved_rules {
	SAVED_LATEST,  /* the rules that were loaded last: in force, unless they were reverted */
	SAVED_EARLIER, /* the rules that a revert brings back, or has brought back */
};

/* Writes a new copy beside the present one, which only saved_rules_commit() replaces. */
int saved_rules_stage(const char *state_dir, enum saved_rules which,
		      const struct config_files *files, struct error *err);
int saved_rules_commit(const char *state_dir, enum saved_rules which, struct error *err);
void saved_rules_discard(const char *state_dir, enum saved_rules which);

/* Stages and commits in one call. */
int saved_rules_write(const char *state_dir, enum saved_rules which,
		      const struct config_files *files, struct error *err);

/* Returns -ENOENT if there is no copy. */
int saved_rules_read(const char *state_dir, enum saved_rules which, struct config_files **out,
		     struct error *err);
bool saved_rules_exist(const char *state_dir, enum saved_rules which);
void saved_rules_remove(const char *state_dir, enum saved_rules which);

/* Writes any other file of the state folder. @write leaves its errors in ferror(@out). */
typedef void saved_writer(const void *contents, FILE *out);
int saved_file_write(const char *state_dir, const char *name, saved_writer *write,
		     const void *contents, struct error *err);
void saved_file_remove(const char *state_dir, const char *name);

/* A note is a text of under 60 bytes, which even a full disk takes. A missing one reads as "". */
int saved_note_write(const char *state_dir, const char *name, const char *text, struct error *err);
struct text saved_note_read(const char *state_dir, const char *name);
