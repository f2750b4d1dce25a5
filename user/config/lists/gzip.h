/* SPDX-License-Identifier: MIT */
/* Unpacks gzip in memory, with zlib. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/*
 * If *@data is gzip, frees it and puts what it holds in its place, followed by a NUL. Past
 * @max_bytes it stops, and returns -EFBIG without a text.
 */
int gzip_unpack(char **data, size_t *size, size_t max_bytes, struct error *err);
