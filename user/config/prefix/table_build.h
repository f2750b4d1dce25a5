/* SPDX-License-Identifier: MIT */
/*
 * Compiles address lists into one table from address to class, which the XDP program walks.
 * flatten.c first resolves the lists' overlaps, and table_build.c then lays the result out as
 * abi/prefix_table.h describes.
 *
 * The rest of this folder supplies the input: prefix.c parses addresses, list.c holds the lists of
 * a rules file, and prefixes.c those of a `ban` or `trust` command. wide_entries.c warns of deny
 * entries that look like mistakes.
 */
#pragma once

#include "abi/prefix_table.h"
#include "config/prefix/flatten.h"

/*
 * Addresses that are in the same list in every layer form one class. Class 0 is in no list.
 * labels[class * layer_count + layer] is 1 + the index of that list, or 0 for none.
 */
struct prefix_table {
	struct hg_prefix_root roots[HG_FAMILIES];
	struct hg_prefix_line *lines; /* none if every list is empty */
	size_t line_count;
	uint8_t *labels;
	size_t class_count;
	size_t layer_count;
};

/* Fails if memory is short, or the lists need too many classes or lines. @out is then unchanged. */
int prefix_table_build(const struct prefix_layer *layers, size_t layer_count,
		       struct prefix_table *out, struct error *err);
void prefix_table_release(struct prefix_table *table);
