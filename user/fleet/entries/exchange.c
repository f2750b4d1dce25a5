// SPDX-License-Identifier: MIT
/* Schedules the exchanges with Redis and the mirror's upkeep, and handles each answer. */
#include <errno.h>
#include <sys/param.h>

#include "base/memory.h"
#include "fleet/entries/apply.h"
#include "fleet/entries/send.h"

/*
 * Unrelated entries cost far more to apply than those of one command, so the batch size adapts to
 * keep each exchange near BATCH_CPU_NS.
 */
#define MIN_BATCH 50
#define BATCH_CPU_NS (25 * NS_PER_MS)

/* A command that is partly sent waits this long for Redis to come back. */
#define PUBLISH_PATIENCE_NS (5 * NS_PER_S)

/* The mirror keeps ended entries this long, in case the wall clock goes back that far. */
#define PRUNE_AFTER_MS (INT64_C(25) * 3600 * 1000)

/* A restart, or one loss of Redis's data, makes a streak of one or two, which is no alarm. */
#define ALARMING_STREAK 4
#define NAMESAKE_STREAK_NS (3 * NS_PER_S)
#define LOSS_STREAK_NS (10 * NS_PER_S)
#define FORGETFUL_REFILL_PAUSE_NS (20 * NS_PER_MS)

static void streak_add(struct streak *streak, uint64_t now_ns, uint64_t lasts_ns)
{
	streak->count = now_ns < streak->ends_ns ? MIN(streak->count + 1, ALARMING_STREAK) : 1;
	streak->ends_ns = now_ns + lasts_ns;
}

static bool is_alarming(const struct streak *streak, uint64_t now_ns)
{
	return streak->count == ALARMING_STREAK && now_ns < streak->ends_ns;
}

static void schedule(struct control *control)
{
	const uint64_t due_ns = control->busy ?
					control->upkeep_due_ns :
					MIN(control->upkeep_due_ns, control->exchange_due_ns);

	control->hooks.wake(control->hooks.context, due_ns - MIN(due_ns, control_now_ns(control)));
}

static uint64_t cpu_ns(const struct control *control)
{
	return control->hooks.clock_ns(control->hooks.context, CLOCK_THREAD_CPUTIME_ID);
}

static void adapt_batch(struct control *control, uint64_t spent_ns, bool more_to_do)
{
	if (!more_to_do)
		control->batch_size = 2 * MIN_BATCH;
	else if (spent_ns > BATCH_CPU_NS)
		control->batch_size = MAX(control->batch_size / 2, MIN_BATCH);
	else if (spent_ns < BATCH_CPU_NS / 2)
		control->batch_size = MIN(control->batch_size * 2, CONTROL_BATCH);
}

static void exchange_failed(struct control *control, int code, const char *problem)
{
	control_outgoing_failed(control);
	control_fail_publications(control, problem, PUBLISH_PATIENCE_NS);
	/* A Redis hash slot that is migrating is not an outage. */
	control->hooks.heard(control->hooks.context, control->hosts,
			     code == -EAGAIN ? NULL : problem);
	control->exchange_due_ns = control_now_ns(control) + HEARTBEAT_NS;
}

/* Sets the mirror's clock from an answer. Returns whether Redis's clock has stepped. */
static bool update_clock(struct control *control, int64_t redis_us)
{
	struct mirror_clock *clock = mirror_clock(control->mirror);
	const bool was_set = clock->is_set;
	const uint64_t now_ns = control_now_ns(control);
	const struct clock_sample sample = {
		.sent_ms = (int64_t)(control->sent_ns / NS_PER_MS),
		.received_ms = (int64_t)(now_ns / NS_PER_MS),
		.redis_ms = redis_us / 1000,
		.wall_ms =
			(int64_t)(control->hooks.clock_ns(control->hooks.context, CLOCK_REALTIME) /
				  NS_PER_MS),
	};
	const bool stepped = mirror_clock_update(clock, &sample);

	if (stepped || !was_set)
		mirror_save_clock(control->mirror);
	control->last_answer.redis_us = redis_us;
	control->last_answer.sent_ns = control->sent_ns;
	control->last_answer.received_ns = now_ns;
	return stepped;
}

/*
 * A refill that is already running continues, and then makes one more pass from the first name. It
 * does not start over, so that every entry gets sent even to a Redis that keeps losing them.
 */
static void start_refill(struct control *control)
{
	struct refill *refill = control->outgoing.kind == SENDS_REFILL ? &control->outgoing.refill :
									 &control->refill;

	mirror_unconfirm_all(control->mirror);
	refill->passes_left = *refill->after ? 2 : 1;
}

/* Takes the new position in the log from an answer. Returns whether it has changed. */
static bool update_position(struct control *control, const struct control_answer *answer)
{
	const struct log_position old = control->position, *new = &answer->position;
	const bool lost = strcmp(new->generation.s, old.generation.s) != 0;

	if (lost)
		start_refill(control);
	if (lost && *old.generation.s)
		streak_add(&control->losses, control_now_ns(control), LOSS_STREAK_NS);
	control->position = *new;
	control->unread = answer->unread;
	return lost || new->cursor != old.cursor || new->backlog != old.backlog;
}

/* To a host that names no generation, the script sends the whole log. */
static void read_all_again(struct control *control)
{
	control->position.generation = (struct text){ "" };
}

