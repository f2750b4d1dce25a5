// SPDX-License-Identifier: MIT
#include "observe/history/tracker.h"

#include <search.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#define MAX_OPEN 2048	   /* named episodes of limits, and as many of bans */
#define MAX_NEW_NAMES 64   /* in one settling, for each rule; more sources than that are a flood */
#define MAX_REFUSALS 4096  /* that wait for a settling */
#define MAX_UNSTORED 16384 /* ended episodes that wait for a failing disk */
/*
 * A source stands out of a flood if it has this many samples, and this part of the rule's packets.
 */
#define HEAVY_SAMPLES 5
#define HEAVY_PART 100

struct tracked {
	struct episode episode;
	struct flow flow; /* of its latest refusal */
	bool has_changed;
	LIST_ENTRY(tracked) list;
};

struct tracker {
	episode_handler *handler;
	void *context;
	void *tree; /* of the open episodes, for tsearch() */
	LIST_HEAD(, tracked) open;
	size_t named_limits, named_bans;
	struct episodes ended; /* and not yet taken */

	struct refusal *refusals;
	size_t refusal_count;
	struct episode new_bans[MAX_NEW_NAMES];
	size_t new_ban_count; /* It goes on counting when the array is full. */
};

static int compare_prefixes(const struct prefix *a, const struct prefix *b)
{
	return COMPARE(a->family, b->family)	       ?:
		       COMPARE(a->address, b->address) ?:
							 COMPARE(a->length, b->length);
}

/* The kernel has one ban of each kind on a prefix, whichever rule made it. */
static int compare_episodes(const void *left, const void *right)
{
	const struct episode *a = left, *b = right;

	return COMPARE(a->kind, b->kind)			?:
		       COMPARE(a->has_source, b->has_source)	?:
		       compare_prefixes(&a->source, &b->source) ?:
		       (episode_is_ban(a) ? 0 : strcmp(a->rule, b->rule));
}

static struct tracked *find(const struct tracker *tracker, const struct episode *like)
{
	struct tracked **node = tfind(like, &tracker->tree, compare_episodes);

	return node ? *node : NULL;
}

static size_t *named_count(struct tracker *tracker, const struct episode *episode)
{
	return episode_is_ban(episode) ? &tracker->named_bans : &tracker->named_limits;
}

static struct tracked *insert(struct tracker *tracker, const struct episode *episode)
{
	struct tracked *tracked = xcalloc(1, sizeof(*tracked));

	tracked->episode = *episode;
	tracked->episode.is_open = tracked->has_changed = true;
	if (!tsearch(tracked, &tracker->tree, compare_episodes))
		memory_exhausted();
	LIST_INSERT_HEAD(&tracker->open, tracked, list);
	*named_count(tracker, episode) += episode->has_source;
	return tracked;
}

static void forget(struct tracker *tracker, struct tracked *tracked)
{
	*named_count(tracker, &tracked->episode) -= tracked->episode.has_source;
	tdelete(tracked, &tracker->tree, compare_episodes);
	LIST_REMOVE(tracked, list);
	free(tracked);
}

/* Adds @part to its open episode, or starts one with it. */
static struct tracked *extend(struct tracker *tracker, const struct episode *part)
{
	struct tracked *tracked = find(tracker, part);

	if (!tracked) {
		tracked = insert(tracker, part);
		tracker->handler(tracker->context, &tracked->episode);
		return tracked;
	}
	tracked->episode.packets += part->packets;
	tracked->episode.latest_ms = MAX(tracked->episode.latest_ms, part->latest_ms);
	tracked->has_changed = true;
	return tracked;
}

static struct episode without_source(struct episode episode)
{
	episode.has_source = false;
	episode.source = (struct prefix){ 0 };
	return episode;
}

static int compare_rules(const struct refusal *a, const struct refusal *b)
{
	return COMPARE(a->kind, b->kind) ?: strcmp(a->rule, b->rule);
}

static int by_rule_and_source(const void *left, const void *right)
{
	const struct refusal *a = left, *b = right;

	return compare_rules(a, b)				?:
		       compare_prefixes(&a->source, &b->source) ?:
								  COMPARE(a->time_ms, b->time_ms);
}

/* The refusals of one source under one rule. */
struct run {
	struct episode sum;
	const struct refusal *latest;
	size_t samples;
};

