/* SPDX-License-Identifier: MIT */
/* Adds a selection up by its addresses. */
#pragma once

#include "observe/floods/signature.h"

enum address_grouping {
	BY_SOURCE_ADDRESS, /* /32 and /64 */
	BY_SOURCE_NETWORK, /* /24 and /48 */
	BY_DESTINATION_ADDRESS,
	BY_NO_ADDRESS, /* All packets form one group. */
};

struct address_group {
	struct condition prefix;
	const struct hg_headers *headers; /* of one of its packets */
	double per_s;
	double peak_per_s; /* in its busiest second that has enough samples to tell; or 0 */
	size_t samples;
};

struct address_groups {
	struct address_group *items; /* the heaviest first */
	size_t count;
};

void cleanup_address_groups(struct address_groups *groups);

struct condition prefix_under(enum address_grouping grouping, const struct hg_headers *headers);
int compare_prefixes(const struct condition *a, const struct condition *b);
struct address_groups group_addresses(const struct selection *selection,
				      enum address_grouping grouping);
size_t count_sources(const struct selection *selection);

/* Returns the most that any group has sent in a second. In doubt it errs on the high side. */
double busiest_group_per_s(const struct selection *selection, enum address_grouping grouping);

/* Among pseudonyms, any source in the network of @group counts. */
bool has_source_of(const struct selection *selection, const struct address_group *group,
		   enum address_grouping grouping);

/* Replaces what a source has beyond its network by a digest under @key. */
void pseudonymize_source(struct hg_headers *headers, const struct hg_seed *key);
