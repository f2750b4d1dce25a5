// SPDX-License-Identifier: MIT
#include "config/lists/agreement.h"

/* A blocklist's records say "blocked" or nothing, which is the same. */
static bool kinds_agree(const struct label *a, const struct label *b)
{
	return a->by_name == b->by_name && a->mark == b->mark &&
	       (a->by_value | KIND_DENY) == (b->by_value | KIND_DENY);
}

const struct label *agreement_add(struct agreement *agreement, enum hg_family family,
				  const struct label *label, struct size_fit size)
{
	const struct label *own = &agreement->first[family], *other = &agreement->first[!family];

	agreement->numbered_count[size.is_host_size] += size.has_number;
	agreement->fitting_count[size.is_host_size] += size.fits;
	agreement->has_loose_fit |= size.is_loose;
	if (size.fits && !agreement->first_fitting_line)
		agreement->first_fitting_line = label->line;
	if (!own->line)
		agreement->first[family] = *label;
	/* IPv4 and IPv6 often have a set or a member each. */
	if (!kinds_agree(own, label) || !slice_equals(own->group, label->group))
		return own;
	return other->line && !kinds_agree(other, label) ? other : NULL;
}

static bool nearly_all(size_t part, size_t whole)
{
	return part && part * 10 >= whole * 9;
}

/* A score or a port fits an address now and then, by chance. A size fits nearly always. */
int agreement_check_sizes(const struct agreement *agreement, struct list_reading *reading,
			  struct error *err)
{
	const size_t *fitting = agreement->fitting_count, *all = agreement->numbered_count;

	if (!nearly_all(fitting[false], all[false]) &&
	    !nearly_all(fitting[false] + fitting[true], all[false] + all[true]))
		return 0;
	error_set(
		err,
		"the number beside each address may be its prefix length or a count of addresses%s",
		agreement->has_loose_fit ?
			"; write prefixes or ranges, or if it is neither, take the address alone with `column`" :
			", and no option settles that; write prefixes such as 192.0.2.0/24, or remove the numbers");
	return reading_doubt(reading, agreement->first_fitting_line, err);
}
