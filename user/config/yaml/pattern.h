/* SPDX-License-Identifier: MIT */
/* Finds the files that a pattern of `include` names. */
#pragma once

#include <glob.h>
#include <stdbool.h>

#include "base/error.h"

bool pattern_has_wildcard(const char *pattern);

/*
 * Gives the paths that match, in the order of their bytes. A relative @pattern starts at @folder.
 * The caller calls globfree() on @out, even after a failure.
 */
int pattern_expand(const char *folder, const char *pattern, glob_t *out, struct error *err);

/* Returns whether @path is named like what an editor or a package manager leaves behind. */
bool path_is_leftover(const char *path);
