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

static void schedule(struct exchanger *exchanger)
{
	const uint64_t due_ns = exchanger->busy ?
					exchanger->upkeep_due_ns :
					MIN(exchanger->upkeep_due_ns, exchanger->exchange_due_ns);

	exchanger->hooks.wake(exchanger->hooks.context,
			      due_ns - MIN(due_ns, exchanger_now_ns(exchanger)));
}

static uint64_t cpu_ns(const struct exchanger *exchanger)
{
	return exchanger->hooks.clock_ns(exchanger->hooks.context, CLOCK_THREAD_CPUTIME_ID);
}

static void adapt_batch(struct exchanger *exchanger, uint64_t spent_ns, bool more_to_do)
{
	if (!more_to_do)
		exchanger->batch_size = 2 * MIN_BATCH;
	else if (spent_ns > BATCH_CPU_NS)
		exchanger->batch_size = MAX(exchanger->batch_size / 2, MIN_BATCH);
	else if (spent_ns < BATCH_CPU_NS / 2)
		exchanger->batch_size = MIN(exchanger->batch_size * 2, CONTROL_BATCH);
}

static void exchange_failed(struct exchanger *exchanger, int code, const char *problem)
{
	exchanger_outgoing_failed(exchanger);
	exchanger_fail_publications(exchanger, problem, PUBLISH_PATIENCE_NS);
	/* A Redis hash slot that is migrating is not an outage. */
	exchanger->hooks.heard(exchanger->hooks.context, exchanger->hosts,
			       code == -EAGAIN ? NULL : problem);
	exchanger->exchange_due_ns = exchanger_now_ns(exchanger) + HEARTBEAT_NS;
}

/* Sets the mirror's clock from an answer. Returns whether Redis's clock has stepped. */
static bool update_clock(struct exchanger *exchanger, int64_t redis_us)
{
	struct mirror_clock *clock = mirror_clock(exchanger->mirror);
	const bool was_set = clock->is_set;
	const uint64_t now_ns = exchanger_now_ns(exchanger);
	const struct clock_sample sample = {
		.sent_ms = (int64_t)(exchanger->sent_ns / NS_PER_MS),
		.received_ms = (int64_t)(now_ns / NS_PER_MS),
		.redis_ms = redis_us / 1000,
		.wall_ms = (int64_t)(exchanger->hooks.clock_ns(exchanger->hooks.context,
							       CLOCK_REALTIME) /
				     NS_PER_MS),
	};
	const bool stepped = mirror_clock_update(clock, &sample);

	if (stepped || !was_set)
		mirror_save_clock(exchanger->mirror);
	exchanger->last_answer.redis_us = redis_us;
	exchanger->last_answer.sent_ns = exchanger->sent_ns;
	exchanger->last_answer.received_ns = now_ns;
	return stepped;
}

/*
 * A refill that is already running continues, and then makes one more pass from the first name. It
 * does not start over, so that every entry gets sent even to a Redis that keeps losing them.
 */
static void start_refill(struct exchanger *exchanger)
{
	struct refill *refill = exchanger->outgoing.kind == SENDS_REFILL ?
					&exchanger->outgoing.refill :
					&exchanger->refill;

	mirror_unconfirm_all(exchanger->mirror);
	refill->passes_left = *refill->after ? 2 : 1;
}

/* Takes the new position in the log from an answer. Returns whether it has changed. */
static bool update_position(struct exchanger *exchanger, const struct wire_answer *answer)
{
	const struct log_position old = exchanger->position, *new = &answer->position;
	const bool lost = strcmp(new->generation.s, old.generation.s) != 0;

	if (lost)
		start_refill(exchanger);
	if (lost && *old.generation.s)
		streak_add(&exchanger->losses, exchanger_now_ns(exchanger), LOSS_STREAK_NS);
	exchanger->position = *new;
	exchanger->unread = answer->unread;
	return lost || new->cursor != old.cursor || new->backlog != old.backlog;
}

/* To a host that names no generation, the script sends the whole log. */
static void read_all_again(struct exchanger *exchanger)
{
	exchanger->position.generation = (struct text){ "" };
}

static uint64_t next_exchange_delay_ns(const struct exchanger *exchanger, bool moved)
{
	/* Go on at once only while reading makes progress, or a stuck log would spin the loop. */
	if ((exchanger->unread && moved) || exchanger_has_changes_to_send(exchanger) ||
	    !*exchanger->position.generation.s)
		return 0;
	if (exchanger->unread || !exchanger->refill.passes_left)
		return HEARTBEAT_NS;
	return is_alarming(&exchanger->losses, exchanger_now_ns(exchanger)) ?
		       FORGETFUL_REFILL_PAUSE_NS :
		       0;
}

static void take_answer(struct exchanger *exchanger, const redisReply *reply,
			const struct wire_answer *answer)
{
	const uint64_t began_cpu_ns = cpu_ns(exchanger);
	const bool stepped = update_clock(exchanger, answer->redis_us);
	const bool moved = update_position(exchanger, answer);
	size_t count;
	CLEANUP(free)
	struct entry *entries = wire_entries(reply, exchanger_mirror_ms(exchanger), &count);
	const char *local_problem = exchanger_take_entries(exchanger, entries, count);

	exchanger->caught_up_once |= !exchanger->unread;
	exchanger->hosts = answer->hosts;
	if (answer->namesake)
		streak_add(&exchanger->namesakes, exchanger_now_ns(exchanger), NAMESAKE_STREAK_NS);
	if (stepped)
		read_all_again(exchanger);
	exchanger->hooks.heard(exchanger->hooks.context, exchanger->hosts, NULL);
	exchanger_outgoing_taken(exchanger, answer, local_problem);

	const uint64_t next_ns = next_exchange_delay_ns(exchanger, moved);

	adapt_batch(exchanger, cpu_ns(exchanger) - began_cpu_ns, next_ns < HEARTBEAT_NS);
	exchanger->exchange_due_ns = exchanger_now_ns(exchanger) + next_ns;
}

