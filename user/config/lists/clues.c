// SPDX-License-Identifier: MIT
#include "config/lists/clues.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "base/keywords.h"
#include "base/memory.h"
#include "config/lists/entries.h"

#define LARGEST_COUNT (1 << 24)
#define SMALLEST_BLOCK 4

/* Each word has a blank on both sides. */
static const char *const kind_words[] = {
	[KIND_ALLOW] =
		" allow allowed allowlist accept permit pass ok whitelist whitelisted trusted good benign ",
	[KIND_DENY] =
		" deny denied denylist drop reject block blocked blocklist blacklist ban banned bad not ",
	[KIND_EXCEPTION] =
		" nomatch except exception exceptions exclude excluded exclusions del delete deleted remove removed unban unbanned expired disabled ",
};

static const char *const role_words[] = {
	[ROLE_FIRST] = " start first from begin lo low lower min ",
	[ROLE_LAST] = " end last to stop hi high upper max ",
	[ROLE_LENGTH] =
		" len length bits mask masklen masklength maskbits cidr prefix prefixlen prefixlength ",
	[ROLE_NO_SIZE] = " port score ",
};

/* Returns the index of the set that has @word, in any letter case; or 0. */
static size_t look_up(const char *const *sets, size_t count, struct slice word)
{
	char needle[sizeof(" prefixlength ")] = " ";
	size_t length = 1;

	if (word.end - word.start < 2 || word.end - word.start > (ptrdiff_t)sizeof(needle) - 3)
		return 0;
	for (; word.start < word.end; word.start++) {
		if (!isalpha((unsigned char)*word.start))
			return 0;
		needle[length++] = (char)tolower((unsigned char)*word.start);
	}
	needle[length] = ' ';
	for (size_t i = 0; i < count; i++)
		if (sets[i] && strstr(sets[i], needle))
			return i;
	return 0;
}

enum kind kind_of_word(struct slice word)
{
	return look_up(kind_words, ARRAY_SIZE(kind_words), word);
}

enum kind kind_of_name(struct slice name)
{
	enum kind kind = KIND_NONE;

	for (const char *at = name.start; !kind && at < name.end; name.start = at) {
		while (at < name.end && isupper((unsigned char)*at))
			at++;
		while (at < name.end && islower((unsigned char)*at))
			at++;
		kind = kind_of_word((struct slice){ name.start, at });
		at += at == name.start;
	}
	return kind;
}

/* "start_ip", "IP From" and "rangeStart" are the same name, once the words for an address go. */
enum role role_of_name(struct slice name)
{
	static const char *const fillers[] = { "address", "addr",    "ipv",    "ip",
					       "range",	  "network", "subnet", "net",
					       "block",	  "src",     "dst" };
	struct text letters;
	size_t length = 0;

	for (; name.start < name.end && length < sizeof(letters.s) - 1; name.start++)
		if (isalpha((unsigned char)*name.start))
			letters.s[length++] = (char)tolower((unsigned char)*name.start);
	letters.s[length] = '\0';
	if (!length)
		return ROLE_UNKNOWN;
	for (size_t i = 0; i < ARRAY_SIZE(fillers); i++) {
		char *found = strstr(letters.s, fillers[i]);

		if (found)
			memmove(found, found + strlen(fillers[i]),
				strlen(found) - strlen(fillers[i]) + 1);
	}
	if (!letters.s[0])
		return ROLE_ADDRESS;
	return look_up(role_words, ARRAY_SIZE(role_words),
		       (struct slice){ letters.s, letters.s + strlen(letters.s) });
}

static bool could_be_count(const struct range *address, uint64_t number)
{
	if (address->family != HG_IPV4 || number < 2 || number > LARGEST_COUNT)
		return false;
	/* Registries count from the start of a /24, or of a block of that size. */
	return !(uint8_t)address->first ||
	       (number >= SMALLEST_BLOCK && !((number | address->first) & (number - 1)));
}

struct size_fit size_fit_of(const struct range *address, uint64_t number)
{
	const bool is_host_length = number == (address->family == HG_IPV4 ? 32 : 128);
	struct range network = *address;

	return (struct size_fit){ could_be_count(address, number) ||
					  (!is_host_length && widen_to_prefix(&network, number)),
				  is_host_length };
}

void size_tally_add(struct size_tally *tally, struct size_fit fit, uint32_t line)
{
	tally->addresses[fit.is_host_length]++;
	tally->fitting[fit.is_host_length] += fit.fits;
	if (fit.fits && !tally->first_line)
		tally->first_line = line;
}

static bool nearly_all(size_t part, size_t whole)
{
	return part && part * 10 >= whole * 9;
}

int size_tally_check(const struct size_tally *tally, struct error *err)
{
	if (!nearly_all(tally->fitting[false], tally->addresses[false]) &&
	    !nearly_all(tally->fitting[false] + tally->fitting[true],
			tally->addresses[false] + tally->addresses[true]))
		return 0;
	return fail(
		err, EINVAL,
		"the number beside each address may be its prefix length or a count of addresses, and no option settles that; write prefixes such as 192.0.2.0/24, or remove the numbers");
}
