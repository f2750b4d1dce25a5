// SPDX-License-Identifier: MIT
#include "observe/history/history.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/log.h"
#include "control/api/prometheus.h"
#include "dataplane/compile/fit.h"
#include "dataplane/counters.h"
#include "dataplane/maps/auto_bans.h"
#include "observe/history/archive.h"

#define LOG_LINES_PER_MINUTE 20
#define ONGOING_MS 1000

struct history {
	struct history_options options;
	struct tracker *tracker;
	struct archive *archive;
	struct event *timer;
	bool has_news; /* An episode has started or ended since the last tick. */
	/* The packets at the last tick, by rule id. The last row is for `protect`. */
	uint64_t decided[HG_RULE_IDS + 1][HG_VERDICT_COUNT];

	uint64_t minute_ends_ns;
	uint64_t lines; /* that this minute has had, logged or not */
};

/* @time_ns is on CLOCK_MONOTONIC, as XDP's times are. */
static int64_t unix_ms_of(const struct history *history, uint64_t time_ns)
{
	return time_ns == FOREVER_NS ?
		       INT64_MAX :
		       (int64_t)((time_ns + history->options.dataplane->globals->unix_offset_ns) /
				 NS_PER_MS);
}

static int64_t now_ms(const struct history *history)
{
	return unix_ms_of(history, monotonic_ns());
}

static void end_minute_if_due(struct history *history)
{
	if (monotonic_ns() < history->minute_ends_ns)
		return;
	if (history->lines > LOG_LINES_PER_MINUTE)
		log_info("%" PRIu64 " more starts and ends of limiting were not logged%s",
			 history->lines - LOG_LINES_PER_MINUTE,
			 history->options.rules->file->history_off ?
				 "" :
				 "; `headgate history` has them");
	history->lines = 0;
}

/* Only a start says why there is no name, since a reload can change that before the end. */
static struct text sources_text(const struct config *file, const struct episode *episode)
{
	if (episode->has_source)
		return file->history_off ? text_format("a source") : prefix_text(&episode->source);
	if (!episode->is_open)
		return text_format("unnamed sources");
	return text_format(file->sampling_off ? "unnamed sources: the file has `sampling: off`" :
						"sources too light or too many to name");
}

/* Bans have log lines of their own, and what is only observed gets none. */
static void on_episode(void *context, const struct episode *episode)
{
	struct history *history = context;

	history->has_news = true;
	if (episode->kind != EPISODE_LIMITED)
		return;
	end_minute_if_due(history);
	if (!history->lines)
		history->minute_ends_ns = monotonic_ns() + NS_PER_MIN;
	if (++history->lines > LOG_LINES_PER_MINUTE)
		return;

	const struct text who = sources_text(history->options.rules->file, episode);

	if (episode->is_open)
		log_info("rule %s started limiting %s", episode->rule, who.s);
	else
		log_info("rule %s stopped limiting %s, after %s and %" PRIu64 " packet%s",
			 episode->rule, who.s,
			 text_rough_time(MAX(episode->latest_ms - episode->started_ms, 1) *
					 NS_PER_MS)
				 .s,
			 episode->packets, episode->packets == 1 ? "" : "s");
}

static enum episode_kind kind_of(enum hg_verdict verdict)
{
	return verdict == HG_PASS ? EPISODE_OBSERVED : EPISODE_LIMITED;
}

/*
 * Returns whether a packet that @rule has decided was refused, or passed only because all of
 * headgate or `protect` observes. A NULL @rule stands for `protect`.
 */
static bool is_refusal(const struct history *history, const struct hg_rule *rule,
		       enum hg_verdict verdict)
{
	return verdict != HG_PASS || !rule ||
	       (dataplane_policy(history->options.dataplane)->observe && rule->verdict != HG_PASS);
}

