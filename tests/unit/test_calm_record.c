// SPDX-License-Identifier: MIT
/* The record of calm traffic, over more hours than a real daemon can be watched for. */
#include "observe/floods/calm_file.h"
#include "observe/floods/learning.h"
#include "support.h"

static void add_hours(struct calm_record *record, unsigned int hours, float per_s)
{
	struct packet_sample sample = { .weight = per_s };
	const struct traffic second = {
		.samples = &sample, .count = 1, .seconds = 1, .packets = per_s
	};

	for (unsigned int i = 0; i < hours * 3600; i++)
		calm_record_add(record, &second);
}

static void a_busy_hour_is_forgotten_after_a_calm_day(void **state)
{
	CLEANUP(calm_record) struct calm_record record = { 0 };

	add_hours(&record, 1, 900);
	add_hours(&record, CALM_HOURS - 1, 10);
	assert_int_equal(calm_record_level_per_s(&record), 900);
	add_hours(&record, 1, 10);
	assert_int_equal(calm_record_level_per_s(&record), 10);
}

static void thinned_hours_keep_their_rate_through_a_restart(void **state)
{
	CLEANUP(calm_record) struct calm_record record = { 0 };
	CLEANUP(calm_record) struct calm_record loaded = { 0 };
	char path[] = "/tmp/headgate-calm-XXXXXX";
	struct error err;

	close(mkstemp(path));
	add_hours(&record, CALM_HOURS + 2, 100);

	const int rc = calm_file_save(&record, path, &err) ?: calm_file_load(&loaded, path, &err);

	unlink(path);
	assert_int_equal(rc, 0);

	CLEANUP(traffic) struct traffic all = calm_record_traffic(&loaded);

	assert_int_equal(all.seconds, CALM_HOURS * 3600);
	assert_in_range(all.packets / all.seconds, 95, 105);
}

struct host {
	struct calm_record record;
	struct learning learning;
};

static void cleanup_host(struct host *host)
{
	cleanup_calm_record(&host->record);
}

/* Goes through the daemon's steps for @seconds. Every review finds that it @is_flood, or not. */
static void watch(struct host *host, unsigned int seconds, float per_s, bool is_flood)
{
	struct packet_sample sample = { .weight = per_s };
	const struct traffic second = {
		.samples = &sample, .count = per_s > 0, .seconds = 1, .packets = per_s
	};

	while (seconds--) {
		const enum learning_step step =
			learning_tick(&host->learning, &host->record, per_s);

		if (step == LEARNING_REVIEW)
			learning_take_review(&host->learning, &host->record, per_s, is_flood);
		if (step == LEARNING_START_AGAIN) {
			cleanup_host(host);
			*host = (struct host){ 0 };
		}
		if (learning_is_calm(&host->learning, &host->record, per_s))
			calm_record_add(&host->record, &second);
	}
}

static void a_flood_at_the_start_is_not_learned(void **state)
{
	CLEANUP(host) struct host host = { 0 };

	watch(&host, 3000, 50000, true);
	assert_false(calm_record_is_usable(&host.record));
	watch(&host, 10, 600, false);
	assert_int_equal(calm_record_level_per_s(&host.record), 600);
}

static void bots_at_the_start_are_forgotten_when_they_leave(void **state)
{
	CLEANUP(host) struct host host = { 0 };

	watch(&host, 600, 50000, false);
	assert_int_equal(calm_record_level_per_s(&host.record), 50000);
	watch(&host, 20, 600, false);
	assert_int_equal(calm_record_level_per_s(&host.record), 600);
}

static void real_growth_is_learned_and_a_long_flood_is_not(void **state)
{
	CLEANUP(host) struct host host = { 0 };

	watch(&host, 3 * 3600, 1000, false);
	watch(&host, 12 * 3600, 4000, true);
	assert_int_equal(calm_record_level_per_s(&host.record), 1000);
	watch(&host, 10, 1000, false);
	watch(&host, 500, 4000, false);
	assert_int_equal(calm_record_level_per_s(&host.record), 1000);
	watch(&host, 2 * 3600, 4000, false);
	assert_int_equal(calm_record_level_per_s(&host.record), 4000);
	watch(&host, 3600, 0, false);
	assert_int_equal(calm_record_level_per_s(&host.record), 4000);
}

static void what_looks_like_a_flood_for_ever_is_learned_at_last(void **state)
{
	CLEANUP(host) struct host host = { 0 };

	watch(&host, 2 * 3600, 5000, true);
	assert_int_equal(calm_record_level_per_s(&host.record), 5000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_busy_hour_is_forgotten_after_a_calm_day),
		cmocka_unit_test(a_flood_at_the_start_is_not_learned),
		cmocka_unit_test(bots_at_the_start_are_forgotten_when_they_leave),
		cmocka_unit_test(real_growth_is_learned_and_a_long_flood_is_not),
		cmocka_unit_test(what_looks_like_a_flood_for_ever_is_learned_at_last),
		cmocka_unit_test(thinned_hours_keep_their_rate_through_a_restart),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
