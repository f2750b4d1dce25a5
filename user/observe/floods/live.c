// SPDX-License-Identifier: MIT
#include "observe/floods/live.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/worker.h"
#include "control/api/prometheus.h"
#include "observe/floods/calm_file.h"
#include "observe/floods/in_force.h"
#include "observe/floods/learning.h"
#include "observe/floods/report.h"
#include "observe/floods/sources.h"

#define ROUNDS 3 /* of a second each; the first is still being filled */
#define ROUND_SAMPLES 4096
#define SHORTEST_ROUND_S 0.25
#define LONGEST_SAVE_GAP_S 600
#define MAX_QUESTIONS 4
#define CALM_SHED_SHARE 0.1 /* of what passes, that shared budgets may refuse in a calm second */

struct round {
	struct traffic passed, refused;
	double shed_packets; /* refused by a budget that all sources share */
	uint64_t start_ns;
};

/* One `suggest --live`, or one review of a surge, with copies of all that its thread reads. */
struct question {
	LIST_ENTRY(question) list;
	struct live_advice *live;
	struct worker *worker;
	struct api_call *call; /* NULL in a review */
	struct traffic now, calm;
	bool enforce;
	struct diagnosis diagnosis;
};

struct live_advice {
	struct live_advice_options options;
	struct event *timer;
	struct round rounds[ROUNDS]; /* the newest first */
	struct hg_seed pseudonym_key;
	LIST_HEAD(, question) questions;
	size_t question_count;

	struct calm_record record;
	struct learning learning;
	char *path;
	double saved_s; /* the record's watched_seconds at the last save */
	struct worker *saver;
	struct calm_record being_saved;
	struct error save_problem;
	bool warned;
};

static struct round new_round(void)
{
	return (struct round){ .passed.capacity = ROUND_SAMPLES,
			       .refused.capacity = ROUND_SAMPLES,
			       .start_ns = monotonic_ns() };
}

static void cleanup_round(struct round *round)
{
	cleanup_traffic(&round->passed);
	cleanup_traffic(&round->refused);
}

static void time_round(struct round *round)
{
	round->passed.seconds = (double)(monotonic_ns() - round->start_ns) / NS_PER_S;
}

/* No rule ever sees the packets that have any other reason. */
static bool can_meet_rules(const struct hg_sample *sample)
{
	return sample->reason >= HG_REASON_RULE || sample->reason == HG_REASON_ADMITTED ||
	       sample->reason == HG_REASON_PROTECT || sample->reason == HG_REASON_UNMATCHED ||
	       sample->reason == HG_REASON_TABLE_FULL ||
	       (sample->reason == HG_REASON_PAUSED && sample_is_sound(sample));
}

static void on_sample(const struct hg_sample *sample, void *argument)
{
	struct live_advice *live = argument;
	struct round *round = live->rounds;

	if (!can_meet_rules(sample))
		return;

	const struct hg_rule *rule = sample_rule(dataplane_policy(live->options.dataplane), sample);

	/* A suggested rule comes after every `always: pass`. */
	if (rule && (rule->flags & HG_RULE_ALWAYS) && !sample->exceeded &&
	    !(rule->flags & HG_RULE_DROP_OBSERVED))
		return;

	const struct packet_sample kept = {
		.packet = packet_facts_of(&sample->headers, sample->head, sample->head_bytes),
		.weight = (float)sample->weight,
		.time_ms = sample->time_ns / NS_PER_MS,
		.treatment = sample->verdict == HG_PASS ? TREATED_FREELY : TREATED_REFUSED,
		.reason = sample->reason,
	};

	traffic_add(sample->verdict == HG_PASS ? &round->passed : &round->refused, &kept);
	if (sample->verdict != HG_PASS && rule && !(rule->flags & HG_RULE_ALWAYS) &&
	    !rule->per.lengths[sample->headers.address_kind])
		round->shed_packets += sample->weight;
}

/* What passes a shared budget while it is spent is mostly the flood, so that has no rate. */
static double passing_per_s(const struct round *round)
{
	if (round->shed_packets > CALM_SHED_SHARE * round->passed.packets)
		return INFINITY;
	return round->passed.packets / fmax(round->passed.seconds, SHORTEST_ROUND_S);
}

static void remember(struct live_advice *live, struct traffic *second)
{
	CLEANUP(selection) struct selection all = selection_of_all(second);

	second->busiest_source_per_s = busiest_group_per_s(&all, BY_SOURCE_ADDRESS);
	for (size_t i = 0; i < second->count; i++)
		pseudonymize_source(&second->samples[i].packet.headers, &live->pseudonym_key);
	calm_record_add(&live->record, second);
}

static void save(void *argument)
{
	struct live_advice *live = argument;

	live->save_problem = (struct error){ "" };
	calm_file_save(&live->being_saved, live->path, &live->save_problem);
}