static void on_answer(void *context, int code, const redisReply *reply)
{
	struct exchanger *exchanger = context;
	struct wire_answer answer;

	if (code)
		exchange_failed(exchanger, code, redis_error(exchanger->redis));
	else if (!wire_read(reply, &answer))
		exchange_failed(exchanger, -EIO,
				"Redis sent an answer that its script cannot have made");
	else
		take_answer(exchanger, reply, &answer);
	exchanger->busy = false;
	schedule(exchanger);
}

static void exchange(struct exchanger *exchanger)
{
	exchanger_choose_outgoing(exchanger);

	const struct wire_request request = {
		.config = exchanger->config,
		.digest = exchanger->hooks.digest(exchanger->hooks.context),
		.instance = exchanger->instance,
		.position = &exchanger->position,
		/* Read at least as many as are sent, to keep up with hosts that do the same. */
		.page_size = MAX(exchanger->batch_size, exchanger->outgoing.change_count),
		.entries = exchanger->outgoing.entries,
		.count = exchanger->outgoing.count,
		.now_ms = exchanger_mirror_ms(exchanger),
	};

	exchanger->sent_ns = exchanger_now_ns(exchanger);

	int code = wire_send(exchanger->redis, &request, on_answer, exchanger);

	exchanger->busy = !code;
	if (code == -EINPROGRESS) {
		exchanger_outgoing_failed(exchanger);
		exchanger->exchange_due_ns = exchanger->sent_ns + HEARTBEAT_NS / 10;
	} else if (code) {
		exchange_failed(exchanger, code, redis_error(exchanger->redis));
	} else if (exchanger->outgoing.publication && exchanger->outgoing.count) {
		exchanger->outgoing.publication->started = true;
	}
}

/*
 * Repairs and prunes the mirror, and retries unapplied entries. This needs no Redis, so a host
 * recovers from a full disk during an outage too.
 */
static void run_upkeep(struct exchanger *exchanger)
{
	const enum mirror_recovery recovery = mirror_recover(exchanger->mirror);
	const bool has_more_work = exchanger_retry_unapplied(exchanger) || recovery != MIRROR_IDLE;

	exchanger->reopened |= recovery == MIRROR_REOPENED;
	if (exchanger->caught_up_once && !exchanger->refill.passes_left)
		mirror_prune(exchanger->mirror, exchanger_mirror_ms(exchanger) - PRUNE_AFTER_MS);
	exchanger->upkeep_due_ns =
		exchanger_now_ns(exchanger) + (has_more_work ? NS_PER_MS : HEARTBEAT_NS);
}

void exchanger_run(struct exchanger *exchanger)
{
	const uint64_t now_ns = exchanger_now_ns(exchanger);

	if (now_ns >= exchanger->upkeep_due_ns)
		run_upkeep(exchanger);
	if (!exchanger->busy && now_ns >= exchanger->exchange_due_ns) {
		if (TAKE(exchanger->reopened, false))
			read_all_again(exchanger);
		exchange(exchanger);
	}
	schedule(exchanger);
}

int64_t exchanger_now_ms(const struct exchanger *exchanger)
{
	return exchanger_mirror_ms(exchanger);
}

struct exchanger_health exchanger_health(const struct exchanger *exchanger)
{
	const uint64_t now_ns = exchanger_now_ns(exchanger);

	return (struct exchanger_health){ .unread = exchanger->unread,
					  .unapplied = exchanger->unapplied.count,
					  .unapplied_cause = exchanger->unapplied_cause.text,
					  .first_unapplied = exchanger->unapplied.first,
					  .refilling = exchanger->refill.passes_left,
					  .redis_forgets = is_alarming(&exchanger->losses, now_ns),
					  .has_namesake =
						  is_alarming(&exchanger->namesakes, now_ns) };
}

int exchanger_list_hosts(struct exchanger *exchanger, redis_done *done, void *context)
{
	return wire_list_hosts(exchanger->redis, exchanger->config, done, context);
}

struct exchanger *exchanger_start(struct redis *redis, struct mirror *mirror,
				  const struct fleet_config *config,
				  const struct exchanger_hooks *hooks)
{
	struct exchanger *exchanger = xcalloc(1, sizeof(*exchanger));

	exchanger->redis = redis;
	exchanger->mirror = mirror;
	exchanger->config = config;
	exchanger->hooks = *hooks;
	exchanger->batch_size = 2 * MIN_BATCH;
	arc4random_buf(&exchanger->instance, sizeof(exchanger->instance));
	TAILQ_INIT(&exchanger->publications);
	schedule(exchanger);
	return exchanger;
}

void exchanger_free(struct exchanger *exchanger)
{
	exchanger_stop_publications(exchanger);
	if (mirror_clock(exchanger->mirror)->is_set)
		mirror_save_clock(exchanger->mirror);
	cleanup_name_queue(&exchanger->to_derive);
	cleanup_name_queue(&exchanger->unapplied);
	free(exchanger->outgoing.entries);
	free(exchanger);
}
