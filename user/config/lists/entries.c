// SPDX-License-Identifier: MIT
#include "config/lists/entries.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "base/keywords.h"

#define IPV4_DOTS 3
#define IPV6_COLONS 7
#define SHORTEST_NETMASK 8

/* What a character can be part of. */
enum {
	IN_IPV4 = 1,
	IN_ADDRESS = 2,
	IN_NAME = 4,
	IN_WORD = IN_ADDRESS | IN_NAME,
	IN_GAP = 8,
};

static const uint8_t classes[UINT8_MAX + 1] = {
	['0' ... '9'] = IN_IPV4 | IN_WORD,
	['.'] = IN_IPV4 | IN_WORD,
	['a' ... 'f'] = IN_WORD,
	['A' ... 'F'] = IN_WORD,
	[':'] = IN_ADDRESS,
	['g' ... 'z'] = IN_NAME,
	['G' ... 'Z'] = IN_NAME,
	[0x80 ... UINT8_MAX] = IN_NAME,
	['/'] = IN_NAME,
	['-'] = IN_NAME,
	['_'] = IN_NAME,
	['%'] = IN_NAME,
	['*'] = IN_NAME,
	[' '] = IN_GAP,
	['\t'] = IN_GAP,
};

static const char *skip_while(const char *at, const char *end, uint8_t class)
{
	while (at < end && classes[(uint8_t)*at] & class)
		at++;
	return at;
}

/*
 * Returns the end of what has the shape of an address at @at, or @at itself. Dates, times and
 * versions have the characters of an address, but not its shape.
 */
static const char *skip_address(const char *at, const char *end)
{
	const char *stop = skip_while(at, end, IN_IPV4);

	if (slice_count((struct slice){ at, stop }, '.') >= IPV4_DOTS && *at != '.')
		return stop;
	stop = skip_while(at, end, IN_ADDRESS);
	return memmem(at, stop - at, "::", 2) ||
			       slice_count((struct slice){ at, stop }, ':') >= IPV6_COLONS ?
		       stop :
		       at;
}

/* Returns where the text after a name and its colon starts, as in "sshd:192.0.2.1"; or NULL. */
static const char *skip_name(const char *at, const char *end)
{
	const char *colon = skip_while(at, end, IN_NAME);

	if (colon + 1 >= end || *colon != ':' || colon[1] == ':')
		return NULL;

	/* A group of an IPv6 address is no name, even if it is mistyped. */
	const bool is_group =
		isdigit((unsigned char)*at) || skip_while(at, colon, IN_ADDRESS) == colon;
	const char *digits_end = skip_while(colon + 1, end, IN_IPV4);

	return !is_group || slice_count((struct slice){ colon + 1, digits_end }, '.') >= IPV4_DOTS ?
		       colon + 1 :
		       NULL;
}

/* Returns the end of the length, netmask or last address that follows @at; or @at itself. */
static const char *skip_second_part(const char *at, const char *end)
{
	/* hosts.deny writes [2001:db8::]/32. */
	const char *sign = skip_while(at + (at < end && *at == ']'), end, IN_GAP);

	if (sign == end || (*sign != '/' && *sign != '-'))
		return at;

	const char *part = skip_while(sign + 1, end, IN_GAP), *stop = skip_address(part, end);

	if (stop == part && *sign == '/')
		stop = skip_while(part, end, IN_IPV4);
	return stop > part ? stop : at;
}

int netmask_length(const struct entry *mask)
{
	const uint32_t bits = mask->range.first, host_bits = bits >> 31 ? ~bits : bits;
	const int length = 32 - __builtin_popcount(host_bits);

	if (!mask->is_lone || mask->range.family != HG_IPV4 || !bits ||
	    (host_bits & (host_bits + 1)))
		return -1;
	return length >= SHORTEST_NETMASK ? length : -1;
}

bool entry_widen(struct entry *address, uint64_t length)
{
	const struct prefix host = { address->range.first, address->range.family,
				     address->range.family == HG_IPV4 ? 32 : 128 };

	if (!address->is_lone || !length || length > host.length)
		return false;

	const struct prefix network = prefix_shorten(&host, length);

	if (network.address != host.address)
		return false;
	address->range.last = prefix_range(&network).last;
	address->is_lone = false;
	return true;
}

bool entry_extend(struct entry *first, const struct entry *last)
{
	if (!first->is_lone || !last->is_lone || first->range.family != last->range.family ||
	    first->range.first > last->range.first)
		return false;
	first->range.last = last->range.first;
	first->is_lone = false;
	return true;
}

/* Parses @text as the rules file would, but for a netmask after the slash. */
static int parse(struct slice text, struct range *out, struct error *err)
{
	struct text copy = slice_text(text);
	char *slash = strchr(copy.s, '/');
	struct entry mask = { .is_lone = true };

	if (slash && slash[-1] == ']')
		slash[-1] = ' ';
	if (slash && strchr(slash, '.') && !range_parse(slash + 1, &mask.range, err) &&
	    netmask_length(&mask) >= 0)
		copy = text_format("%.*s/%d", (int)(slash - copy.s), copy.s, netmask_length(&mask));
	return range_parse(copy.s, out, err);
}

bool entries_exist(struct slice text)
{
	struct slice near_miss;
	struct entry entry;

	return entries_take(&text, &entry, &near_miss);
}

int entries_fail(struct slice text, struct error *err)
{
	struct range unused;

	return parse(text, &unused, err) ?:
		       fail(err, EINVAL, "%s is not an address", quoted(slice_text(text).s).s);
}

bool entries_take(struct slice *rest, struct entry *out, struct slice *near_miss)
{
	const char *const start = rest->start, *const end = rest->end;
	struct error unused;

	while (rest->start < end) {
		const char *at = rest->start;

		if (!(classes[(uint8_t)*at] & IN_WORD)) {
			rest->start++;
			continue;
		}

		/* A proxy is written as a URL, whose path is no length. */
		const bool is_host =
			at > start && at[-1] == ':' && end - at > 2 && !strncmp(at, "//", 2);

		at += is_host ? 2 : 0;

		const char *address_end = skip_address(at, end);

		if (address_end == at) {
			rest->start = skip_name(at, end) ?: skip_while(at, end, IN_WORD);
			continue;
		}

		const char *stop = is_host ? address_end : skip_second_part(address_end, end);
		const bool is_whole = stop == end || !(classes[(uint8_t)*stop] & IN_WORD) ||
				      *stop == ':' || (is_host && *stop == '/');
		const bool is_defanged = at - start > 1 && !strncmp(at - 2, ":]", 2);

		*out = (struct entry){ .text = { at, stop } };
		if (!is_whole)
			out->text.end = skip_while(stop, end, IN_WORD);
		rest->start = out->text.end;
		if (!is_whole &&
		    slice_skip(out->text, "0123456789abcdefABCDEF.:/-* ") < rest->start) {
			*near_miss = out->text;
			continue;
		}
		/* Between other words, two colons are punctuation. */
		if (stop - at == 2 && at > start + 1)
			continue;
		out->is_malformed =
			!is_whole || is_defanged || parse(out->text, &out->range, &unused);
		out->is_lone = stop == address_end && !out->is_malformed;
		return true;
	}
	return false;
}
