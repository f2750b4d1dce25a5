// SPDX-License-Identifier: MIT
/* Bans and trust on a real store and a fake kernel: owners, the guard, failures and crashes. */
#include <sys/wait.h>

#include "control/bans/bans.h"

#include "bans_kernel.h"
#include "support.h"

#define SOURCE "192.0.2.1"
#define LONG_LIST (BANS_AT_ONCE + 200)
#define PENDING 1

static struct event_base *events;
static struct store *store;
static struct bans *bans;
static struct dataplane dataplane;
static struct rules_in_force rules;
static struct error err;

static void start(void)
{
	static struct hg_policies policies;
	static struct hg_auto_ban_sizes sizes;

	events = event_base_new();
	store = store_open(events, "state");
	dataplane = (struct dataplane){ .pin_dir = "pins",
					.adopted[MAP_BAN_TRUST_TABLES] = true,
					.globals = &kernel->globals,
					.policies = &policies,
					.auto_ban_sizes = &sizes };

	const struct bans_options options = { events, &dataplane, store, &rules };

	assert_int_equal(bans_start(&options, &bans, &err), 0);
}

static void stop(void)
{
	bans_stop(take_pointer(bans));
	store_close(store);
	event_base_free(events);
}

static void reboot(void)
{
	stop();
	memset(kernel, 0, sizeof(*kernel));
	start();
}

static int set_up(void **folder)
{
	if (enter_scratch(folder))
		return -1;
	kernel = mmap(NULL, sizeof(*kernel), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	rules.file = load("allow: [203.0.113.0/24]\nrules: []");
	start();
	return 0;
}

static int tear_down(void **folder)
{
	stop();
	config_free(rules.file);
	munmap(kernel, sizeof(*kernel));
	return leave_scratch(folder);
}

static struct prefix parse(const char *text)
{
	struct prefix prefix;

	assert_int_equal(prefix_parse(text, &prefix, &err), 0);
	return prefix;
}

static struct prefixes one(const char *text)
{
	struct prefixes prefixes = { 0 };

	*array_append(prefixes.items, prefixes.count) = parse(text);
	return prefixes;
}

static struct text nth_address(size_t n)
{
	return text_format("10.0.%zu.%zu", n / 256, n % 256);
}

static struct prefixes first_addresses(size_t count)
{
	struct prefixes prefixes = { 0 };

	for (size_t i = 0; i < count; i++)
		*array_append(prefixes.items, prefixes.count) = parse(nth_address(i).s);
	return prefixes;
}

struct result {
	int rc;
	struct ban_trust_outcome outcome;
};

static void on_done(void *result, const struct ban_trust_change *change,
		    const struct ban_trust_outcome *outcome, int rc, const struct error *problem)
{
	*(struct result *)result = (struct result){ rc, *outcome };
	err = *problem;
}

static void submit(struct ban_trust_change change, struct result *result)
{
	change.caller = "the test";
	result->rc = PENDING;
	bans_submit(bans, &change, on_done, result);
}

static void wait_for(const struct result *result)
{
	while (result->rc == PENDING)
		event_base_loop(events, EVLOOP_ONCE);
}

static struct result run(struct ban_trust_change change)
{
	struct result result;

	submit(change, &result);
	wait_for(&result);
	return result;
}

/* A local ban, unless the members say otherwise. Without .for_ns it is lifted. */
#define CHANGE(...) ((struct ban_trust_change){ .prefixes = __VA_ARGS__ })

/* Returns the hours, rounded, for which the kernel bans or trusts exactly @text. */
static uint64_t hours_left(enum ban_trust_kind kind, const char *text)
{
	const struct prefix prefix = parse(text);
	const struct fake_slot *slot =
		fake_slot(ban_trust_map_for((enum hg_ban_trust_table)kind, &prefix), &prefix);

	return slot->present ?
		       (slot->entry.expires_ns + NS_PER_HOUR / 2 - monotonic_ns()) / NS_PER_HOUR :
		       0;
}

static void a_command_only_extends_and_counts_what_it_changed(void **state)
{
	static const struct {
		uint64_t hours, hours_left;
		size_t changed, kept;
		const char *reason, *reason_left;
	} steps[] = {
		{ 5, 5, 1, 0, NULL, "" },	  { 1, 5, 0, 1, "first", "first" },
		{ 1, 5, 0, 1, "feed", "first" },  { 5, 5, 1, 0, NULL, "first" },
		{ 9, 9, 1, 0, "again", "again" }, { 0, 0, 1, 0, NULL, NULL },
		{ 0, 0, 0, 0, NULL, NULL },	  { 1, 1, 1, 0, NULL, "" },
	};
	const struct prefix first = parse(nth_address(0).s);
	struct ban_trust_entry found;

	for (int round = 0; round < 4; round++) {
		const enum ban_trust_kind kind = round & 1 ? KIND_TRUST : KIND_BAN;
		const size_t count = round & 2 ? LONG_LIST : 1;

		for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
			const struct result result = run(CHANGE(
				first_addresses(count), .kind = kind,
				.for_ns = steps[i].hours * NS_PER_HOUR, .reason = steps[i].reason));

			assert_int_equal(result.outcome.changed, steps[i].changed * count);
			assert_int_equal(result.outcome.kept, steps[i].kept * count);
			assert_int_equal(hours_left(kind, nth_address(0).s), steps[i].hours_left);
			if (kind == KIND_BAN && bans_find(bans, kind, &first, &found))
				assert_string_equal(found.reason, steps[i].reason_left);
			stop();
			start();
		}
		run(CHANGE(first_addresses(count), .kind = kind));
	}
}

