/* SPDX-License-Identifier: MIT */
/*
 * Commit-confirm, or `reload --revert-after`: the earlier rules return unless the new ones are
 * confirmed in time. The state folder has one record of it, which names the unconfirmed file and
 * the time of its revert. Once that time has passed, a start takes the earlier rules in place of
 * that file. So a revert needs no write, and no crash or full disk can confirm anything.
 */
#pragma once

#include <time.h>

#include "config/config.h"

/* Tells a rules file again, by digests. An edit changes both, and a new comment only the first. */
struct fingerprint {
	uint64_t bytes, meaning;
};

struct commit_confirm {
	enum commit_confirm_phase {
		COMMIT_CONFIRM_NONE,
		COMMIT_CONFIRM_PENDING,
		COMMIT_CONFIRM_REVERTED,
	} phase;
	/* It is zero if there is no record. It is set before the file is loaded, in any phase. */
	struct fingerprint unconfirmed;
	clockid_t clock; /* of revert_ns; it is monotonic, unless the time came from the record */
	uint64_t revert_ns;
};

/* @config is what @files were read into, or NULL if they have not been or do not parse. */
struct fingerprint fingerprint_of(const struct config_files *files, const struct config *config);
uint64_t fingerprint_digest(const char *text);
bool fingerprint_matches(struct fingerprint a, struct fingerprint b);

/* Returns the time until the revert: 0 once it is due, and FOREVER_NS if none is pending. */
uint64_t commit_confirm_left_ns(const struct commit_confirm *commit_confirm);

/* Returns what the record means now: a revert that is pending, one that has come, or nothing. */
struct commit_confirm commit_confirm_load(const char *state_dir);

/* Writes the record, or removes it. The earlier rules go as soon as they cannot be needed. */
int commit_confirm_save(const char *state_dir, const struct commit_confirm *commit_confirm,
			struct error *err);
