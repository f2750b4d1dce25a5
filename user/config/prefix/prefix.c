// SPDX-License-Identifier: MIT
/* Parses, prints and compares addresses, prefixes and ranges. */
#include "config/prefix/prefix.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

#include "base/keywords.h"

#define MAPPED_LENGTH 96 /* ::ffff:0:0/96 */

static unsigned int family_bits(enum hg_family family)
{
	return family == HG_IPV4 ? 32 : 128;
}

static address_t host_mask(enum hg_family family, unsigned int length)
{
	unsigned int host_bits = family_bits(family) - length;

	return host_bits ? ~(address_t)0 >> (128 - host_bits) : 0;
}

struct prefix prefix_shorten(const struct prefix *prefix, unsigned int length)
{
	struct prefix shorter = *prefix;

	if (length < prefix->length)
		shorter.length = length;
	shorter.address &= ~host_mask(shorter.family, shorter.length);
	return shorter;
}

struct prefix prefix_from_bytes(enum hg_family family, const void *bytes, unsigned int length)
{
	struct prefix host = { .family = family, .length = family_bits(family) };

	for (unsigned int i = 0; i < host.length / 8U; i++)
		host.address = host.address << 8 | ((const uint8_t *)bytes)[i];
	return prefix_shorten(&host, length);
}

void prefix_to_bytes(const struct prefix *prefix, void *bytes)
{
	unsigned int size = family_bits(prefix->family) / 8;

	for (unsigned int i = 0; i < size; i++)
		((uint8_t *)bytes)[i] = prefix->address >> (size - 1 - i) * 8;
}

struct range prefix_range(const struct prefix *prefix)
{
	return (struct range){
		.first = prefix->address,
		.last = prefix->address | host_mask(prefix->family, prefix->length),
		.family = prefix->family,
	};
}

bool prefix_equal(const struct prefix *a, const struct prefix *b)
{
	return a->family == b->family && a->length == b->length && a->address == b->address;
}

bool prefix_contains(const struct prefix *outer, const struct prefix *inner)
{
	struct prefix shorter = prefix_shorten(inner, outer->length);

	return prefix_equal(outer, &shorter);
}

bool range_contains(const struct range *outer, const struct range *inner)
{
	return outer->family == inner->family && outer->first <= inner->first &&
	       inner->last <= outer->last;
}

bool range_overlaps(const struct range *a, const struct range *b)
{
	return a->family == b->family && a->first <= b->last && b->first <= a->last;
}

static bool parse_address(const char *text, size_t length, struct prefix *out)
{
	enum hg_family family = memchr(text, ':', length) ? HG_IPV6 : HG_IPV4;
	struct text address;
	uint8_t bytes[16];

	if (!copy_trimmed(text, length, &address) ||
	    inet_pton(family == HG_IPV4 ? AF_INET : AF_INET6, address.s, bytes) != 1)
		return false;
	*out = prefix_from_bytes(family, bytes, family_bits(family));
	return true;
}

static bool is_mapped(const struct prefix *prefix)
{
	return prefix->family == HG_IPV6 && prefix->address >> 32 == 0xffff;
}

static struct prefix unmapped(struct prefix prefix)
{
	if (!is_mapped(&prefix))
		return prefix;
	return (struct prefix){ (uint32_t)prefix.address, HG_IPV4, prefix.length - MAPPED_LENGTH };
}

static bool has_leading_zero(const char *text)
{
	for (const char *zero = text; (zero = strchr(zero, '0')); zero++)
		if ((zero == text || zero[-1] == '.') && zero[1] >= '0' && zero[1] <= '9')
			return true;
	return false;
}

static int fail_address(const char *text, struct error *err)
{
	const char *remedy = "write one such as 192.0.2.1, 192.0.2.0/24 or 2001:db8::/32";

	if (strchr(text, '.') && has_leading_zero(text))
		remedy = "remove the leading zeros, which some programs read as octal";
	else if (strchr(text, '%'))
		remedy = "remove the zone, from the % on";
	return fail(err, EINVAL, "%s is not an address or a prefix; %s", quoted(text).s, remedy);
}

int prefix_parse(const char *text, struct prefix *out, struct error *err)
{
	const char *slash = strchrnul(text, '/');
	unsigned int shortest;
	struct prefix host;
	struct text digits;
	uint64_t length;

	if (!parse_address(text, slash - text, &host))
		return fail_address(text, err);
	shortest = is_mapped(&host) ? MAPPED_LENGTH : 0;
	if (!*slash)
		length = host.length;
	else if (!copy_trimmed(slash + 1, strlen(slash + 1), &digits) ||
		 !number_parse(digits.s, host.length, &length) || length < shortest)
		return fail(
			err, EINVAL,
			"%s has a bad prefix length; after the slash, write only a number from %u to %u",
			quoted(text).s, shortest, host.length);
	*out = unmapped(prefix_shorten(&host, length));
	return 0;
}

int range_parse(const char *text, struct range *out, struct error *err)
{
	const char *dash = strchr(text, '-');
	struct prefix first, last;

	if (!dash) {
		int rc = prefix_parse(text, &first, err);

		if (!rc)
			*out = prefix_range(&first);
		return rc;
	}
	if (!parse_address(text, dash - text, &first) ||
	    !parse_address(dash + 1, strlen(dash + 1), &last))
		return has_leading_zero(text) && strchr(text, '.') ?
			       fail_address(text, err) :
			       fail(err, EINVAL,
				    "%s is not an address, a prefix or a range; write one such as 192.0.2.0/24 or 192.0.2.10-192.0.2.20",
				    quoted(text).s);
	first = unmapped(first);
	last = unmapped(last);
	if (first.family != last.family)
		return fail(err, EINVAL, "range %s mixes IPv4 and IPv6; write one range for each",
			    quoted(text).s);
	if (first.address > last.address)
		return fail(err, EINVAL, "range %s runs backwards; put the lower address first",
			    quoted(text).s);
	*out = (struct range){ .first = first.address,
			       .last = last.address,
			       .family = first.family };
	return 0;
}

static struct text number_as_address(enum hg_family family, address_t address)
{
	struct prefix host = { .address = address, .family = family };
	struct text text;
	uint8_t bytes[16];

	prefix_to_bytes(&host, bytes);
	inet_ntop(family == HG_IPV4 ? AF_INET : AF_INET6, bytes, text.s, sizeof(text.s));
	return text;
}

struct text prefix_text(const struct prefix *prefix)
{
	struct text address = number_as_address(prefix->family, prefix->address);

	if (prefix->family == HG_IPV4 && prefix->length == 32)
		return address;
	return text_format("%s/%u", address.s, prefix->length);
}

struct text range_text(const struct range *range)
{
	struct prefix prefix = { range->first, range->family, family_bits(range->family) };
	address_t hosts = range->last - range->first;

	if ((hosts & (hosts + 1)) || (range->first & hosts))
		return text_format("%s-%s", number_as_address(range->family, range->first).s,
				   number_as_address(range->family, range->last).s);
	for (; hosts; hosts >>= 1)
		prefix.length--;
	return prefix_text(&prefix);
}

struct text address_text(const struct prefix *prefix)
{
	struct text text = prefix_text(prefix);

	*strchrnul(text.s, '/') = '\0';
	return text;
}