static void on_sample(const struct hg_sample *sample, void *argument)
{
	static const uint8_t default_lengths[HG_ADDRESS_KINDS] = { 32, 64, 128 };
	struct history *history = argument;
	const struct hg_headers *headers = &sample->headers;

	if (sample->verdict == HG_PASS && !sample->exceeded)
		return;

	const struct hg_rule *rule =
		sample_rule(dataplane_policy(history->options.dataplane), sample);

	if (!rule && sample->reason != HG_REASON_BAN && sample->reason != HG_REASON_PROTECT)
		return;
	if (!is_refusal(history, rule, sample->verdict))
		return;

	struct refusal refusal = {
		.kind = kind_of(sample->verdict),
		.rule = EPISODE_OF_A_BAN,
		.blames_source = rule && !(rule->flags & HG_RULE_ALWAYS) &&
				 rule->per.lengths[headers->address_kind],
		.flow = { .address = packet_address(headers, &headers->source),
			  .destination = packet_address(headers, &headers->destination),
			  .port = headers->port,
			  .source_port = headers->source_port,
			  .protocol = headers->protocol,
			  .traits = headers->traits,
			  .known = HG_WITH_PORT | HG_WITH_SOURCE_PORT | HG_WITH_DESTINATION },
		.weight = sample->weight,
		.time_ms = unix_ms_of(history, sample->time_ns),
	};

	refusal.source = refusal.flow.address;
	if (rule) {
		const uint8_t *lengths =
			refusal.blames_source ? rule->per.lengths : default_lengths;

		memcpy(refusal.rule, rule->name, sizeof(refusal.rule));
		refusal.source = prefix_shorten(&refusal.source, lengths[headers->address_kind]);
	} else if (sample->reason == HG_REASON_PROTECT) {
		snprintf(refusal.rule, sizeof(refusal.rule), "%s",
			 sample_reason_name(NULL, sample->reason));
		refusal.source =
			prefix_shorten(&refusal.source, default_lengths[headers->address_kind]);
	}
	tracker_add_refusal(history->tracker, &refusal);
}

static void on_ban(void *context, enum ban_trust_map map, const struct prefix *prefix,
		   const struct hg_ban_trust_entry *entry)
{
	struct history *history = context;
	const bool is_automatic = map == TABLE_AUTO_BANNED;
	struct episode ban = { .kind = is_automatic ? EPISODE_AUTO_BANNED : EPISODE_BANNED,
			       .has_source = true,
			       .source = *prefix,
			       .rule = EPISODE_OF_A_BAN,
			       .started_ms = now_ms(history) };

	if (entry && is_automatic) {
		const char *rule = ban_trust_rule_name(history->options.dataplane, entry);

		snprintf(ban.rule, sizeof(ban.rule), "%s", *rule ? rule : EPISODE_OF_A_BAN);
		ban.started_ms = unix_ms_of(history, entry->automatic.since_ns);
	}
	ban.latest_ms = entry ? unix_ms_of(history, entry->expires_ns) : ban.started_ms;
	tracker_add_ban(history->tracker, &ban);
}

/* Without samples, the counters still tell which rules refuse. */
static void read_counters(struct history *history, bool adds_refusals)
{
	const struct dataplane *dataplane = history->options.dataplane;
	const struct hg_policy *policy = dataplane_policy(dataplane);

	for (uint32_t reason = HG_REASON_PROTECT; reason < HG_REASON_RULE + policy->rule_count;
	     reason++) {
		const struct hg_rule *rule =
			reason < HG_REASON_RULE ? NULL : &policy->rules[reason - HG_REASON_RULE];
		uint64_t *before = history->decided[rule ? rule->id : HG_RULE_IDS];

		for (size_t verdict = 0; verdict < HG_VERDICT_COUNT; verdict++) {
			uint64_t packets = 0;

			for (size_t cpu = 0; cpu < dataplane->cpu_count; cpu++)
				packets += counters_of_reason(&dataplane->counters[cpu], policy,
							      reason)[verdict]
						   .packets;
			if (adds_refusals && is_refusal(history, rule, verdict) &&
			    packets > before[verdict])
				tracker_add_unsampled(history->tracker, kind_of(verdict),
						      reason_name(policy, reason),
						      packets - before[verdict], now_ms(history));
			before[verdict] = packets;
		}
	}
}

