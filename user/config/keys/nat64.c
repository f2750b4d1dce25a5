// SPDX-License-Identifier: MIT
/* Reads and prints `nat64`. */
#include "config/schema.h"

static int read_prefix(struct reader *reader, const struct node *value, void *object)
{
	struct hg_nat64 *nat64 = object;
	struct prefix prefix;

	if (prefix_parse(value->text, &prefix, reader->err) || prefix.family != HG_IPV6 ||
	    prefix.length != HG_NAT64_LENGTH)
		return fail_value(reader, value,
				  "IPv6 prefixes of length 96, such as [\"2001:db8:64::/96\"]");
	if (nat64->count == HG_MAX_NAT64_PREFIXES)
		return fail_at(
			reader, value,
			"this prefix is past the limit of %d; those in 64:ff9b:1::/48 need not be named",
			HG_MAX_NAT64_PREFIXES);
	for (size_t i = nat64->count++; i < HG_MAX_NAT64_PREFIXES; i++)
		prefix_to_bytes(&prefix, &nat64->prefixes[i]);
	return 0;
}

int read_nat64(struct reader *reader, const struct node *value, void *nat64)
{
	return read_each(reader, value, read_prefix, nat64);
}

int write_nat64(struct writer *writer, const void *object)
{
	const struct hg_nat64 *nat64 = object;
	int list = 0;

	for (size_t i = 0; i < nat64->count; i++) {
		const struct prefix prefix = nat64_prefix_at(nat64, i);

		list = write_item(writer, list, write_text(writer, prefix_text(&prefix).s));
	}
	return list;
}
