// SPDX-License-Identifier: MIT
/* The shared limit's accuracy, on simulated fleets with delay and loss. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "fleet_world.h"

#define DELAY_MS 5
#define LOSS 0.005

static void assert_steady(const struct world *world, unsigned int from_s, unsigned int to_s)
{
	double expected = world->limit.rate / world->limit.packet * (to_s - from_s);

	assert_in_range(admitted(world, from_s, to_s), 0.97 * expected, 1.03 * expected);
	for (unsigned int second = from_s; second < to_s && expected >= 50.0 * (to_s - from_s);
	     second++)
		assert_true(world->admitted[second] > 0);
}

static void test_a_spread_client_gets_the_whole_limit(void **state)
{
	static const unsigned int spreads[] = { 200, 10, 5, 2, 1 };

	for (size_t i = 0; i < ARRAY_SIZE(spreads); i++) {
		CLEANUP(world_free) struct world *world = world_new(200, DELAY_MS, LOSS, i);

		offer(world, 40, 150, 0, spreads[i]);
		assert_steady(world, 10, 40);
	}
}

static void test_an_uneven_spread_gets_the_whole_limit(void **state)
{
	CLEANUP(world_free) struct world *world = world_new(10, DELAY_MS, LOSS, 1);

	for (int ms = 0; ms < 30000; ms++, world_step(world)) {
		world_packet(world, 0, 0);
		if (ms % 50 == 0)
			world_packet(world, 1 + draw(world, 9), 0);
	}
	assert_steady(world, 5, 30);
}

static void test_a_client_within_its_limit_loses_nothing(void **state)
{
	static const struct {
		unsigned int hosts, burst;
		double loss; /* the usage of a stalled second must fit in the burst */
	} cases[] = { { 200, 100, LOSS }, { 10, 1, 0 } };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		CLEANUP(world_free)
		struct world *world = world_new(cases[i].hosts, DELAY_MS, cases[i].loss, 2);

		world->limit.burst = cases[i].burst;
		for (int second = 0; second < 40; second++)
			offer(world, 1, 80, draw(world, 200), 1 + draw(world, 1 << draw(world, 8)));
		assert_true(admitted(world, 0, 40) > 3100);
		assert_int_equal(world->refused, 0);
	}
}

static void flood_every_host(unsigned int hosts, unsigned int seconds)
{
	CLEANUP(world_free) struct world *world = world_new(hosts, DELAY_MS, LOSS, 3);
	const double due = 100 + 100.0 * seconds;

	offer(world, seconds, 1000.0 * hosts, 0, hosts);
	print_message("%u hosts: %.0f over the burst at first, %.0f in %u s\n", hosts,
		      admitted(world, 0, 2) - 100, admitted(world, 0, seconds), seconds);
	assert_in_range(admitted(world, 0, seconds), 0.95 * due, 1.05 * due);
	for (unsigned int second = 2; second + 4 <= seconds; second += 4)
		assert_in_range(admitted(world, second, second + 4), 200, 600);
}

static void test_a_flood_on_20_hosts(void **state)
{
	flood_every_host(20, 60);
}

static void test_a_flood_on_200_hosts(void **state)
{
	flood_every_host(200, 120);
}

static void test_a_distant_redis_causes_no_swings(void **state)
{
	CLEANUP(world_free) struct world *world = world_new(20, 80, LOSS, 4);

	offer(world, 90, 20000, 0, 20);
	assert_steady(world, 60, 90);
}

