/* SPDX-License-Identifier: MIT */
/* Sorts the entries of one family, which is most of the work of compiling a long list. */
#pragma once

#include <stddef.h>

#include "config/prefix/prefix.h"

struct interval {
	address_t first, last;
	uint32_t list; /* for the caller */
};

/* Sorts by first address, in place and in linear time. */
void intervals_sort(struct interval *items, size_t count);
