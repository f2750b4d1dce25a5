// SPDX-License-Identifier: MIT
/* Works out derived entries from the mirror. It sends nothing: send.c does. */
#include "fleet/entries/owners.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/memory.h"
#include "fleet/entries/ban_name.h"

#define BAN "ban "
#define TOMBSTONES_LAST_MS (INT64_C(1000) * 3600 * 24 * 365) /* as in control.lua */

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* Returns the space before the owner in @name, or NULL if @name is not that of an owned ban. */
static const char *owner_of(const char *name)
{
	return starts_with(name, BAN) ? strchr(name + strlen(BAN), ' ') : NULL;
}

/* Only there can one entry of an owner cover another. @name is a `ban PREFIX`. */
static bool is_a_64(const char *name)
{
	return strstr(name, "/64");
}

/*
 * Advances @owned to the next owner's ban of @name, and returns false after the last. Start with a
 * zeroed @owned.
 */
static bool next_owner(struct mirror *mirror, const char *name, struct entry *owned)
{
	char first[ENTRY_NAME_SIZE + 1], end[ENTRY_NAME_SIZE + 1];

	snprintf(first, sizeof(first), "%s ", name);
	snprintf(end, sizeof(end), "%s%c", name, ' ' + 1);
	return mirror_scan(mirror, *owned->name ? owned->name : first, end, owned, 1);
}

bool owners_need_deriving(struct mirror *mirror, const struct entry *entry,
			  char out[ENTRY_NAME_SIZE])
{
	const char *owner = owner_of(entry->name);

	if (!starts_with(entry->name, BAN))
		return false;
	snprintf(out, ENTRY_NAME_SIZE, "%.*s", owner ? (int)(owner - entry->name) : ENTRY_NAME_SIZE,
		 entry->name);
	return owner || next_owner(mirror, out, &(struct entry){ 0 });
}

/*
 * Versions decide whether a lift covers an owner's ban, so they must be in order across those
 * names, even if Redis's clock goes back.
 */
int64_t owners_version_floor(struct mirror *mirror, const char *name)
{
	const char *owner = owner_of(name);
	char prefix[ENTRY_NAME_SIZE];
	struct entry other = { 0 };
	int64_t version = 0;

	if (!starts_with(name, BAN))
		return 0;
	snprintf(prefix, sizeof(prefix), "%.*s", owner ? (int)(owner - name) : ENTRY_NAME_SIZE,
		 name);
	while ((!owner || is_a_64(prefix)) && next_owner(mirror, prefix, &other))
		version = MAX(version, other.version);
	/* Add one, because a 0.2.0 host may be replacing that entry now. */
	return owner && mirror_find(mirror, prefix, &other) ? MAX(version, other.version + 1) :
							      version;
}

/* Returns the version of the tombstone @name, or 0 if that is none. */
static int64_t lift_version(struct mirror *mirror, const char *name)
{
	struct entry lift;

	return mirror_find(mirror, name, &lift) && entry_is_lifted(&lift) ? lift.version : 0;
}

/* Whether @owned is for one address, and its owner has since lifted the whole /64. */
static bool is_lifted_by_owner(struct mirror *mirror, const struct entry *owned)
{
	char whole[ENTRY_NAME_SIZE];
	struct ban_name name;

	if (!ban_name_read(owned->name, &name) || !TAKE(name.host, 0))
		return false;
	ban_name_write(&name, whole);
	return lift_version(mirror, whole) > owned->version;
}

size_t owners_derive(struct mirror *mirror, const char *name, int64_t now_ms, struct entry *out,
		     size_t room)
{
	const int64_t lifted = lift_version(mirror, name);
	struct entry owned = { 0 };
	size_t count = 0;

	while ((lifted || is_a_64(name)) && count < room && next_owner(mirror, name, &owned)) {
		if (owned.expires_ms <= now_ms ||
		    (owned.version >= lifted && !is_lifted_by_owner(mirror, &owned)))
			continue;
		out[count] = (struct entry){
			.text = ENTRY_LIFTED_TEXT,
			.version = owned.version + 1,
			.keep_ms = MIN(owned.keep_ms, now_ms + TOMBSTONES_LAST_MS),
		};
		memcpy(out[count++].name, owned.name, sizeof(owned.name));
	}
	return count;
}
