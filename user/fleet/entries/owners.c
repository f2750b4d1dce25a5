// SPDX-License-Identifier: MIT
/* Works out derived entries from the mirror. It sends nothing: send.c does. */
#include "fleet/entries/owners.h"

#include <stdio.h>
#include <sys/param.h>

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
	struct entry other = { 0 };
	int64_t version = 0;

	if (owner) {
		snprintf(other.name, sizeof(other.name), "%.*s", (int)(owner - name), name);
		/* Add one, because a 0.2.0 host may be replacing that entry now. */
		return mirror_find(mirror, other.name, &other) ? other.version + 1 : 0;
	}
	while (starts_with(name, BAN) && next_owner(mirror, name, &other))
		version = MAX(version, other.version);
	return version;
}

size_t owners_derive(struct mirror *mirror, const char *name, int64_t now_ms, struct entry *out,
		     size_t room)
{
	struct entry lift, owned = { 0 };
	size_t count = 0;

	if (!mirror_find(mirror, name, &lift) || !entry_is_lifted(&lift))
		return 0;
	while (count < room && next_owner(mirror, name, &owned)) {
		if (owned.expires_ms <= now_ms || owned.version >= lift.version)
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
