/* SPDX-License-Identifier: MIT */
/* Reads and writes the names of the fleet's entries for bans and trust. */
#pragma once

#include "control/bans/change.h"

struct ban_name {
	enum ban_trust_kind kind;
	struct prefix prefix;
	char owner[BAN_OWNER_SIZE]; /* "" if it has none */
	uint64_t host;		    /* see struct ban_trust_change */
};

void ban_name_write(const struct ban_name *name, char out[ENTRY_NAME_SIZE]);

/* Returns false for any other entry, and for a spelling that no command could lift. */
bool ban_name_read(const char *text, struct ban_name *out);