static void test_other_limits(void **state)
{
	static const struct {
		double rate, burst, packet, offered;
		unsigned int seconds;
	} cases[] = {
		{ 100.0 / 60, 10, 1, 20, 600 },
		{ 100, 1, 1, 400, 40 },
		{ 20000, 100, 1, 50000, 20 },
		{ 1250000, 65536, 1500, 5000, 30 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		CLEANUP(world_free) struct world *world = world_new(10, DELAY_MS, LOSS, 5);

		world->limit.rate = cases[i].rate;
		world->limit.burst = cases[i].burst;
		world->limit.packet = cases[i].packet;
		offer(world, cases[i].seconds, cases[i].offered, 0, 10);
		assert_steady(world, cases[i].seconds / 4, cases[i].seconds);
	}
}

/* Against a local bucket of the same rate and burst, which is no stricter over a window. */
static struct world *windowed_world(unsigned int hosts, double limit, double window_s, bool sliding)
{
	struct world *world = world_new(hosts, DELAY_MS, 0, 9);

	world->limit.rate = limit / window_s;
	world->limit.burst = limit;
	world->limit.window_s = window_s;
	world->limit.sliding = sliding;
	return world;
}

/* Spends a whole burst on each of four hosts at once. */
static void overshoot(struct world *world)
{
	for (unsigned int i = 0; i < 4 * world->limit.burst; i++)
		world_packet(world, i % 4, 0);
}

static void test_a_source_keeps_half_its_rate_while_it_repays(void **state)
{
	static const struct {
		double rate, burst;
		unsigned int window_s, sliding, hosts;
	} limits[] = { { 100, 500, 0, 0, 4 }, { 20, 100, 0, 0, 4 }, { 10, 50, 0, 0, 20 },
		       { 0.5, 20, 0, 0, 4 },  { 20, 100, 5, 0, 4 }, { 20, 100, 5, 1, 4 } };
	static const double offered_parts[] = { 0.2, 0.5, 1, 5 };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(limits) * ARRAY_SIZE(offered_parts); i++) {
		const typeof(*limits) limit = limits[i / 2 / ARRAY_SIZE(offered_parts)];
		const double part = offered_parts[i / 2 % ARRAY_SIZE(offered_parts)];
		const unsigned int refill_s = (unsigned int)(limit.burst / limit.rate);
		const unsigned int end_s = 1 + 12 * refill_s, spread = i % 2 ? 4 : 1;
		CLEANUP(world_free) struct world *world = world_new(limit.hosts, DELAY_MS, 0, i);

		world->limit.rate = limit.rate;
		world->limit.burst = limit.burst;
		world->limit.window_s = limit.window_s;
		world->limit.sliding = limit.sliding;
		overshoot(world);
		offer(world, end_s, part * limit.rate, 0, spread);
		for (unsigned int second = 1; second < end_s; second += refill_s)
			assert_true(admitted(world, second, second + refill_s) >=
				    0.9 * fmin(part, 0.55) * limit.burst - 1);
		assert_true(admitted(world, 0, end_s) <= 1.05 * (limit.burst + limit.rate * end_s));
	}
}

static void test_repeated_bursts_gain_nothing_in_the_long_run(void **state)
{
	for (unsigned int pause_s = 1; pause_s < 16; pause_s *= 2) {
		CLEANUP(world_free) struct world *world = world_new(4, DELAY_MS, 0, pause_s);

		for (unsigned int second = 0; second < 64; second += pause_s) {
			overshoot(world);
			offer(world, pause_s, 0, 0, 4);
		}
		assert_in_range(admitted(world, 0, 64), 3000, 6400 + 4 * 150);
	}
}

static void test_each_window_admits_its_limit(void **state)
{
	static const struct {
		unsigned int hosts, limit, window_s;
		double offered;
		unsigned int first,
			end; /* the windows that count, which hold at least 1,000 packets */
	} cases[] = { { 10, 100, 1, 150, 10, 40 },
		      { 20, 100, 1, 5000, 20, 50 },
		      { 10, 100, 10, 200, 3, 13 },
		      { 4, 10, 5, 20, 3, 133 } };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(cases); i++) {
		const unsigned int window_s = cases[i / 2].window_s, limit = cases[i / 2].limit;
		const unsigned int first = cases[i / 2].first, end = cases[i / 2].end;
		CLEANUP(world_free)
		struct world *world = windowed_world(cases[i / 2].hosts, limit, window_s, i % 2);

		offer(world, end * window_s, cases[i / 2].offered, 0, world->host_count);
		assert_in_range(admitted(world, first * window_s, end * window_s),
				0.95 * limit * (end - first), 1.05 * limit * (end - first));
	}
}

static void test_a_client_within_its_window_loses_nothing(void **state)
{
	for (int sliding = 0; sliding < 2; sliding++) {
		CLEANUP(world_free) struct world *world = windowed_world(20, 100, 1, sliding);

		for (int second = 0; second < 40; second++)
			offer(world, 1, 90, draw(world, 20), 1 + draw(world, 20));
		assert_int_equal(world->refused, 0);
	}
}

static void test_a_spent_window_stays_shut_to_its_end(void **state)
{
	for (int sliding = 0; sliding < 2; sliding++) {
		const struct shared_limit limit = { .rate = 100.0 / 60,
						    .burst = 100,
						    .window_s = 60,
						    .sliding = sliding,
						    .packet = 1 };
		const struct shared_balance spent = { .left_s = 30 };
		const struct hg_quota_entry quota_entry = {
			.quota = quota_make(&limit, spent, 0, START_NS, NS_PER_S, 0.5)
		};

		assert_false(hg_quota_admits(&quota_entry, START_NS + 29 * NS_PER_S));
		assert_true(hg_quota_admits(&quota_entry, START_NS + 31 * NS_PER_S));
	}
}

/* By `set`, by a reload, or because the source's trust has run out. */
static void lower_limit(struct world *world, double divisor)
{
	world->limit.rate /= divisor;
	world->limit.burst /= divisor;
	for (unsigned int i = 0; i < world->host_count; i++)
		world->hosts[i].sources[0].spent =
			fmin(world->hosts[i].sources[0].spent, world->limit.burst);
}

