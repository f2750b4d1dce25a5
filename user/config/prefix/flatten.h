/* SPDX-License-Identifier: MIT */
/*
 * Turns layers of overlapping lists into the sorted addresses at which the class changes. A class
 * is a set of addresses for which every layer gives the same answer.
 */
#pragma once

#include "abi/prefix_table.h"
#include "config/prefix/list.h"

/*
 * A layer answers one question about an address: which of its lists holds it? The narrowest entry
 * wins, and the later list on a tie. A NULL list is empty.
 */
struct prefix_layer {
	const struct list *lists[HG_MAX_OVERRIDES];
	size_t list_count;
};

/* Addresses from @first up to the next boundary are in the class @class_id. */
struct boundary {
	address_t first;
	uint32_t class_id;
};

struct boundaries {
	struct boundary *items; /* the first is at address 0; none if the lists are empty */
	size_t count;
};

struct flat_lists {
	struct boundaries families[HG_FAMILIES];
	uint8_t *labels; /* as in struct prefix_table */
	size_t class_count;
};

/* Fails if memory is short, or there are over HG_MAX_CLASSES classes. @out is then unchanged. */
int prefix_flatten(const struct prefix_layer *layers, size_t layer_count, struct flat_lists *out,
		   struct error *err);
void flat_lists_release(struct flat_lists *flat);
