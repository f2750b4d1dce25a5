/* SPDX-License-Identifier: MIT */
/*
 * Holds the rules file, the included files and the list files that a config was read from, and owns
 * the memory that the config points to. Each file is read once and kept, so that a snapshot holds
 * exactly the bytes that were validated. A struct config_files is reference-counted.
 */
#pragma once

#include "base/memory.h"
#include "config/prefix/list.h"
#include "config/yaml/disk.h"

#define FILES_MAX_INCLUDED 256
#define FILES_MAX_LISTS 256

struct config_files;

/*
 * Reads the rules file. Relative paths in it start at @base_dir, or at the file's own folder if
 * that is NULL. List files are read later, when files_list() asks for them.
 */
int files_open(const char *path, const char *base_dir, struct config_files **out,
	       struct error *err);
struct config_files *files_from_text(const char *rules);

/* Returns a copy of the rules in @files, included ones too. Its lists will be read anew. */
struct config_files *files_same_rules(const struct config_files *files);

/* Leaves every list file unread, for callers that need only the other keys. */
void files_skip_lists(struct config_files *files);
bool files_skips_lists(const struct config_files *files);

/*
 * From now on, a list file that cannot be used is taken from @copies, which must last until the
 * config has been read.
 */
void files_fall_back_on(struct config_files *files, const struct config_files *copies);

/*
 * Replaces the list at @path, which had the error @fault, with its last good copy. Returns false if
 * there is no copy, or it is the same.
 */
bool files_use_copy(struct config_files *files, const char *path, const char *fault);

/* Returns a copy of all that @files has read, to parse again. Other lists are read from disk. */
struct config_files *files_reread(const struct config_files *files);

/* Takes another reference to @files, and returns it. */
struct config_files *files_hold(struct config_files *files);

/* Returns an owner for the memory of a derived config. It holds a reference to @base. */
struct config_files *files_derive(struct config_files *base);
void files_release(struct config_files *files);
DEFINE_CLEANUP(struct config_files *, files_release)

const struct file *files_rules(const struct config_files *files);

/* Returns the rules file at @index 0, then each list file, and then NULL. */
const struct file *files_at(const struct config_files *files, size_t index);

/* Returns NULL if @files, which may be NULL, has not read that list. */
const struct file *files_find_list(const struct config_files *files, const char *path);

/* Reads the files that match @pattern, unless @files is a copy, which has its own already. */
int files_include(struct config_files *files, const char *pattern, struct error *err);

/* Returns each included file, from @index 0, and then NULL. */
const struct file *files_included(const struct config_files *files, size_t index);

/* Compares the text of the rules file and of the included files. */
bool files_equal_rules(const struct config_files *a, const struct config_files *b);
bool files_equal(const struct config_files *a, const struct config_files *b);

/* Gives the list file that the rules file calls @name, and reads it if this is its first use. */
int files_list(struct config_files *files, const char *name, const struct file **out,
	       struct error *err);

/* The results of these are freed with @files. files_keep() takes over @memory, and returns it. */
const char *files_path(struct config_files *files, const char *name); /* @name, made absolute */
void *files_keep(struct config_files *files, void *memory);
struct list *files_new_list(struct config_files *files);

/* Serializes the files, for files_restore(). It leaves write errors in ferror(@out). */
void files_write_snapshot(const struct config_files *files, FILE *out);

/* Rebuilds the files from a snapshot. The result never reads the disk. */
int files_restore(const void *snapshot, size_t size, struct config_files **out, struct error *err);