static void settle(void *context)
{
	struct history *history = context;

	sampling_drain(history->options.sampling);
	read_counters(history, history->options.rules->file->sampling_off);
	tracker_settle(history->tracker, now_ms(history));
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
	struct history *history = argument;

	settle(history);
	end_minute_if_due(history);
	archive_tick(history->archive, TAKE(history->has_news, false));
}

struct history *history_open(const struct history_options *options, struct api *api)
{
	struct history *history = xcalloc(1, sizeof(*history));

	history->options = *options;
	history->tracker = tracker_new(on_episode, history);
	history->archive = archive_new(
		&(struct archive_options){ options->events, options->rules, options->state_dir,
					   history->tracker, settle, history });
	history->timer = event_new(options->events, -1, EV_PERSIST, on_timer, history);
	api_add_routes(api, archive_routes, history->archive);
	return history;
}

/* A reboot ends the automatic bans, at some time before now. */
static void check_ban(const struct history *history, struct episode *episode)
{
	const struct dataplane *dataplane = history->options.dataplane;
	const struct prefix *source = &episode->source;
	struct hg_ban_trust_entry entry;

	if (episode->kind == EPISODE_AUTO_BANNED ?
		    auto_ban_find(dataplane, source, &entry) :
		    ban_trust_map_get(dataplane, ban_trust_map_for(HG_BANNED, source), source,
				      &entry))
		episode->latest_ms = unix_ms_of(history, entry.expires_ns);
	else
		episode->latest_ms = MIN(episode->latest_ms, now_ms(history));
}

void history_start(struct history *history, struct bans *bans)
{
	CLEANUP(episodes) struct episodes open = archive_read_open(history->archive);

	for (size_t i = 0; i < open.count; i++) {
		if (episode_is_ban(&open.items[i]) && open.items[i].has_source)
			check_ban(history, &open.items[i]);
		tracker_resume(history->tracker, &open.items[i]);
	}
	read_counters(history, false);
	sampling_listen(history->options.sampling, on_sample, history);
	bans_observe(bans, on_ban, history);
	event_add(history->timer, &(struct timeval){ .tv_sec = 1 });
}

void history_close(struct history *history)
{
	if (!history)
		return;

	const bool has_started = event_pending(history->timer, EV_TIMEOUT, NULL);

	if (has_started)
		settle(history);
	sampling_unlisten(history->options.sampling, history);
	archive_close(history->archive, has_started);
	tracker_free(history->tracker);
	event_free(history->timer);
	free(history);
}

struct archive *history_archive(const struct history *history)
{
	return history->archive;
}

bool history_recall_refusal(void *context, const char *rule, const struct prefix *address,
			    bool is_ongoing, struct flow *out)
{
	struct history *history = context;

	settle(history);
	return tracker_recall(history->tracker, rule, address,
			      is_ongoing ? now_ms(history) - ONGOING_MS : 0, out);
}

void history_report(const struct history *history, struct status *status)
{
	if (archive_problem(history->archive))
		status_warning(status, "%s", archive_problem(history->archive));
}

void history_metrics(const struct history *history, struct evbuffer *out)
{
	const struct hg_policy *policy = dataplane_policy(history->options.dataplane);
	const struct metric metric =
		metric_begin(out, "rule_limiting",
			     "1 if the rule has refused a packet in the last ten seconds.");

	for (size_t i = 0; i < policy->rule_count; i++)
		metric_add(metric, tracker_is_limiting(history->tracker, policy->rules[i].name),
			   "rule", policy->rules[i].name);
}
