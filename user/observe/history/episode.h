/* SPDX-License-Identifier: MIT */
/* An episode is a stretch of time in which one source was limited by one rule, or was banned. */
#pragma once

#include <stdlib.h>

#include "config/prefix/prefix.h"

/* These numbers are stored. */
enum episode_kind {
	EPISODE_LIMITED,
	EPISODE_BANNED,
	EPISODE_AUTO_BANNED,
	EPISODE_OBSERVED, /* It would have been limited but for `observe`. */
	EPISODE_KINDS,
};

#define EPISODE_OF_A_BAN "ban" /* in place of a rule's name, which can never be this */

/* Times are milliseconds of Unix time. */
struct episode {
	enum episode_kind kind;
	bool has_source; /* Without one, it stands for the sources that are too many to name. */
	struct prefix source;
	char rule[HG_NAME_SIZE];
	int64_t started_ms;
	int64_t latest_ms; /* its last refusal, or the end of its ban */
	bool is_open;
	uint64_t packets; /* refused; estimated from samples */
};

static inline bool episode_is_ban(const struct episode *episode)
{
	return episode->kind == EPISODE_BANNED || episode->kind == EPISODE_AUTO_BANNED;
}

struct episodes {
	struct episode *items;
	size_t count;
};

static inline void cleanup_episodes(struct episodes *episodes)
{
	free(episodes->items);
}