static void trust_wins_over_a_rules_ban_only_once_the_operators_has_ended(void **state)
{
	const struct prefix source = parse(SOURCE);
	const struct ban_trust_change shared =
		CHANGE(one(SOURCE), .origin = ORIGIN_FLEET, .for_ns = NS_PER_DAY,
		       .owner = AUTO_OWNER "web", .caller = "the fleet");
	struct ban_trust_change operators = shared;

	operators.owner = "";
	operators.for_ns = NS_PER_HOUR;
	bans_apply(bans, &operators, &err);
	bans_apply(bans, &shared, &err);
	for (int boots = 0; boots < 2; boots++, reboot()) {
		const struct hg_ban_trust_entry *ban = &fake_slot(TABLE_BANNED, &source)->entry;

		assert_int_equal(hours_left(KIND_BAN, SOURCE), 24);
		assert_in_range(hg_applies_until_ns(ban, true) - monotonic_ns(), NS_PER_HOUR / 2,
				NS_PER_HOUR + NS_PER_S);
	}
	free(shared.prefixes.items);
}

static void the_longest_ban_of_any_owner_or_origin_is_in_force(void **state)
{
	const struct ban_trust_change fleet = CHANGE(one(SOURCE), .origin = ORIGIN_FLEET,
						     .for_ns = NS_PER_HOUR, .caller = "the fleet");

	assert_int_equal(bans_apply(bans, &fleet, &err), 1);
	free(fleet.prefixes.items);
	run(CHANGE(one(SOURCE), .for_ns = 7 * NS_PER_HOUR, .owner = "sshd"));
	run(CHANGE(one(SOURCE), .for_ns = 3 * NS_PER_HOUR, .owner = "nginx"));
	run(CHANGE(one(SOURCE), .for_ns = 2 * NS_PER_HOUR));
	assert_int_equal(hours_left(KIND_BAN, SOURCE), 7);
	run(CHANGE(one(SOURCE), .owner = "sshd"));
	assert_int_equal(hours_left(KIND_BAN, SOURCE), 3);
	run(CHANGE(one(SOURCE)));
	assert_int_equal(hours_left(KIND_BAN, SOURCE), 1);
}