static struct run sum_run(const struct refusal *first, const struct refusal *end)
{
	struct run run = { .sum = { .kind = first->kind,
				    .has_source = true,
				    .source = first->source,
				    .started_ms = first->time_ms } };

	memcpy(run.sum.rule, first->rule, sizeof(run.sum.rule));
	for (const struct refusal *at = first;
	     at < end && prefix_equal(&at->source, &first->source); at++) {
		run.sum.packets += at->weight;
		run.sum.latest_ms = at->time_ms;
		run.latest = at;
		run.samples++;
	}
	return run;
}

/* Counts a banned source's packets towards its narrowest ban that has an episode, if any. */
static void charge_ban(struct tracker *tracker, const struct run *run)
{
	struct episode like = run->sum;

	for (int length = run->sum.source.length; tracker->named_bans && length >= 0; length--) {
		like.source = prefix_shorten(&run->sum.source, length);
		for (like.kind = EPISODE_BANNED; episode_is_ban(&like); like.kind++) {
			struct tracked *tracked = find(tracker, &like);

			if (!tracked)
				continue;
			tracked->episode.packets += run->sum.packets;
			tracked->has_changed = true;
			return;
		}
	}
}

/* Settles the refusals of one rule, which are sorted by source. */
static void settle_rule(struct tracker *tracker, const struct refusal *first,
			const struct refusal *end)
{
	const bool is_ban = !strcmp(first->rule, EPISODE_OF_A_BAN);
	size_t new_sources = 0;
	uint64_t packets = 0;
	struct run run;

	for (const struct refusal *at = first; at < end; at += run.samples) {
		run = sum_run(at, end);
		packets += run.sum.packets;
		new_sources += !is_ban && !find(tracker, &run.sum);
	}
	for (const struct refusal *at = first; at < end; at += run.samples) {
		run = sum_run(at, end);
		if (is_ban && at->kind == EPISODE_LIMITED)
			charge_ban(tracker, &run);
		if (is_ban)
			continue;

		const bool stands_out =
			(at->blames_source && new_sources <= MAX_NEW_NAMES) ||
			(run.samples >= HEAVY_SAMPLES && run.sum.packets * HEAVY_PART >= packets);

		if (!find(tracker, &run.sum) && !(stands_out && tracker->named_limits < MAX_OPEN))
			run.sum = without_source(run.sum);
		extend(tracker, &run.sum)->flow = run.latest->flow;
	}
}

static void settle_refusals(struct tracker *tracker)
{
	CLEANUP(free) struct refusal *refusals = take_pointer(tracker->refusals);
	const size_t count = TAKE(tracker->refusal_count, 0);

	if (count)
		qsort(refusals, count, sizeof(*refusals), by_rule_and_source);
	for (size_t first = 0, end = 0; first < count; first = end) {
		while (end < count && !compare_rules(&refusals[end], &refusals[first]))
			end++;
		settle_rule(tracker, refusals + first, refusals + end);
	}
}

/* A bulk of bans is one episode, which lasts for as long as they keep coming. */
static void settle_bans(struct tracker *tracker, int64_t now_ms)
{
	const size_t count = TAKE(tracker->new_ban_count, 0);

	if (count > MAX_NEW_NAMES || (count && tracker->named_bans + count > MAX_OPEN)) {
		struct episode bulk = without_source(tracker->new_bans[0]);

		bulk.latest_ms = now_ms;
		extend(tracker, &bulk);
		return;
	}
	for (size_t i = 0; i < count; i++)
		extend(tracker, &tracker->new_bans[i])->episode.latest_ms =
			tracker->new_bans[i].latest_ms;
}

void tracker_add_refusal(struct tracker *tracker, const struct refusal *refusal)
{
	*array_append(tracker->refusals, tracker->refusal_count) = *refusal;
	if (tracker->refusal_count == MAX_REFUSALS)
		settle_refusals(tracker);
}

void tracker_add_unsampled(struct tracker *tracker, enum episode_kind kind, const char *rule,
			   uint64_t packets, int64_t now_ms)
{
	struct episode part = {
		.kind = kind, .started_ms = now_ms, .latest_ms = now_ms, .packets = packets
	};

	snprintf(part.rule, sizeof(part.rule), "%s", rule);
	extend(tracker, &part);
}

static void end(struct tracker *tracker, struct tracked *tracked)
{
	tracked->episode.is_open = false;
	tracker->handler(tracker->context, &tracked->episode);
	*array_append(tracker->ended.items, tracker->ended.count) = tracked->episode;
	forget(tracker, tracked);
}

