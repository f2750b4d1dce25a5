// SPDX-License-Identifier: MIT
#include "fleet/entries/ban_name.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* To a host of version 0.2.0, an owner with its HOST is one more owner, which it enforces. */
#define HOST_DIGITS 16

void ban_name_write(const struct ban_name *name, char out[ENTRY_NAME_SIZE])
{
	const int length =
		snprintf(out, ENTRY_NAME_SIZE, "%s %s%s%s", ban_trust_kind_names[name->kind],
			 prefix_text(&name->prefix).s, *name->owner ? " " : "", name->owner);

	if (name->host)
		snprintf(out + length, ENTRY_NAME_SIZE - length, "#%0*" PRIx64, HOST_DIGITS,
			 name->host);
}

/* Cuts the HOST off @owner, and returns it or 0. */
static uint64_t take_host(char *owner)
{
	char *mark = strrchr(owner, '#');

	if (!mark || mark == owner || strlen(mark + 1) != HOST_DIGITS ||
	    strspn(mark + 1, "0123456789abcdef") != HOST_DIGITS)
		return 0;

	const uint64_t host = strtoull(mark + 1, NULL, 16);

	if (host)
		*mark = '\0';
	return host;
}

bool ban_name_read(const char *text, struct ban_name *out)
{
	struct text kind, prefix, owner = { "" };
	char again[ENTRY_NAME_SIZE];
	struct error ignored;

	*out = (struct ban_name){ 0 };
	if (sscanf(text, "%95s %95s %95s", kind.s, prefix.s, owner.s) < 2 ||
	    prefix_parse(prefix.s, &out->prefix, &ignored))
		return false;
	out->kind = strcmp(kind.s, ban_trust_kind_names[KIND_BAN]) ? KIND_TRUST : KIND_BAN;
	if (out->prefix.length == 64)
		out->host = take_host(owner.s);
	if (*owner.s && (out->kind != KIND_BAN || ban_owner_check(owner.s, &ignored)))
		return false;
	memcpy(out->owner, owner.s, sizeof(out->owner));
	ban_name_write(out, again);
	return !strcmp(text, again);
}
