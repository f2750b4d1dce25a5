// SPDX-License-Identifier: MIT
/* The codec, through the results that use it. The sanitizers check that it frees all it makes. */
#include <errno.h>

#include "base/clock.h"
#include "control/status/hosts.h"
#include "control/status/status.h"
#include "support.h"

/* The JSON here has single quotes, which parse() replaces. */
#define FLAGS \
	"'enforcing': false, 'degraded': false, 'attached': true, 'observing': false, 'problems': []"
#define TABLE "{'used': 1, 'capacity': 9, 'promotions': 0, 'insert_failures': 2}"
#define NO_DAEMON FLAGS ", 'daemon': false, 'paused': false, 'interfaces': [], 'rules': []"

static const char every_member[] =
	"{" FLAGS ", 'daemon': true, 'paused': true, 'resume_in_seconds': null, 'warnings': ['w'],"
	"'interfaces': [{'name': 'a', 'attached': true, 'mode': 'native'},"
	"               {'name': 'b', 'attached': false, 'mode': null}],"
	"'rules': [{'name': 'web', 'summary': '5/s'}],"
	"'tables': {'ipv4': " TABLE ", 'logs': {'used': 0, 'capacity': 4}},"
	"'fleet': {'state': 'local', 'hosts': 3, 'last_sync_seconds': 1.5,"
	"          'shards': {'shared': 60, 'local': 4, 'outage': 0}, 'host': 'h', 'namespace': 'n',"
	"          'sources': 7, 'unread_entries': 8, 'unapplied_entries': 0},"
	"'file': '/r.yaml', 'reverted': false, 'revert_in_seconds': 0, 'reload_failure': 'bad',"
	"'changes': [{'rule': 'web', 'key': 'burst', 'value': '2', 'from': null,"
	"             'file_value': '5', 'origin': 'host', 'seconds_left': 30}],"
	"'stale_lists': ['/l'], 'marks': {'banned': {'used': 5, 'capacity': 6, 'failures': 0}},"
	"'targets': [{'name': 't', 'up': true}], 'metrics': '127.0.0.1:9',"
	"'responder': {'up': false, 'pid': null, 'tls': true, 'answered': 5000000000}}";

static json_t *parse(const char *text)
{
	CLEANUP(free) char *copy = xstrdup(text);

	for (char *quote = copy; (quote = strchr(quote, '\''));)
		*quote = '"';

	json_t *json = json_loads(copy, 0, NULL);

	assert_non_null(json);
	return json;
}

/* Takes ownership of @actual. */
static void assert_json(json_t *actual, const char *expected_text)
{
	CLEANUP(json_decref) json_t *expected = parse(expected_text);
	CLEANUP(free) char *left = json_dumps(actual, JSON_SORT_KEYS);
	CLEANUP(free) char *right = json_dumps(expected, JSON_SORT_KEYS);

	json_decref(actual);
	assert_string_equal(left, right);
}

static void decode(const char *text, struct status *status)
{
	CLEANUP(json_decref) json_t *json = parse(text);
	struct error err;

	if (status_decode(json, status, &err))
		fail_msg("%s", err.text);
}

static void every_member_survives_a_round_trip(void **state)
{
	CLEANUP(status) struct status status = { 0 };

	decode(every_member, &status);
	assert_null(status.interfaces[1].mode);
	assert_string_equal(status.tables[1].name, "logs");
	assert_int_equal(status.tables[0].insert_failures.value, 2);
	assert_int_equal(status.fleet->sync.state, HG_FLEET_LOCAL);
	assert_int_equal(status.fleet->shards->in_state[HG_FLEET_LOCAL], 4);
	assert_int_equal(status.responder->answered, 5000000000);
	assert_true(status.revert_in_seconds.is_set && !status.resume_in_seconds.is_set);
	assert_json(status_encode(&status), every_member);
}

static void empty_members_are_kept_null_or_left_out(void **state)
{
	assert_json(status_encode(&(struct status){ .attached = true }),
		    "{" NO_DAEMON ", 'warnings': []}");
	assert_json(status_encode(&(struct status){ .attached = true, .daemon = true }),
		    "{" FLAGS ", 'daemon': true, 'paused': false, 'interfaces': [], 'rules': [],"
		    "'warnings': [], 'file': null, 'changes': [], 'reverted': false, 'marks': {}}");
}