static void on_saved(void *argument)
{
	struct live_advice *live = argument;

	live->saver = NULL;
	cleanup_calm_record(&live->being_saved);
	if (!TAKE(live->warned, *live->save_problem.text) && live->warned)
		log_warning("%s", live->save_problem.text);
}

static void finish_saving(struct live_advice *live)
{
	worker_cancel(live->saver);
	if (live->saver)
		on_saved(live);
}

/* A young record is saved whenever it has doubled, so that a crash loses at most half of it. */
static void save_if_grown(struct live_advice *live, bool is_last_chance)
{
	const double grown_s = live->record.watched_seconds - live->saved_s;

	if (live->saver || !calm_record_is_usable(&live->record) ||
	    grown_s <= (is_last_chance ? 0 : fmin(live->saved_s, LONGEST_SAVE_GAP_S)))
		return;
	live->saved_s = live->record.watched_seconds;
	live->being_saved = calm_record_copy(&live->record);
	live->saver = worker_start(live->options.events, save, on_saved, live);
}

static void forget(struct live_advice *live)
{
	finish_saving(live);
	cleanup_calm_record(&live->record);
	live->record = (struct calm_record){ 0 };
	live->learning = (struct learning){ 0 };
	live->saved_s = 0;
	for (size_t i = 0; i < ROUNDS; i++) {
		cleanup_round(&live->rounds[i]);
		live->rounds[i] = new_round();
	}
	unlink(live->path);
}

static double rate_of(const struct round *round)
{
	const double seconds = round->passed.seconds;

	return seconds < SHORTEST_ROUND_S ?
		       -1 :
		       (round->passed.packets + round->refused.packets) / seconds;
}

/* Leaves out the rounds from before a flood began. What a rule refuses already is part of it. */
static struct traffic recent_traffic(struct live_advice *live)
{
	struct traffic recent = { .capacity = (size_t)ROUNDS * ROUND_SAMPLES };
	double highest = 0;

	sampling_drain(live->options.sampling);
	time_round(live->rounds);
	for (size_t i = 0; i < ROUNDS; i++)
		highest = fmax(highest, rate_of(&live->rounds[i]));
	for (size_t i = 0; i < ROUNDS; i++) {
		if (rate_of(&live->rounds[i]) < highest / 2)
			continue;
		traffic_append(&recent, &live->rounds[i].passed);
		traffic_append(&recent, &live->rounds[i].refused);
	}
	recent.seconds = fmax(recent.seconds, SHORTEST_ROUND_S);
	return recent;
}

static void think(void *argument)
{
	struct question *question = argument;

	question->diagnosis = diagnose(&question->now, &question->calm);
}

static void reply(struct question *question)
{
	const struct live_advice *live = question->live;
	struct diagnosis *diagnosis = &question->diagnosis;
	struct error err;

	if (!calm_record_is_usable(&live->record) && !diagnosis_has_flood(diagnosis)) {
		const int rc = fail(
			&err, EBUSY,
			"there is no record of calm traffic yet, so too little to judge by; that takes ten seconds of ordinary traffic, and until then `headgate top --by port` shows the traffic now");

		return api_finish(question->call, rc, &err);
	}
	respect_rules_in_force(diagnosis, live->options.rules->ruleset->config,
			       dataplane_policy(live->options.dataplane));
	question->call->reply = report_floods(diagnosis, question->enforce);
	api_finish(question->call, 0, NULL);
}

static void end_question(struct question *question)
{
	LIST_REMOVE(question, list);
	question->live->question_count--;
	cleanup_traffic(&question->now);
	cleanup_traffic(&question->calm);
	free(question);
}

static void answer(void *argument)
{
	struct question *question = argument;
	struct live_advice *live = question->live;
	const struct diagnosis *diagnosis = &question->diagnosis;

	if (question->call)
		reply(question);
	else
		learning_take_review(&live->learning, &live->record, diagnosis->passing_per_s,
				     diagnosis_has_rule(diagnosis));
	end_question(question);
}

