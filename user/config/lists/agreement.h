/* SPDX-License-Identifier: MIT */
/* A file is one list only if it says the same of all its entries, and gives none a hidden size. */
#pragma once

#include "config/lists/record.h"

/* What a file says of an entry. Its texts must last as long as the agreement. */
struct label {
	uint32_t line;
	enum kind by_name;  /* of the command or the members that lead to the entry */
	enum kind by_value; /* of its record */
	char mark;	    /* the punctuation that starts its line, as in a diff; or 0 */
	struct slice group; /* the set or the member that it is in */
	struct slice word;  /* that makes its line an exception */
	struct slice lead;  /* the text or the members that lead to it, for an error's remedy */
};

struct agreement {
	struct label first[HG_FAMILIES];
	size_t numbered_count[2], fitting_count[2]; /* by is_host_size */
	bool has_loose_fit;
	uint32_t first_fitting_line;
};

/* Counts an entry. Returns the label of an earlier one that disagrees with it, or NULL. */
const struct label *agreement_add(struct agreement *agreement, enum hg_family family,
				  const struct label *label, struct size_fit size);

/* Fails if the numbers beside the addresses look like their sizes. */
int agreement_check_sizes(const struct agreement *agreement, struct list_reading *reading,
			  struct error *err);