static void test_a_lowered_rate_holds_at_once(void **state)
{
	for (uint16_t seed = 0; seed < 4; seed++) {
		CLEANUP(world_free) struct world *world = world_new(3, DELAY_MS, 0, seed);

		world->limit.rate = world->limit.burst = 10000;
		offer(world, 5, 20000, 0, 3);
		lower_limit(world, 1000);
		offer(world, 6, 20000, 0, 3);
		assert_in_range(admitted(world, 6, 11), 42, 58);
	}
}

static void test_a_lowered_window_is_spent_only_up_to_its_new_limit(void **state)
{
	for (int sliding = 0; sliding < 2; sliding++) {
		CLEANUP(world_free) struct world *world = windowed_world(3, 1000, 10, sliding);

		offer(world, 5, 100, 0, 3);
		lower_limit(world, 100);
		offer(world, 35, 100, 0, 3);
		assert_in_range(admitted(world, 6, 10), 0, 0);
		assert_in_range(admitted(world, 10, 40), 24, 33);
	}
}

static void test_an_outage_leaves_no_backlog(void **state)
{
	CLEANUP(world_free) struct world *world = world_new(20, DELAY_MS, 0, 6);

	offer(world, 15, 20000, 0, 20);
	world->redis_down = true;
	offer(world, 15, 20000, 0, 20);
	assert_in_range(admitted(world, 20, 30), 19900, 20100);

	assert_false(luaL_dostring(world->redis, "values, expiries = {}, {}"));
	world->redis_down = false;
	offer(world, 20, 20000, 0, 20);
	assert_steady(world, 39, 50);
}

static void test_every_packet_is_charged_once_and_then_all_is_idle(void **state)
{
	CLEANUP(world_free) struct world *world = world_new(5, DELAY_MS, 0, 7);

	offer(world, 10, 300, 0, 5);
	offer(world, 3, 0, 0, 5);
	assert_int_equal(world->charged, admitted(world, 0, 10));
	for (int i = 0; i < 5; i++)
		assert_true(sync_due_ns(world->hosts[i].sync) == UINT64_MAX);
}

static void test_the_cap_leaves_out_the_lightest(void **state)
{
	CLEANUP(world_free) struct world *world = world_new(4, DELAY_MS, 0, 8);
	const struct sync_stats *stats = sync_stats(world->hosts[0].sync);
	const unsigned int heavy = MOST_SOURCES - 1;
	unsigned int passed = 0;

	world->config.max_reports = 50;
	for (int ms = 0; ms < 30000; ms++, world_step(world))
		for (unsigned int host = 0; host < 4; host++) {
			world_packet(world, host, ms % heavy);
			passed += ms > 1000 && world_packet(world, host, heavy) && ms >= 10000;
		}
	assert_in_range(passed, 1940, 2060);
	assert_in_range(stats->reports, 1400, 1510);
	assert_true(stats->left_out > 10000);
}

static void test_any_answer_makes_a_usable_quota(void **state)
{
	const struct shared_limit limits[] = { { .rate = 1.0 / 86400, .burst = 1, .packet = 1 },
					       { .rate = 5e10, .burst = 0x1p53, .packet = 1500 } };
	const double values[] = { NAN, INFINITY, -INFINITY, 1e300, -1e300, 0, -1 };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(values) * ARRAY_SIZE(values); i++) {
		const struct shared_balance sent = { values[i / 2 % 7], values[i / 14], 0, 0, 0 };
		struct hg_quota quota =
			quota_make(&limits[i % 2], balance_read(&sent, &limits[i % 2]), 0, START_NS,
				   NS_PER_S, 0.5);

		assert_true(quota.step_ns && quota.step_tokens);
		assert_true(quota.next_ns >= START_NS && quota.until_ns > START_NS);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_spread_client_gets_the_whole_limit),
		cmocka_unit_test(test_an_uneven_spread_gets_the_whole_limit),
		cmocka_unit_test(test_a_client_within_its_limit_loses_nothing),
		cmocka_unit_test(test_a_flood_on_20_hosts),
		cmocka_unit_test(test_a_flood_on_200_hosts),
		cmocka_unit_test(test_a_distant_redis_causes_no_swings),
		cmocka_unit_test(test_other_limits),
		cmocka_unit_test(test_a_source_keeps_half_its_rate_while_it_repays),
		cmocka_unit_test(test_repeated_bursts_gain_nothing_in_the_long_run),
		cmocka_unit_test(test_each_window_admits_its_limit),
		cmocka_unit_test(test_a_client_within_its_window_loses_nothing),
		cmocka_unit_test(test_a_spent_window_stays_shut_to_its_end),
		cmocka_unit_test(test_a_lowered_rate_holds_at_once),
		cmocka_unit_test(test_a_lowered_window_is_spent_only_up_to_its_new_limit),
		cmocka_unit_test(test_an_outage_leaves_no_backlog),
		cmocka_unit_test(test_every_packet_is_charged_once_and_then_all_is_idle),
		cmocka_unit_test(test_the_cap_leaves_out_the_lightest),
		cmocka_unit_test(test_any_answer_makes_a_usable_quota),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