static uint64_t next_exchange_delay_ns(const struct control *control, bool moved)
{
	/* Go on at once only while reading makes progress, or a stuck log would spin the loop. */
	if ((control->unread && moved) || control_has_changes_to_send(control) ||
	    !*control->position.generation.s)
		return 0;
	if (control->unread || !control->refill.passes_left)
		return HEARTBEAT_NS;
	return is_alarming(&control->losses, control_now_ns(control)) ? FORGETFUL_REFILL_PAUSE_NS :
									0;
}

static void take_answer(struct control *control, const redisReply *reply,
			const struct control_answer *answer)
{
	const uint64_t began_cpu_ns = cpu_ns(control);
	const bool stepped = update_clock(control, answer->redis_us);
	const bool moved = update_position(control, answer);
	size_t count;
	CLEANUP(free)
	struct entry *entries = control_wire_entries(reply, control_mirror_ms(control), &count);
	const char *local_problem = control_take_entries(control, entries, count);

	control->caught_up_once |= !control->unread;
	control->hosts = answer->hosts;
	if (answer->namesake)
		streak_add(&control->namesakes, control_now_ns(control), NAMESAKE_STREAK_NS);
	if (stepped)
		read_all_again(control);
	control->hooks.heard(control->hooks.context, control->hosts, NULL);
	control_outgoing_taken(control, answer, local_problem);

	const uint64_t next_ns = next_exchange_delay_ns(control, moved);

	adapt_batch(control, cpu_ns(control) - began_cpu_ns, next_ns < HEARTBEAT_NS);
	control->exchange_due_ns = control_now_ns(control) + next_ns;
}

static void on_answer(void *context, int code, const redisReply *reply)
{
	struct control *control = context;
	struct control_answer answer;

	if (code)
		exchange_failed(control, code, redis_error(control->redis));
	else if (!control_wire_read(reply, &answer))
		exchange_failed(control, -EIO,
				"Redis sent an answer that its script cannot have made");
	else
		take_answer(control, reply, &answer);
	control->busy = false;
	schedule(control);
}

static void exchange(struct control *control)
{
	control_choose_outgoing(control);

	const struct control_request request = {
		.config = control->config,
		.digest = control->hooks.digest(control->hooks.context),
		.instance = control->instance,
		.position = &control->position,
		/* Read at least as many as are sent, to keep up with hosts that do the same. */
		.page_size = MAX(control->batch_size, control->outgoing.change_count),
		.entries = control->outgoing.entries,
		.count = control->outgoing.count,
		.now_ms = control_mirror_ms(control),
	};

	control->sent_ns = control_now_ns(control);

	int code = control_wire_send(control->redis, &request, on_answer, control);

	control->busy = !code;
	if (code == -EINPROGRESS) {
		control_outgoing_failed(control);
		control->exchange_due_ns = control->sent_ns + HEARTBEAT_NS / 10;
	} else if (code) {
		exchange_failed(control, code, redis_error(control->redis));
	} else if (control->outgoing.publication && control->outgoing.count) {
		control->outgoing.publication->started = true;
	}
}

/*
 * Repairs and prunes the mirror, and retries unapplied entries. This needs no Redis, so a host
 * recovers from a full disk during an outage too.
 */
static void run_upkeep(struct control *control)
{
	const enum mirror_recovery recovery = mirror_recover(control->mirror);
	const bool has_more_work = control_retry_unapplied(control) || recovery != MIRROR_IDLE;

	control->reopened |= recovery == MIRROR_REOPENED;
	if (control->caught_up_once && !control->refill.passes_left)
		mirror_prune(control->mirror, control_mirror_ms(control) - PRUNE_AFTER_MS);
	control->upkeep_due_ns =
		control_now_ns(control) + (has_more_work ? NS_PER_MS : HEARTBEAT_NS);
}

void control_run(struct control *control)
{
	const uint64_t now_ns = control_now_ns(control);

	if (now_ns >= control->upkeep_due_ns)
		run_upkeep(control);
	if (!control->busy && now_ns >= control->exchange_due_ns) {
		if (TAKE(control->reopened, false))
			read_all_again(control);
		exchange(control);
	}
	schedule(control);
}

int64_t control_now_ms(const struct control *control)
{
	return control_mirror_ms(control);
}

struct control_health control_health(const struct control *control)
{
	const uint64_t now_ns = control_now_ns(control);

	return (struct control_health){ .unread = control->unread,
					.unapplied = control->unapplied.count,
					.unapplied_cause = control->unapplied_cause.text,
					.first_unapplied = control->unapplied.first,
					.refilling = control->refill.passes_left,
					.redis_forgets = is_alarming(&control->losses, now_ns),
					.has_namesake = is_alarming(&control->namesakes, now_ns) };
}

int control_list_hosts(struct control *control, redis_done *done, void *context)
{
	return control_wire_list_hosts(control->redis, control->config, done, context);
}

struct control *control_start(struct redis *redis, struct mirror *mirror,
			      const struct fleet_config *config, const struct control_hooks *hooks)
{
	struct control *control = xcalloc(1, sizeof(*control));

	control->redis = redis;
	control->mirror = mirror;
	control->config = config;
	control->hooks = *hooks;
	control->batch_size = 2 * MIN_BATCH;
	arc4random_buf(&control->instance, sizeof(control->instance));
	TAILQ_INIT(&control->publications);
	schedule(control);
	return control;
}

void control_free(struct control *control)
{
	control_stop_publications(control);
	if (mirror_clock(control->mirror)->is_set)
		mirror_save_clock(control->mirror);
	cleanup_name_queue(&control->to_derive);
	cleanup_name_queue(&control->unapplied);
	free(control->outgoing.entries);
	free(control);
}