static void ask(struct live_advice *live, struct api_call *call, bool enforce)
{
	struct question *question = xcalloc(1, sizeof(*question));

	*question = (struct question){ .live = live,
				       .call = call,
				       .now = recent_traffic(live),
				       .calm = calm_record_traffic(&live->record),
				       .enforce = enforce };
	note_shared_budgets(&question->now, live->options.rules->ruleset->config,
			    dataplane_policy(live->options.dataplane));
	LIST_INSERT_HEAD(&live->questions, question, list);
	live->question_count++;
	question->worker = worker_start(live->options.events, think, answer, question);
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
	struct live_advice *live = argument;
	struct round *oldest = &live->rounds[ROUNDS - 1];

	if (live->options.rules->file->sampling_off)
		return forget(live);
	sampling_drain(live->options.sampling);
	time_round(live->rounds);

	/* A flood may have begun late in a round, so the next one must be calm too. */
	const double per_s = fmax(passing_per_s(oldest), passing_per_s(oldest - 1));

	if (oldest->passed.seconds >= SHORTEST_ROUND_S &&
	    learning_is_calm(&live->learning, &live->record, per_s))
		remember(live, &oldest->passed);
	switch (learning_tick(&live->learning, &live->record, passing_per_s(live->rounds))) {
	case LEARNING_START_AGAIN:
		log_info("traffic has fallen, so the young record of calm traffic starts again");
		return forget(live);
	case LEARNING_REVIEW:
		if (!live->question_count)
			ask(live, NULL, false);
		break;
	case LEARNING_GO_ON:
		break;
	}
	cleanup_round(oldest);
	memmove(&live->rounds[1], &live->rounds[0], (ROUNDS - 1) * sizeof(*oldest));
	live->rounds[0] = new_round();
	save_if_grown(live, false);
}

static int get_suggest(struct api_call *call, struct error *err)
{
	struct live_advice *live = call->module;
	bool enforce;

	if (query_flag(&call->query, "enforce", &enforce, err))
		return -EINVAL;
	if (live->options.rules->file->sampling_off)
		return fail(
			err, EBUSY,
			"the file has `sampling: off`, so there is no record of calm traffic; `headgate top --by port` shows the traffic now");
	if (live->question_count == MAX_QUESTIONS)
		return fail(err, EBUSY, "%d others are waiting for advice; try again",
			    MAX_QUESTIONS);
	ask(live, call, enforce);
	return API_LATER;
}

static int post_relearn(struct api_call *call, struct error *err)
{
	struct live_advice *live = call->module;

	if (api_check_keys(call->body, "", err))
		return -EINVAL;
	call->reply = json_pack("{s:b}", "changed", live->record.watched_seconds > 0);
	sampling_drain(live->options.sampling);
	forget(live);
	log_info("the record of calm traffic starts again (by %s)", call->caller.s);
	return 0;
}

static const struct api_route routes[] = {
	{ EVHTTP_REQ_GET, "/v1/suggest", get_suggest, ROLE_OPERATOR },
	{ EVHTTP_REQ_POST, "/v1/suggest/relearn", post_relearn, ROLE_OPERATOR },
	{ 0 },
};

struct live_advice *live_advice_open(const struct live_advice_options *options, struct api *api)
{
	struct live_advice *live = xcalloc(1, sizeof(*live));

	live->options = *options;
	live->path = xasprintf("%s/calm.samples", options->state_dir);
	live->timer = event_new(options->events, -1, EV_PERSIST, on_timer, live);
	arc4random_buf(&live->pseudonym_key, sizeof(live->pseudonym_key));
	for (size_t i = 0; i < ARRAY_SIZE(live->pseudonym_key.multipliers); i++)
		live->pseudonym_key.multipliers[i] |= 1;
	api_add_routes(api, routes, live);
	return live;
}

void live_advice_start(struct live_advice *live)
{
	struct error err;

	if (calm_file_load(&live->record, live->path, &err))
		log_warning("%s", err.text);
	live->saved_s = live->record.watched_seconds;
	for (size_t i = 0; i < ROUNDS; i++)
		live->rounds[i] = new_round();
	sampling_listen(live->options.sampling, on_sample, live);
	event_add(live->timer, &(struct timeval){ .tv_sec = 1 });
}

void live_advice_close(struct live_advice *live)
{
	struct error err;

	if (!live)
		return;
	for (struct question *question = LIST_FIRST(&live->questions), *next; question;
	     question = next) {
		next = LIST_NEXT(question, list);
		worker_cancel(question->worker);
		if (question->call)
			api_finish(question->call, fail(&err, EBUSY, "the daemon is stopping"),
				   &err);
		end_question(question);
	}
	sampling_unlisten(live->options.sampling, live);
	finish_saving(live);
	save_if_grown(live, true);
	finish_saving(live);
	for (size_t i = 0; i < ROUNDS; i++)
		cleanup_round(&live->rounds[i]);
	cleanup_calm_record(&live->record);
	event_free(live->timer);
	free(live->path);
	free(live);
}

struct traffic live_advice_calm_traffic(const struct live_advice *live)
{
	return calm_record_traffic(&live->record);
}

double live_advice_real_per_s(const struct live_advice *live)
{
	return fmax(calm_record_level_per_s(&live->record), live->learning.approved_per_s);
}

void live_advice_metrics(const struct live_advice *live, struct evbuffer *out)
{
	const struct metric metric = metric_begin(
		out, "calm_packets_per_second",
		"The passing traffic of the busiest hour in the record of calm traffic.");

	if (calm_record_is_usable(&live->record))
		metric_add(metric, calm_record_level_per_s(&live->record));
}
