/* SPDX-License-Identifier: MIT */
/* Puts ranges of addresses into a presence filter; see abi/sources/presence.h. */
#pragma once

#include "config/prefix/prefix.h"
#include "match/presence_filter.h"

void presence_add_range(struct hg_presence_filter *filter, unsigned int table,
			const struct range *range);

/*
 * Makes @filter answer as @next does. XDP may add a key meanwhile, first to @next and then to
 * @filter, and that is not lost.
 */
void presence_replace(struct hg_presence_filter *filter, const struct hg_presence_filter *next);