static void a_reboot_keeps_bans_with_their_details_and_loses_trust(void **state)
{
	const struct prefix inside = parse("2001:db8::1");
	struct ban_trust_entry found;
	struct ban_trust_page page;

	run(CHANGE(one("2001:db8::/48"), .for_ns = 4 * NS_PER_HOUR, .owner = "feed",
		   .reason = "scan"));
	run(CHANGE(one(SOURCE), .kind = KIND_TRUST, .for_ns = NS_PER_HOUR));
	assert_int_equal(hours_left(KIND_TRUST, SOURCE), 1);
	reboot();
	assert_int_equal(hours_left(KIND_TRUST, SOURCE), 0);
	assert_int_equal(hours_left(KIND_BAN, "2001:db8::/48"), 4);
	assert_true(bans_find(bans, KIND_BAN, &inside, &found));
	assert_string_equal(found.owner, "feed");
	assert_int_equal(bans_list(bans, KIND_BAN, 0, &page, &err), 0);
	assert_true(page.count == 1 && !page.next);
	assert_string_equal(page.entries->reason, "scan");
	free(page.entries);
}

static void a_lost_store_is_filled_again_from_the_kernel(void **state)
{
	run(CHANGE(one(SOURCE), .for_ns = 4 * NS_PER_HOUR));
	stop();
	assert_int_equal(unlink("state/state.db"), 0);
	start();
	reboot();
	assert_int_equal(hours_left(KIND_BAN, SOURCE), 4);
}

static void a_useless_ban_is_refused_and_a_dangerous_one_needs_force(void **state)
{
	static const struct {
		const char *prefix, *cause;
		int forced_rc;
	} cases[] = {
		{ "203.0.113.9", "inside the allow entry", -EPERM },
		{ "198.51.100.0/24", "router, " FAKE_ROUTER, 0 },
		{ "8.0.0.0/7", "wider than /8", 0 },
		{ "64:ff9b::/96", "NAT64", 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *prefix = cases[i].prefix;

		assert_int_equal(run(CHANGE(one(prefix), .for_ns = NS_PER_HOUR)).rc, -EPERM);
		assert_contains(err.text, cases[i].cause);
		assert_int_equal(hours_left(KIND_BAN, prefix), 0);
		assert_int_equal(run(CHANGE(one(prefix), .for_ns = NS_PER_HOUR, .force = true)).rc,
				 cases[i].forced_rc);
	}
}

/*
 * The next two tests interrupt a change of @count addresses, the first of which had an hour left.
 */
static void assert_taken_back(enum ban_trust_kind kind, size_t count)
{
	for (size_t i = 0; i < count; i++)
		assert_int_equal(hours_left(kind, nth_address(i).s), !i);
}

static const struct {
	enum ban_trust_kind kind;
	int count;
} interrupted[] = { { KIND_BAN, 5 }, { KIND_BAN, LONG_LIST }, { KIND_TRUST, LONG_LIST } };

static void a_failed_write_takes_the_whole_change_back(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(interrupted); i++) {
		const enum ban_trust_kind kind = interrupted[i].kind;
		const int count = interrupted[i].count;

		run(CHANGE(first_addresses(1), .kind = kind, .for_ns = NS_PER_HOUR));
		kernel->fail_in = count;
		assert_int_equal(
			run(CHANGE(first_addresses(count), .kind = kind, .for_ns = NS_PER_DAY)).rc,
			-ENOMEM);
		assert_taken_back(kind, count);
		reboot();
		assert_taken_back(KIND_BAN, count);
	}
}

static void a_start_takes_back_what_a_crash_interrupted(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(interrupted); i++) {
		const enum ban_trust_kind kind = interrupted[i].kind;
		const int count = interrupted[i].count;
		int status;

		run(CHANGE(first_addresses(1), .kind = kind, .for_ns = NS_PER_HOUR));
		stop();
		if (!fork()) {
			start();
			kernel->crash_in = count - 1;
			_exit(run(CHANGE(first_addresses(count), .kind = kind,
					 .for_ns = NS_PER_DAY))
				      .rc);
		}
		wait(&status);
		assert_int_equal(WEXITSTATUS(status), CRASH_STATUS);
		assert_int_equal(hours_left(kind, nth_address(0).s), 24);
		start();
		assert_taken_back(kind, count);
	}
}