void tracker_add_ban(struct tracker *tracker, const struct episode *ban)
{
	struct tracked *tracked = find(tracker, ban);
	const bool is_lifted = ban->latest_ms <= ban->started_ms;

	if (tracked && tracked->episode.latest_ms <= ban->started_ms)
		end(tracker, take_pointer(tracked));
	if (tracked) {
		tracked->episode.latest_ms = ban->latest_ms;
		tracked->has_changed = true;
		return;
	}
	for (size_t i = 0; i < MIN(tracker->new_ban_count, MAX_NEW_NAMES); i++) {
		if (!compare_episodes(&tracker->new_bans[i], ban)) {
			tracker->new_bans[i].latest_ms = ban->latest_ms;
			return;
		}
	}
	if (!is_lifted && tracker->new_ban_count++ < MAX_NEW_NAMES)
		tracker->new_bans[tracker->new_ban_count - 1] = *ban;
}

void tracker_settle(struct tracker *tracker, int64_t now_ms)
{
	settle_bans(tracker, now_ms);
	settle_refusals(tracker);
	for (struct tracked *tracked = LIST_FIRST(&tracker->open), *next; tracked; tracked = next) {
		const struct episode *episode = &tracked->episode;
		const bool is_one_ban = episode_is_ban(episode) && episode->has_source;

		next = LIST_NEXT(tracked, list);
		if (now_ms - (is_one_ban ? 0 : EPISODE_QUIET_MS) >= episode->latest_ms)
			end(tracker, tracked);
	}
}

struct episodes tracker_take_changes(struct tracker *tracker)
{
	struct episodes changes = TAKE(tracker->ended, (struct episodes){ 0 });
	struct tracked *tracked;

	LIST_FOREACH(tracked, &tracker->open, list)
		if (TAKE(tracked->has_changed, false))
			*array_append(changes.items, changes.count) = tracked->episode;
	return changes;
}

void tracker_touch_all(struct tracker *tracker)
{
	struct tracked *tracked;

	LIST_FOREACH(tracked, &tracker->open, list)
		tracked->has_changed = true;
}

void tracker_give_back(struct tracker *tracker, const struct episodes *changes)
{
	CLEANUP(episodes) struct episodes later = TAKE(tracker->ended, (struct episodes){ 0 });
	struct episodes *ended = &tracker->ended;

	/* The earliest are kept, because those are the ones that the file has as open. */
	for (size_t i = 0; i < changes->count && ended->count < MAX_UNSTORED; i++)
		if (!changes->items[i].is_open)
			*array_append(ended->items, ended->count) = changes->items[i];
	for (size_t i = 0; i < later.count; i++)
		*array_append(ended->items, ended->count) = later.items[i];
	tracker_touch_all(tracker);
}

bool tracker_is_limiting(const struct tracker *tracker, const char *rule)
{
	const struct tracked *tracked;

	LIST_FOREACH(tracked, &tracker->open, list)
		if (tracked->episode.kind == EPISODE_LIMITED &&
		    !strcmp(tracked->episode.rule, rule))
			return true;
	return false;
}

bool tracker_recall(const struct tracker *tracker, const char *rule, const struct prefix *address,
		    int64_t since_ms, struct flow *out)
{
	const struct tracked *tracked;

	LIST_FOREACH(tracked, &tracker->open, list) {
		const struct episode *episode = &tracked->episode;

		if (tracked->flow.known && !strcmp(episode->rule, rule) &&
		    (!since_ms || (episode->has_source && episode->latest_ms >= since_ms)) &&
		    prefix_contains(episode->has_source ? &episode->source : &tracked->flow.address,
				    address)) {
			*out = tracked->flow;
			return true;
		}
	}
	return false;
}

void tracker_resume(struct tracker *tracker, const struct episode *episode)
{
	if (!find(tracker, episode))
		insert(tracker, episode);
}

struct tracker *tracker_new(episode_handler *handler, void *context)
{
	struct tracker *tracker = xcalloc(1, sizeof(*tracker));

	tracker->handler = handler;
	tracker->context = context;
	return tracker;
}

void tracker_free(struct tracker *tracker)
{
	tdestroy(tracker->tree, free);
	cleanup_episodes(&tracker->ended);
	free(tracker->refusals);
	free(tracker);
}
