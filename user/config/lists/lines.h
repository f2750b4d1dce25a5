/* SPDX-License-Identifier: MIT */
/* Reads lists that are lines of text. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/*
 * Calls @take with each line of @data, without its comment, and stops at the first error. Further
 * fields are an error, as suits a command's input. A NUL must follow @data.
 */
typedef int entry_taker(const char *entry, void *argument, struct error *err);
int lines_each_entry(const char *path, const char *data, size_t size, entry_taker *take,
		     void *argument, struct error *err);
