/* SPDX-License-Identifier: MIT */
/*
 * A `--fleet` command that takes several exchanges with Redis has a file in the state folder until
 * Redis has all of it. So the next start can finish what a crash has left half done.
 */
#pragma once

#include "control/bans/bans.h"

/* A ban or trust command without its prefixes. In the file, they follow it. */
struct bans_order {
	char namespace[HG_NAME_SIZE];
	char owner[BAN_OWNER_SIZE], reason[BAN_REASON_SIZE];
	uint8_t kind; /* enum ban_trust_kind */
	int64_t lasts_ms;
	int64_t issued_us; /* on Redis's clock */
	uint64_t count;
};

/*
 * Writes a new file. The caller frees *@path, and removes the file once Redis has the whole
 * command.
 */
int fleet_journal_write(const char *state_dir, const struct bans_order *order,
			const struct prefix *prefixes, char **path, struct error *err);

/* A visitor must free @prefixes and @path. */
typedef void journal_visitor(void *argument, const struct bans_order *order,
			     struct prefix *prefixes, char *path);

/* Removes the files that are incomplete, or of another namespace, and visits the others. */
void fleet_journal_each(const char *state_dir, const char *namespace, journal_visitor *visit,
			void *argument);