static void a_newer_daemon_is_understood(void **state)
{
	CLEANUP(status) struct status status = { 0 };

	decode("{" NO_DAEMON
	       ", 'warnings': [], 'from_the_future': [1], 'fleet': {'state': 'shared', 'hosts': 2,"
	       "'shards': {'shared': 64, 'local': 0, 'outage': 0}, 'unread_entries': 0, 'unapplied_entries': 0,"
	       "'last_sync_seconds': 3, 'host': 'h', 'namespace': 'n', 'sources': 7}}",
	       &status);
	assert_int_equal(status.fleet->tracked_sources, 7);
	assert_true(status.fleet->sync.last_sync_seconds.value == 3);
}

static void a_bad_member_is_named(void **state)
{
	static const struct {
		const char *change, *words;
	} cases[] = {
		{ "{'paused': 1}", "`paused` has the wrong type" },
		{ "{'rules': null}", "`rules` has the wrong type" },
		{ "{'rules': [{'name': 'web'}]}", "`summary` is missing" },
		{ "{'rules': [3]}", "`rules` has an item of the wrong type" },
		{ "{'interfaces': [{'name': 'a', 'attached': true}]}", "`mode` is missing" },
		{ "{'problems': ['p', 3]}", "`problems` has an item of the wrong type" },
		{ "{'marks': {'banned': 3}}", "`marks` has an item of the wrong type" },
		{ "{'fleet': {'state': 'odd'}}", "`state` has an unknown value" },
		/* Later members depend on this one, and none of them may leak. */
		{ "{'daemon': 'yes'}", "`daemon` has the wrong type" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		CLEANUP(json_decref) json_t *json = parse(every_member);
		CLEANUP(status) struct status status = { 0 };
		struct error err;

		json_object_update_new(json, parse(cases[i].change));
		assert_int_equal(status_decode(json, &status, &err), -EBADMSG);
		assert_contains(err.text, cases[i].words);
	}
}

static void only_a_problem_degrades_and_its_text_is_made_printable(void **state)
{
	CLEANUP(status) struct status status = { 0 };

	status_warning(&status, "mild");
	assert_false(status.degraded);
	status_problem(&status, "before%safter", "\033[2J\xff");
	assert_true(status.degraded);

	CLEANUP(json_decref) json_t *json = status_encode(&status);
	const char *line = json_string_value(json_array_get(json_object_get(json, "problems"), 0));

	assert_contains(line, "after");
	assert_null(strpbrk(line, "\033\xff"));
}

static void the_hosts_survive_a_round_trip(void **state)
{
	static const char text[] =
		"{'namespace': 'n', 'rules_agree': false, 'hosts': [{'name': 'a', 'self': false,"
		"'live': true, 'last_sync_seconds': 0.0, 'rules': '0123', 'rules_agree': false}]}";
	CLEANUP(json_decref) json_t *json = parse(text);
	CLEANUP(fleet_hosts) struct fleet_hosts hosts = { 0 };
	struct error err;

	assert_int_equal(fleet_hosts_decode(json, &hosts, &err), 0);
	assert_true(hosts.items[0].live && !hosts.items[0].self);
	assert_json(fleet_hosts_encode(&hosts), text);
}

static void seconds_left_round_up(void **state)
{
	assert_int_equal(seconds_until(5 + NS_PER_S, 5).value, 1);
	assert_int_equal(seconds_until(6 + NS_PER_S, 5).value, 2);
	assert_true(seconds_until(4, 5).is_set && !seconds_until(4, 5).value);
	assert_false(seconds_until(UINT64_MAX, 5).is_set);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_member_survives_a_round_trip),
		cmocka_unit_test(empty_members_are_kept_null_or_left_out),
		cmocka_unit_test(a_newer_daemon_is_understood),
		cmocka_unit_test(a_bad_member_is_named),
		cmocka_unit_test(only_a_problem_degrades_and_its_text_is_made_printable),
		cmocka_unit_test(the_hosts_survive_a_round_trip),
		cmocka_unit_test(seconds_left_round_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
