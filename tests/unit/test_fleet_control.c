// SPDX-License-Identifier: MIT
/* What the fleet has acknowledged ends up in force on every host, whatever fails meanwhile. */
#include "control_world.h"

#define SEEDS 12 /* $HEADGATE_SEEDS asks for more */
#define SHORT_MS 2000
#define HOUR_MS (3600 * INT64_C(1000))

enum outcome {
	FREE = 1,
	BANNED = 2,
};

/* For each ban, the outcomes that are right once every short ban has ended. */
static unsigned int allowed[PREFIXES][OWNERS];
static bool busy[PREFIXES]; /* commands on one prefix do not overlap, so they have an order */
static int64_t last_issued_us[PREFIXES][OWNERS]; /* when the owner last gave a command */
static unsigned int acknowledged;

struct command {
	struct host *host;
	unsigned int first, count, owner;
	int64_t lasts_ms;
	const char *reason; /* or NULL */
};

static bool is_banned(const struct host *host, unsigned int prefix, unsigned int owner)
{
	return host->banned_until_ms[prefix][owner] > world.ms;
}

static void get_change(void *context, size_t index, struct entry_change *out)
{
	const struct command *command = context;

	snprintf(out->name, sizeof(out->name), command->owner ? "ban %zu %u" : "ban %zu",
		 command->first + index, command->owner);
	snprintf(out->text, sizeof(out->text), "%s", command->reason ?: "");
	out->lasts_ms = command->lasts_ms;
	out->only_extends = command->lasts_ms;
}

/* An owner's ban that the issuer has never seen can outlive a lift that is itself replaced. */
static void expect_owners_lifted(const struct command *command, unsigned int prefix, bool certain)
{
	for (unsigned int owner = 1; owner < OWNERS; owner++) {
		struct entry entry;

		if (certain &&
		    mirror_find(command->host->mirror, text_format("ban %u %u", prefix, owner).s,
				&entry) &&
		    entry.version > last_issued_us[prefix][owner])
			allowed[prefix][owner] = 0;
		allowed[prefix][owner] |= FREE;
	}
}

static void on_done(void *context, size_t changed, const char *problem)
{
	CLEANUP(free) struct command *command = context;
	const enum outcome outcome = command->lasts_ms == ENTRY_FOREVER_MS ? BANNED : FREE;
	const bool certain = !problem && !command->host->dead;

	acknowledged += certain;
	for (unsigned int i = command->first; i < command->first + command->count; i++) {
		busy[i] = false;
		if (command->lasts_ms != SHORT_MS)
			allowed[i][command->owner] =
				outcome | (certain ? 0 : allowed[i][command->owner]);
		if (!command->owner && !command->lasts_ms)
			expect_owners_lifted(command, i, certain);
		if (certain && (outcome == BANNED || !command->lasts_ms))
			assert_int_equal(is_banned(command->host, i, command->owner),
					 outcome == BANNED);
	}
}

static void issue(struct command wanted)
{
	if (!wanted.host->exchanger || memchr(&busy[wanted.first], true, wanted.count))
		return;

	struct command *command = xcalloc(1, sizeof(*command));

	*command = wanted;
	for (unsigned int i = 0; i < command->count; i++)
		last_issued_us[command->first + i][command->owner] =
			(UNIX_START_MS + world.ms) * 1000;
	memset(&busy[command->first], true, command->count);
	exchanger_publish(command->host->exchanger, &(struct change_list){ .context = command,
									   .count = command->count,
									   .get = get_change,
									   .done = on_done });
}

static void begin(uint16_t seed)
{
	for (unsigned int i = 0; i < PREFIXES * OWNERS; i++)
		allowed[i / OWNERS][i % OWNERS] = FREE;
	memset(last_issued_us, 0, sizeof(last_issued_us));
	world_start(seed);
}