/* Makes a short change as the API does, for which trust skips the queue. */
static void run_short(struct ban_trust_change change)
{
	change.caller = "the test";
	if (change.kind == KIND_BAN) {
		assert_int_equal(run(change).rc, 0);
		return;
	}
	assert_true(bans_apply(bans, &change, &err) >= 0);
	free(change.prefixes.items);
}

static void a_long_change_undoes_no_short_one_after_it(void **state)
{
	for (int round = 0; round < 4; round++) {
		const enum ban_trust_kind kind = round & 1 ? KIND_TRUST : KIND_BAN;
		const bool last_lifts = round & 2;
		struct result first, last;

		submit(CHANGE(first_addresses(LONG_LIST), .kind = kind, .for_ns = NS_PER_DAY),
		       &first);
		submit(CHANGE(first_addresses(LONG_LIST), .kind = kind,
			      .for_ns = last_lifts ? 0 : 2 * NS_PER_DAY),
		       &last);
		run_short(CHANGE(one("10.0.0.1"), .kind = kind, .for_ns = NS_PER_HOUR));
		run_short(CHANGE(one("10.0.0.2"), .kind = kind));
		wait_for(&last);
		assert_true(!first.rc && !last.rc);
		assert_int_equal(hours_left(kind, "10.0.0.1"), last_lifts ? 24 : 48);
		assert_int_equal(hours_left(kind, "10.0.0.2"), 0);
		assert_int_equal(hours_left(kind, "10.0.0.3"), last_lifts ? 0 : 48);
		run(CHANGE(first_addresses(LONG_LIST), .kind = kind));
	}
}

static void a_long_unban_spares_only_the_owner_that_banned_meanwhile(void **state)
{
	struct result lift;

	run(CHANGE(first_addresses(3), .for_ns = NS_PER_DAY, .owner = "feed"));
	submit(CHANGE(first_addresses(LONG_LIST)), &lift);
	run_short(CHANGE(one("10.0.0.1"), .for_ns = NS_PER_HOUR, .owner = "waf"));
	run_short(CHANGE(one("10.0.0.2"), .owner = "waf"));
	wait_for(&lift);
	assert_int_equal(lift.rc, 0);
	for (int boots = 0; boots < 2; boots++, reboot())
		for (size_t i = 0; i < 3; i++)
			assert_int_equal(hours_left(KIND_BAN, nth_address(i).s), i == 1);
}

static void a_stop_fails_the_queued_changes(void **state)
{
	struct result result;

	submit(CHANGE(one(SOURCE), .for_ns = NS_PER_HOUR), &result);
	reboot();
	assert_int_equal(result.rc, -ECANCELED);
	assert_int_equal(hours_left(KIND_BAN, SOURCE), 0);
}

static void an_unban_lifts_an_automatic_ban(void **state)
{
	const struct prefix source = parse(SOURCE);
	struct ban_trust_entry found;

	*fake_slot(TABLE_AUTO_BANNED, &source) =
		(struct fake_slot){ source, true, true, { .expires_ns = FOREVER_NS } };
	assert_true(bans_get(bans, KIND_BAN, &source, ORIGIN_AUTO, NULL, &found));
	assert_int_equal(run(CHANGE(one(SOURCE), .lifts_automatic = true)).outcome.changed, 1);
	assert_false(bans_get(bans, KIND_BAN, &source, ORIGIN_AUTO, NULL, &found));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_command_only_extends_and_counts_what_it_changed),
		TEST(trust_wins_over_a_rules_ban_only_once_the_operators_has_ended),
		TEST(the_longest_ban_of_any_owner_or_origin_is_in_force),
		TEST(a_reboot_keeps_bans_with_their_details_and_loses_trust),
		TEST(a_lost_store_is_filled_again_from_the_kernel),
		TEST(a_useless_ban_is_refused_and_a_dangerous_one_needs_force),
		TEST(a_failed_write_takes_the_whole_change_back),
		TEST(a_start_takes_back_what_a_crash_interrupted),
		TEST(a_long_change_undoes_no_short_one_after_it),
		TEST(a_long_unban_spares_only_the_owner_that_banned_meanwhile),
		TEST(a_stop_fails_the_queued_changes),
		TEST(an_unban_lifts_an_automatic_ban),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
