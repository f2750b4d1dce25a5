/* SPDX-License-Identifier: MIT */
/* Creates and removes folders, and sets files aside. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Works like `mkdir -p`. */
int make_folders(const char *path, mode_t mode, struct error *err);

/* Works like `rm -r`, but stays within one file system. */
int remove_tree(const char *path, struct error *err);

/* Renames @path to PATH.damaged-TIME. Returns that name, which the caller frees, or NULL. */
char *set_aside_damaged(const char *path);