static void check_prefix(unsigned int prefix, unsigned int seed)
{
	for (unsigned int owner = 0; owner < OWNERS; owner++) {
		const bool banned = is_banned(&world.hosts[0], prefix, owner);

		if (!(allowed[prefix][owner] & (banned ? BANNED : FREE)))
			fail_msg("seed %u: ban %u %u is %d", seed, prefix, owner, banned);
		for (unsigned int i = 1; i < HOSTS; i++)
			if (is_banned(&world.hosts[i], prefix, owner) != banned)
				fail_msg("seed %u: hosts differ on ban %u %u", seed, prefix, owner);
	}
}

/* Ends every fault. The last host then loses its disk, so Redis too must have everything. */
static void heal_and_check(unsigned int seed)
{
	struct host *last = &world.hosts[HOSTS - 1];

	world.loss_percent = 0;
	for (struct host *host = world.hosts; host < world.hosts + HOSTS; host++) {
		host->disk_full = host->table_full = host->dies_applying = false;
		host_start(host);
	}
	world_run(12000);
	for (unsigned int prefix = 0; prefix < PREFIXES; prefix++)
		check_prefix(prefix, seed);
	for (struct host *host = world.hosts; host < world.hosts + HOSTS; host++) {
		const struct exchanger_health health = exchanger_health(host->exchanger);

		assert_int_equal(health.unread + health.unapplied, 0);
		assert_false(health.refilling);
		assert_false(health.has_namesake);
		assert_null(mirror_problem(host->mirror));
	}

	host_kill(last);
	unlink(last->config.host);
	memset(last->banned_until_ms, 0, sizeof(last->banned_until_ms));
	host_start(last);
	world_run(500);
	for (unsigned int prefix = 0; prefix < PREFIXES; prefix++)
		check_prefix(prefix, seed);
	world_stop();
}

static void strike(struct host *host)
{
	static const char *const losses[] = { "db = {}",	"evict 'entries'", "evict 'log'",
					      "evict 'expiry'", "evict 'digests'", "fail_over()",
					      "fail_over()",	"replicate()",	   "replicate()" };

	switch (draw(10)) {
	case 0:
		return host_kill(host);
	case 1:
		host->dies_applying = true;
		return;
	case 2:
		host->disk_full = !draw(3);
		host->table_full = !draw(3);
		return;
	case 3:
		host->wall_offset_ms = ((int)draw(3) - 1) * 2 * HOUR_MS;
		return;
	case 4 ... 6:
		return host_start(host);
	default:
		control_redis_do(world.redis, losses[draw(ARRAY_SIZE(losses))]);
	}
}

static void acknowledged_changes_outlive_seeded_faults(void **state)
{
	static const int64_t lengths_ms[] = { 0, SHORT_MS, ENTRY_FOREVER_MS, ENTRY_FOREVER_MS };
	const unsigned int seeds = strtol(getenv("HEADGATE_SEEDS") ?: "0", NULL, 10) ?: SEEDS;

	for (unsigned int seed = 1; seed <= seeds; seed++) {
		begin(seed);
		world.loss_percent = draw(10);
		for (int step = 0; step < 100; step++) {
			struct command command = { .host = &world.hosts[draw(HOSTS)] };

			command.first = draw(12);
			command.count = draw(60) ? 1 : PREFIXES - command.first;
			command.owner = draw(OWNERS);
			command.lasts_ms = lengths_ms[draw(ARRAY_SIZE(lengths_ms))];
			issue(command);
			world_run(1 + draw(20));
			strike(&world.hosts[draw(HOSTS)]);
			world_run(1 + draw(draw(4) ? 20 : 600));
		}
		heal_and_check(seed);
	}
	/* The checks prove little unless many commands succeed. About 20 a seed do. */
	assert_true(acknowledged > 15 * seeds);
}

/*
 * After a failover, the new master's log passes the position of a lost ban before the only host
 * that has that ban makes its next exchange.
 */
static void a_failover_is_noticed_behind_another_hosts_change(void **state)
{
	begin(1);
	control_redis_do(world.redis, "replicate()");
	issue((struct command){ &world.hosts[0], 0, 1, 0, ENTRY_FOREVER_MS, "" });
	world_run(20);
	control_redis_do(world.redis, "fail_over()");
	issue((struct command){ &world.hosts[1], 1, 1, 0, ENTRY_FOREVER_MS, "" });
	heal_and_check(0);
}

