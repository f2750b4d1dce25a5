/* SPDX-License-Identifier: MIT */
/*
 * Finds and lists the entries that are in force. The kernel decides which those are, and the store
 * adds each ban's owners and reasons. If the store cannot be read, bans come without them.
 */
#pragma once

#include <event2/buffer.h>

#include "base/json.h"
#include "control/bans/tables.h"

struct ban_trust_page {
	struct ban_trust_entry *entries; /* sorted; the caller frees them */
	size_t count;
	uint64_t next; /* the cursor of the next page, or 0 after the last */
};

/* bans.h describes these three, as bans_get(), bans_find() and bans_list(). */
bool ban_query_get(const struct ban_tables *tables, enum ban_trust_kind kind,
		   const struct prefix *prefix, enum origin origin, const char *owner,
		   struct ban_trust_entry *out);
bool ban_query_find(const struct ban_tables *tables, enum ban_trust_kind kind,
		    const struct prefix *prefix, struct ban_trust_entry *out);
int ban_query_list(const struct ban_tables *tables, enum ban_trust_kind kind, uint64_t cursor,
		   struct ban_trust_page *out, struct error *err);

/* Returns the cursor from which a list has all entries but IPv4 addresses and IPv6 /64s. */
uint64_t ban_query_prefixes_cursor(void);

/* Writes @page as the API shows it, with only the entries of @owner unless that is NULL. */
void ban_query_write(const struct ban_trust_page *page, enum ban_trust_kind kind, const char *owner,
		     struct evbuffer *out);
