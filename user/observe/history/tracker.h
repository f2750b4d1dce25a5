/* SPDX-License-Identifier: MIT */
/* Turns refusals and bans into episodes. It does no I/O, and is told the time. */
#pragma once

#include "dataplane/maps/inspect.h"
#include "observe/history/episode.h"

#define EPISODE_QUIET_MS 10000 /* An episode of a limit ends this long after its last refusal. */

struct tracker;

/* A sample of the packets that a rule or a ban has refused. */
struct refusal {
	enum episode_kind kind;	 /* EPISODE_LIMITED or EPISODE_OBSERVED */
	char rule[HG_NAME_SIZE]; /* or EPISODE_OF_A_BAN */
	/* The source spent a budget of its own. Under any other rule it may be forged. */
	bool blames_source;
	struct prefix source; /* as the rule counts it */
	struct flow flow;
	uint32_t weight;
	int64_t time_ms;
};

/* Hears of each episode when it starts, and when it ends. */
typedef void episode_handler(void *context, const struct episode *episode);

struct tracker *tracker_new(episode_handler *handler, void *context);
void tracker_free(struct tracker *tracker);

/* Takes up an episode that was open when the last daemon stopped. */
void tracker_resume(struct tracker *tracker, const struct episode *episode);

void tracker_add_refusal(struct tracker *tracker, const struct refusal *refusal);

/* Counts refusals of which there are no samples, and so no sources. */
void tracker_add_unsampled(struct tracker *tracker, enum episode_kind kind, const char *rule,
			   uint64_t packets, int64_t now_ms);

/* @ban has the kind, source, rule and times of a ban. One that was lifted ends when it starts. */
void tracker_add_ban(struct tracker *tracker, const struct episode *ban);

/* Starts and ends episodes. Call it about once a second. */
void tracker_settle(struct tracker *tracker, int64_t now_ms);

/* Returns the episodes that have changed since the last call. The caller frees them. */
struct episodes tracker_take_changes(struct tracker *tracker);

/* Makes every open episode count as changed. */
void tracker_touch_all(struct tracker *tracker);

/* Takes back @changes that could not be stored, as far as there is room, and touches all. */
void tracker_give_back(struct tracker *tracker, const struct episodes *changes);

/* Returns whether @rule has an open episode. */
bool tracker_is_limiting(const struct tracker *tracker, const char *rule);

/*
 * Gives the latest refused flow of an open episode of @rule that covers @address. Unless @since_ms
 * is 0, the episode must name its source, and have had a refusal since then.
 */
bool tracker_recall(const struct tracker *tracker, const char *rule, const struct prefix *address,
		    int64_t since_ms, struct flow *out);
