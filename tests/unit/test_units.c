// SPDX-License-Identifier: MIT
#include "support.h"

#include "base/clock.h"

static void rates_are_exact(void **state)
{
	static const struct {
		const char *text, *printed;
		uint64_t count, divisor, period_ns;
		enum unit unit;
	} cases[] = {
		{ "100/s", "100/s", 100, 1, NS_PER_S, UNIT_PACKETS },
		{ " 100 / MIN ", "100/min", 100, 1, NS_PER_MIN, UNIT_PACKETS },
		{ "5/10 seconds", "5/10s", 5, 1, 10 * NS_PER_S, UNIT_PACKETS },
		{ "1.5/h", "1.5/h", 3, 2, NS_PER_HOUR, UNIT_PACKETS },
		{ "0.000012/s", "0.000012/s", 3, 250000, NS_PER_S, UNIT_PACKETS },
		{ "1/Day", "1/day", 1, 1, NS_PER_DAY, UNIT_PACKETS },
		{ "20K/s", "20000/s", 20000, 1, NS_PER_S, UNIT_PACKETS },
		{ "100 PPS", "100/s", 100, 1, NS_PER_S, UNIT_PACKETS },
		{ "1.5mpps", "1500000/s", 1500000, 1, NS_PER_S, UNIT_PACKETS },
		{ "100M/second", "100000000/s", 100000000, 1, NS_PER_S, UNIT_PACKETS },
		{ "10Mbit/s", "10mbit/s", 1250000, 1, NS_PER_S, UNIT_BYTES },
		{ "12.5bit/s", "12.5bit/s", 25, 16, NS_PER_S, UNIT_BYTES },
		{ "2 MB/s", "2MB/s", 2000000, 1, NS_PER_S, UNIT_BYTES },
		{ "512kib/s", "512KiB/s", 524288, 1, NS_PER_S, UNIT_BYTES },
		{ "400gbit/s", "400gbit/s", 50000000000, 1, NS_PER_S, UNIT_BYTES },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct error err;
		struct rate rate;

		if (rate_parse(cases[i].text, &rate, &err))
			fail_msg("%s", err.text);
		assert_int_equal(rate.count, cases[i].count);
		assert_int_equal(rate.divisor, cases[i].divisor);
		assert_int_equal(rate.period_ns, cases[i].period_ns);
		assert_int_equal(rate.unit, cases[i].unit);
		assert_string_equal(rate_text(&rate).s, cases[i].printed);
	}
}

static void bad_rates_name_the_cause(void **state)
{
	static const char *const cases[][2] = {
		{ "100", "no unit" },
		{ "10mbit", "10mbit/s" },
		{ "10mbps", "bits or bytes" },
		{ "10Mb/s", "bits or bytes" },
		{ "10kb/s", "bits or bytes" },
		{ "10r/s", "unknown unit" },
		{ "0/s", "always: drop" },
		{ "-1/s", "positive" },
		{ "/s", "positive" },
		{ "1/0s", "period" },
		{ "1/", "period" },
		{ "1/10", "period" },
		{ "1/forever", "period" },
		{ "1,000/s", "comma" },
		{ "1e3/s", "unknown unit" },
		{ "0.1234567/s", "six decimals" },
		{ "0.999999/day", "too low" },
		{ "100000001/s", "too high" },
		{ "400.000001gbit/s", "too high" },
		{ "18446744073709551616/s", "too high" },
		{ "340282366920938463463374607431768211457TiB/s", "too high" },
		{ "1/18446744073709551617s", "too long a period" },
		{ "10000TB/1000d", "shorter period" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct error err;
		struct rate rate;

		assert_true(rate_parse(cases[i][0], &rate, &err) < 0);
		assert_contains(err.text, cases[i][0]);
		assert_contains(err.text, cases[i][1]);
	}
}

static void bursts_default_and_are_bounded(void **state)
{
	static const struct {
		const char *rate, *burst;
		uint64_t expected;
		const char *error;
	} cases[] = {
		{ "100/min", NULL, 100, NULL },
		{ "2.9/s", NULL, 2, NULL },
		{ "0.5/s", NULL, 1, NULL },
		{ "10mbit/s", NULL, 1250000, NULL },
		{ "100kbit/s", NULL, 65536, NULL },
		{ "1/s", "1.5k", 1500, NULL },
		{ "1MB/s", "64 KiB", 65536, NULL },
		{ "1/day", "1100", 1100, NULL },
		{ "1/day", "1101", 0, "1100 days" },
		{ "1B/day", NULL, 0, "1100 days" },
		{ "1/s", "0", 0, "the least is 1" },
		{ "1/s", "1.5", 0, "whole number" },
		{ "1/s", "1MB", 0, "the rate is in packets" },
		{ "1MB/s", "100000", 0, "the rate is in bytes" },
		{ "1MB/s", "64kB", 0, "the least is 64KiB" },
		{ "100M/s", "18446744073709551616", 0, "too large" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct error err = { "" };
		struct limit limit = { 0 };
		int rc;

		assert_int_equal(rate_parse(cases[i].rate, &limit.rate, &err), 0);
		rc = cases[i].burst ? limit_parse_burst(&limit, cases[i].burst, &err) : 0;
		rc = rc ?: limit_complete(&limit, &err);
		assert_int_equal(rc < 0, cases[i].error != NULL);
		if (cases[i].error)
			assert_contains(err.text, cases[i].error);
		else
			assert_int_equal(limit.burst, cases[i].expected);
	}
}

static void durations_read_back(void **state)
{
	static const char *const good[][2] = {
		{ "100ms", "100ms" }, { "90 Minutes", "1h30m" },
		{ "1.5d", "1d12h" },  { "1h 1s 1ms", "1h1s1ms" },
		{ "2w", "14d" },      { "Forever", "forever" },
		{ "0.5ms", "1ms" },   { "38m55.633568505s", "38m55s634ms" },
	};
	static const char *const bad[] = {
		"",	"0s",  "10",	  "-1s",    "m",
		"1h30", "1.s", "1 month", "36501d", "18446744073709551617s",
	};
	struct error err;
	uint64_t ns;

	for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
		assert_int_equal(duration_parse(good[i][0], &ns, &err), 0);
		assert_string_equal(duration_text(ns).s, good[i][1]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_true(duration_parse(bad[i], &ns, &err) < 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rates_are_exact),
		cmocka_unit_test(bad_rates_name_the_cause),
		cmocka_unit_test(bursts_default_and_are_bounded),
		cmocka_unit_test(durations_read_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
