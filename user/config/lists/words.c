// SPDX-License-Identifier: MIT
#include "config/lists/words.h"

#include <ctype.h>
#include <pthread.h>
#include <search.h>

#include "base/memory.h"

#define MAX_WORDS 512
#define LONGEST_WORD "address-group"
#define KINDS (KIND_DENY | KIND_ALLOW | KIND_EXCEPTION)
#define ROLE_SHIFT 9

static struct {
	uintptr_t meaning;
	char words[144];
} vocabulary[] = {
	{ KIND_DENY,
	  "deny denied denylist drop reject block blocked blocklist blacklist ban banned bad not" },
	{ KIND_ALLOW,
	  "allow allowed allowlist accept permit return direct pass ok whitelist whitelisted trusted good benign" },
	{ KIND_EXCEPTION,
	  "nomatch except exception exceptions exclude excluded exclusions negated" },
	{ KIND_EXCEPTION,
	  "del delete deleted remove removed unban unbanned expired disabled inactive" },
	{ WORD_YES, "true yes 1" },
	{ WORD_NO, "false no 0" },
	{ WORD_SWITCH, "enabled active blocked banned listed" },
	{ WORD_ADDS, "add -a -i" },
	{ WORD_SET, "list acl access-list prefix-list address-group network-group" },
	{ KIND_TARGET, "any any4 any6 -d daddr dst dst-address destination" },
	{ ROLE_FIRST << ROLE_SHIFT, "start first from begin lo low lower min" },
	{ ROLE_LAST << ROLE_SHIFT, "end last to stop hi high upper max" },
	{ ROLE_LENGTH << ROLE_SHIFT,
	  "len length bits masklen masklength maskbits cidr subnet prefix prefixlen prefixlength" },
	{ ROLE_MASK << ROLE_SHIFT, "mask wildcard" },
	{ ROLE_NO_SIZE << ROLE_SHIFT, "port score id asn" },
};

static struct hsearch_data meanings;

static void index_vocabulary(void)
{
	ENTRY *entry;

	if (!hcreate_r(MAX_WORDS, &meanings))
		abort();
	for (size_t i = 0; i < ARRAY_SIZE(vocabulary); i++)
		for (char *rest = vocabulary[i].words; rest;)
			if (hsearch_r((ENTRY){ .key = strsep(&rest, " ") }, ENTER, &entry,
				      &meanings))
				entry->data =
					(void *)((uintptr_t)entry->data | vocabulary[i].meaning);
}

unsigned int meaning_of(struct slice word)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	char lower[sizeof(LONGEST_WORD)] = "";
	ENTRY *entry;

	if (slice_is_empty(word) || word.end - word.start >= (ptrdiff_t)sizeof(lower))
		return 0;
	for (char *to = lower; word.start < word.end; word.start++)
		*to++ = (char)tolower((unsigned char)*word.start);
	pthread_once(&once, index_vocabulary);
	return hsearch_r((ENTRY){ .key = lower }, FIND, &entry, &meanings) ?
		       (uintptr_t)entry->data :
		       0;
}

enum kind kind_of_name(struct slice name)
{
	enum kind kind = KIND_NONE;

	for (const char *at = name.start; !kind && at < name.end; name.start = at) {
		while (at < name.end && isupper((unsigned char)*at))
			at++;
		while (at < name.end && islower((unsigned char)*at))
			at++;
		kind = meaning_of((struct slice){ name.start, at }) & KINDS;
		at += at == name.start;
	}
	return kind;
}

enum kind kind_of_value(struct slice name, struct slice value)
{
	const unsigned int meaning = meaning_of(value);

	if (meaning & WORD_YES)
		return kind_of_name(name);
	return meaning & WORD_NO && meaning_of(name) & WORD_SWITCH ? KIND_EXCEPTION :
								     meaning & KINDS;
}

/* "start_ip", "IP From" and "rangeStart" are the same name, once the words for an address go. */
enum role role_of_name(struct slice name)
{
	static const char *const fillers[] = { "address", "addr",    "ipv",    "ip",
					       "range",	  "network", "subnet", "net",
					       "block",	  "src",     "dst" };
	struct text letters = { "" };
	size_t length = 0;

	for (; name.start < name.end && length < sizeof(letters.s) - 1; name.start++)
		if (isalpha((unsigned char)*name.start))
			letters.s[length++] = (char)tolower((unsigned char)*name.start);
	if (!length)
		return ROLE_UNKNOWN;

	const enum role role = meaning_of(slice_of(letters.s)) >> ROLE_SHIFT;

	if (role)
		return role;
	for (size_t i = 0; i < ARRAY_SIZE(fillers); i++) {
		char *found = strstr(letters.s, fillers[i]);

		if (found)
			memmove(found, found + strlen(fillers[i]),
				strlen(found) - strlen(fillers[i]) + 1);
	}
	return letters.s[0] ? meaning_of(slice_of(letters.s)) >> ROLE_SHIFT : ROLE_ADDRESS;
}
