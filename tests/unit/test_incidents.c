// SPDX-License-Identifier: MIT
#include "support.h"

#include "observe/incidents/detector.h"
#include "observe/incidents/fleet_sum.h"
#include "observe/incidents/vectors.h"

#define START_S 1800000000

static void a_long_timeline_stays_bounded_and_keeps_a_pulse_of_one_second(void **state)
{
	CLEANUP(incident) struct incident incident = { .step_s = 1 };
	size_t pulses = 0;

	for (uint64_t second = 0; second < 100000; second++) {
		incident_add_moment(&incident,
				    &(struct moment){ START_S + second,
						      .refused.packets = second == 77 ? 9000 : 1 });
		assert_true(incident.moment_count <= 3600);
	}
	for (size_t i = 0; i < incident.moment_count; i++)
		pulses += incident.timeline[i].refused.packets == 9000;
	assert_int_equal(pulses, 1);
	assert_int_equal(incident.step_s, 32);
}

static void bans_leave_room_for_other_changes(void **state)
{
	CLEANUP(incident) struct incident incident = { 0 };

	for (int i = 0; i < 1000; i++)
		incident_add_change(&incident, START_S, "ban 192.0.2.1");
	incident_add_change(&incident, START_S, "reload (by root)");
	assert_string_equal(incident.changes[incident.change_count - 1].text, "reload (by root)");
	assert_int_equal(incident.change_count + incident.changes_left_out, 1001);
}

static unsigned int judge(struct detector *detector, uint64_t passed, uint64_t refused, int seconds)
{
	static struct second second = { .seconds = 1 };
	unsigned int alarms = 0;

	second.amounts = (struct moment){ .passed.packets = passed, .refused.packets = refused };
	second.shed_packets = refused;
	while (seconds--)
		alarms = detector_judge(detector, &second, 0);
	return alarms;
}

static void a_busy_host_is_judged_by_what_is_usual_on_it(void **state)
{
	struct detector detector = { 0 };

	assert_int_equal(judge(&detector, 100000, 0, 1), 0);
	assert_int_equal(judge(&detector, 100000, 400, 3600), 0);
	assert_int_equal(judge(&detector, 300000, 1500, 1), 0);
	assert_int_equal(judge(&detector, 500000, 0, 1), ALARM_SURGE);
	assert_int_equal(judge(&detector, 100000, 5000, 23 * 3600), ALARM_REFUSALS);
	assert_int_equal(judge(&detector, 100000, 5000, 2 * 3600), 0);
}

static void refusals_have_a_vector_even_if_calm_traffic_has_their_like(void **state)
{
	CLEANUP(stretch)
	struct stretch stretch = { .admitted.seconds = 1,
				   .exceeded.capacity = 99,
				   .started_s = START_S };
	CLEANUP(traffic) struct traffic calm = { .capacity = 99, .seconds = 1 };
	CLEANUP(incident) struct incident found = { 0 };
	struct packet_sample sample = {
		.packet.headers = { .protocol = IPPROTO_UDP,
				    .port = 53,
				    .source_port = 4000,
				    .bytes = 60 },
		.weight = 100,
		.treatment = TREATED_REFUSED,
	};

	for (int i = 0; i < 50; i++) {
		traffic_add(&stretch.exceeded, &sample);
		traffic_add(&calm, &sample);
	}
	find_vectors(&stretch, &calm, &found);
	assert_int_equal(found.vector_count, 1);
	assert_string_equal(found.vectors->kind, "DNS queries");
	assert_true(found.vectors->rules->is_harmful);
}

/* The host had 1,000 packets in each of ten seconds. */
static struct answer answer_of(const char *host, uint64_t started_s)
{
	CLEANUP(incident)
	struct incident incident = { .id = xstrdup(host),
				     .started_s = started_s,
				     .latest_s = started_s + 10,
				     .peak.packets = 1000,
				     .packets = 10000,
				     .step_s = 1 };

	strings_add(&incident.hosts, host);
	for (uint64_t time_s = started_s; time_s < incident.latest_s; time_s++)
		incident_add_moment(&incident, &(struct moment){ time_s, .refused.packets = 1000 });

	CLEANUP(json_decref)
	json_t *list = json_pack("[o]", incident_encode(&incident, INCIDENT_FULL));
	char *text = fleet_sum_answer(list);

	return (struct answer){ text_format("%s", host), text, strlen(text) };
}

static void hosts_add_up_second_by_second(void **state)
{
	const struct answer answers[] = {
		answer_of("a", START_S),
		answer_of("b", START_S + 9),
		answer_of("c", START_S + 200),
		answer_of("d", START_S + 600),
		{ text_format("garbled"), xstrdup("[{\"id\": 1}, 7]"), 14 },
		{ .host = text_format("silent") },
	};
	CLEANUP(json_decref) json_t *sum = fleet_sum_of(answers, ARRAY_SIZE(answers));
	const json_t *incidents = json_object_get(sum, "incidents");
	const json_t *first = json_array_get(incidents, 1);

	assert_int_equal(json_array_size(incidents), 2);
	assert_string_equal(member_text(first, "id"), "a");
	assert_int_equal(member_integer(first, "packets"), 30000);
	assert_int_equal(member_integer(first, "peak_packets_per_second"), 2000);
	assert_int_equal(json_array_size(json_object_get(sum, "silent_hosts")), 1);
	for (size_t i = 0; i < ARRAY_SIZE(answers); i++)
		free(answers[i].data);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_long_timeline_stays_bounded_and_keeps_a_pulse_of_one_second),
		cmocka_unit_test(bans_leave_room_for_other_changes),
		cmocka_unit_test(a_busy_host_is_judged_by_what_is_usual_on_it),
		cmocka_unit_test(refusals_have_a_vector_even_if_calm_traffic_has_their_like),
		cmocka_unit_test(hosts_add_up_second_by_second),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