static void a_lift_covers_an_owner_that_only_an_absent_host_knows(void **state)
{
	begin(1);
	issue((struct command){ &world.hosts[0], 0, 1, 1, ENTRY_FOREVER_MS, "" });
	world_run(30);
	host_kill(&world.hosts[0]);
	control_redis_do(world.redis, "db = {}");
	issue((struct command){ &world.hosts[1], 0, 1, 0, 0, "" });
	world_run(1000);
	allowed[0][1] = FREE;
	heal_and_check(0);
}

/*
 * Plays a story on one ban, and returns how long that then has left on all hosts. Host 0 bans for
 * a day (D) or forever (F), and stops before the others have read that. Host 1 bans for a minute
 * (m) or for SHORT_MS (s), or lifts the ban (u) or every owner's (U). Host 2 bans for two hours (H)
 * and stops. Redis is emptied (-), time passes (.), host 1 stops (x), and a host starts (0 to 2).
 */
static int64_t left_ms_after(const char *story, unsigned int owner)
{
	static const char letters[] = "DFmsuUH";
	const struct command commands[] = {
		{ &world.hosts[0], 0, 1, owner, 24 * HOUR_MS, "" },
		{ &world.hosts[0], 0, 1, owner, ENTRY_FOREVER_MS, "" },
		{ &world.hosts[1], 0, 1, owner, 60000, "" },
		{ &world.hosts[1], 0, 1, owner, SHORT_MS, "" },
		{ &world.hosts[1], 0, 1, owner, 0, "" },
		{ &world.hosts[1], 0, 1, 0, 0, "" },
		{ &world.hosts[2], 0, 1, owner, 2 * HOUR_MS, "" },
	};

	begin(1);
	for (const char *step = story; *step; step++) {
		if (strchr(letters, *step)) {
			const struct command command = commands[strchr(letters, *step) - letters];

			for (issue(command); busy[0];)
				world_run(1);
			if (command.host != &world.hosts[1])
				host_kill(command.host);
		} else if (*step == '-') {
			control_redis_do(world.redis, "db = {}");
		} else if (*step == '.') {
			world_run(SHORT_MS + 500);
		} else if (*step == 'x') {
			host_kill(&world.hosts[1]);
		} else {
			host_start(&world.hosts[*step - '0']);
		}
	}
	for (struct host *host = world.hosts; host < world.hosts + HOSTS; host++)
		host_start(host);
	world_run(1000);

	const int64_t until_ms = world.hosts[0].banned_until_ms[0][owner];

	for (struct host *host = world.hosts; host < world.hosts + HOSTS; host++)
		assert_true(llabs(host->banned_until_ms[0][owner] - until_ms) < 100);
	world_stop();
	return until_ms > world.ms ? until_ms - world.ms : 0;
}

static void only_a_lift_shortens_a_ban_that_redis_has_lost(void **state)
{
	static const struct {
		const char *story;
		int64_t lasts_ms;
	} cases[] = {
		{ "D-m", 24 * HOUR_MS },     { "F-m", ENTRY_FOREVER_MS },
		{ "D-s.", 24 * HOUR_MS },    { "D-m-m-m", 24 * HOUR_MS },
		{ "D-m-x10", 24 * HOUR_MS }, { "D-mx-0.", 24 * HOUR_MS },
		{ "D-H-m2.", 24 * HOUR_MS }, { "D-H-m0.", 24 * HOUR_MS },
		{ "u.D-m", 24 * HOUR_MS },   { "D.um", 60000 },
		{ "D.u-m", 60000 },	     { "D-um", 60000 },
		{ "D-um-m-.", 60000 },	     { "D.us.-m", 60000 },
		{ "D-Um", 60000 },	     { "D-mu", 0 },
	};

	for (unsigned int owner = 0; owner < 2; owner++)
		for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
			const int64_t left_ms = left_ms_after(cases[i].story, owner);

			if (llabs(left_ms - cases[i].lasts_ms) > 10000)
				fail_msg("%s, owner %u: %lld ms are left", cases[i].story, owner,
					 (long long)left_ms);
		}
}

