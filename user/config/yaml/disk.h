/* SPDX-License-Identifier: MIT */
/* Reads one rules, included or list file into memory, within its limit. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

#include "base/error.h"

#define FILES_MAX_RULES_MIB 4  /* with the files that it includes */
#define FILES_MAX_LIST_MIB 256 /* all list files together, unpacked */
#define FILES_MAX_RULES_BYTES ((size_t)FILES_MAX_RULES_MIB << 20)
#define FILES_MAX_LIST_BYTES ((size_t)FILES_MAX_LIST_MIB << 20)

struct file {
	char *path; /* absolute for a list; as given for the rules, and "" if they are built in */
	char *data; /* a NUL follows it; a list that was gzip is unpacked */
	size_t size;
	struct stat status; /* from before it was read; all zeros unless it came from the disk */
	/* If set, the list on disk had this error, and @data is its last good copy. */
	const char *fault;
	size_t entry_count; /* of a list, once it has been parsed */
	bool was_in_force;  /* The same bytes are in a snapshot, or in the rules in force. */
	bool is_suspect;    /* The fault is that it changed too much, as if it were cut short. */
	bool has_shrunk;    /* The fault is that it lost most of its addresses. */
};

/* These fill in all but the path, and the caller frees the data. @max is in bytes. */
int file_read_rules(const char *path, struct file *file, struct error *err);
int file_read_included(const char *path, size_t max, struct file *file, struct error *err);
int file_read_list(const char *path, size_t max, struct file *file, struct error *err);

/* Fails if @file was written in place while it was read, so that it may mix old and new text. */
int file_check_unchanged(const struct file *file, struct error *err);

bool file_same_bytes(const struct file *a, const struct file *b);