static void a_step_of_rediss_clock_loses_and_revives_nothing(void **state)
{
	for (int direction = -1; direction <= 1; direction += 2) {
		begin(1);
		issue((struct command){ &world.hosts[0], 0, 2, 0, HOUR_MS, "" });
		world_run(100);
		issue((struct command){ &world.hosts[1], 1, 1, 0, 0, "" });
		issue((struct command){ &world.hosts[2], 2, 1, 0, SHORT_MS, "" });
		world_run(2 * (int64_t)SHORT_MS);
		world.redis_offset_ms = 2 * HOUR_MS * direction;
		control_redis_do(world.redis, "db = {}");
		world_run(1000);
		for (struct host *host = world.hosts; host < world.hosts + HOSTS; host++) {
			assert_in_range(host->banned_until_ms[0][0] - world.ms, HOUR_MS - 6000,
					HOUR_MS - 4000);
			assert_false(is_banned(host, 1, 0) || is_banned(host, 2, 0));
		}
		world_stop();
	}
}

#define LONG_BATCHES 4

/* A `ban` or `unban` of several batches. Each batch has one ban, and is filled up with trust. */
struct long_command {
	int64_t lasts_ms;
	size_t changed;
};

static void get_long_change(void *context, size_t index, struct entry_change *out)
{
	snprintf(out->name, sizeof(out->name), "%s %zu", index % CONTROL_BATCH ? "trust" : "ban",
		 index % CONTROL_BATCH ?: index / CONTROL_BATCH);
	out->lasts_ms = ((struct long_command *)context)->lasts_ms;
}

static int begin_long(void *context, int64_t issued_us, struct error *err)
{
	return 0;
}

static void on_long_done(void *context, size_t changed, const char *problem)
{
	((struct long_command *)context)->changed = changed;
}

static void issue_long(struct long_command *command)
{
	exchanger_publish(world.hosts[0].exchanger,
			  &(struct change_list){ .context = command,
						 .count = (size_t)LONG_BATCHES * CONTROL_BATCH,
						 .get = get_long_change,
						 .done = on_long_done,
						 .begin = begin_long });
}

/* The `unban` comes at each phase of the `ban`'s exchanges, and Redis fails while both run. */
static void the_later_of_two_long_commands_wins_after_an_outage(void **state)
{
	for (int64_t delay_ms = 0; delay_ms < 24; delay_ms += 2) {
		struct long_command ban = { .lasts_ms = ENTRY_FOREVER_MS }, unban = { 0 };
		struct entry first = { 0 };

		begin(1);
		host_kill(&world.hosts[1]);
		host_kill(&world.hosts[2]);
		issue_long(&ban);
		world_run(delay_ms);
		issue_long(&unban);
		while (!entry_is_lifted(&first)) {
			world_run(1);
			mirror_find(world.hosts[0].mirror, "ban 0", &first);
		}
		world.loss_percent = 100;
		world_run(8000);
		world.loss_percent = 0;
		world_run(2000);
		assert_true(ban.changed);
		for (unsigned int prefix = 0; prefix < LONG_BATCHES; prefix++)
			if (is_banned(&world.hosts[0], prefix, 0))
				fail_msg("after %d ms: ban %u is in force", (int)delay_ms, prefix);
		world_stop();
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_failover_is_noticed_behind_another_hosts_change),
		cmocka_unit_test(a_lift_covers_an_owner_that_only_an_absent_host_knows),
		cmocka_unit_test(only_a_lift_shortens_a_ban_that_redis_has_lost),
		cmocka_unit_test(a_step_of_rediss_clock_loses_and_revives_nothing),
		cmocka_unit_test(the_later_of_two_long_commands_wins_after_an_outage),
		cmocka_unit_test(acknowledged_changes_outlive_seeded_faults),
	};

	return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
