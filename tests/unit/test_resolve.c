// SPDX-License-Identifier: MIT
/*
 * Seeded commands, reloads and hours of simulated time, through resolve() and amendments.json.
 * tests/e2e/test_state_properties.py has the real daemon and Redis, but cannot wait that long.
 */
#include "base/clock.h"
#include "control/rules/amendments_file.h"
#include "control/rules/commands.h"
#include "control/rules/resolve.h"
#include "config/yaml/files.h"

#include "support.h"

#define SEEDS 25 /* $HEADGATE_SEEDS asks for more */
#define STEPS 60
#define PICK(values) (values)[random_below(ARRAY_SIZE(values))]

static const char *const files[] = {
	"{name: web, rate: 100/s}",
	"{name: web, rate: 100/s, burst: 100}",
	"{name: web, rate: 50/s}",
	"{name: web, rate: 100/s, algorithm: fixed-window}",
	"{name: web, rate: 100/s}, {name: a, match: {ports: 7}, rate: 9/s}",
	"{name: other, rate: 1/s}",
};

static const char *const added[] = {
	"{name: a, match: {ports: 7}, rate: 9/s}",
	"{name: a, match: {ports: 7}, rate: 8/s}",
	"{name: a, per: all, rate: 9000/s, action: observe}",
	"{name: b, match: {from: 203.0.113.1}, always: drop}",
};

static const char *const values[] = {
	"\"rate\": \"7/s\"",	   "\"rate\": \"1/min\"",
	"\"burst\": 10",	   "\"rate\": \"1MB/s\", \"burst\": \"2MB\"",
	"\"action\": \"observe\"", "\"action\": \"drop\"",
};

struct host {
	struct config *file, *earlier;
	struct amendments amendments;
	struct neighbourhood near;
	char *in_force;
};

static uint64_t now_ns;
static unsigned int seed, fates_seen;
static struct error err;

/* No power fails here, and waiting for the disk would take most of the time. */
int fsync(int fd)
{
	return 0;
}

static struct config *load_rules(const char *rules)
{
	CLEANUP(free) char *text = xasprintf("fleet: {redis: 'redis://x'}\nrules: [%s]", rules);
	struct config *config = NULL;

	assert_int_equal(config_read(files_from_text(text), &config, &err), 0);
	return config;
}

static char *settle(const struct host *host, struct amendments *all)
{
	CLEANUP(resolution) struct resolution resolution = { 0 };

	assert_int_equal(resolve_and_settle(host->file, host->earlier, all, &host->near, now_ns,
					    &resolution, &err),
			 0);
	return config_text(resolution.config);
}

static void reconcile(struct host *host)
{
	CLEANUP(amendments) struct amendments before = amendments_copy(&host->amendments);

	free(host->in_force);
	host->in_force = settle(host, &host->amendments);
	for_each_item(after, &host->amendments) {
		fates_seen |= 1U << after->outcome.fate;
		assert_true(after->has_ended || !amendments_find(&before, after)->has_ended);
		assert_true(after->outcome.fate == FATE_IN_FORCE ||
			    after->outcome.fate >= FATE_EXPIRED || after->outcome.cause);
	}
}

static void restart(struct host *host)
{
	struct amendments_file file = { .state_dir = "state", .namespace = "test" };
	CLEANUP(free) char *before = take_pointer(host->in_force);

	amendments_forget_ended(&host->amendments, now_ns);
	assert_int_equal(amendments_file_save(&file, &host->amendments, &err), 0);
	free(take_pointer(file.written));

	CLEANUP(amendments) struct amendments old = host->amendments;

	host->amendments = amendments_file_load(&file);
	free(file.written);
	reconcile(host);
	assert_int_equal(host->amendments.count, old.count);
	for (size_t i = 0; i < old.count; i++)
		assert_int_equal(host->amendments.items[i].outcome.fate, old.items[i].outcome.fate);
	if (strcmp(before, host->in_force) != 0)
		fail_msg("seed %u: a restart turned\n%s\ninto\n%s", seed, before, host->in_force);
}

static void give_command(struct host *host, bool to_fleet)
{
	static const char *const names[] = { "web", "web", "a", "b" };
	static const char *const lengths[] = { "forever", "forever", "10m", "3h" };
	static command_reader *const readers[] = { command_set, command_set, command_unset,
						   command_rule_add, command_rule_remove };
	command_reader *read = PICK(readers);
	const char *name = PICK(names), *from = random_below(5) ? "" : ", \"from\": \"10.0.0.0/8\"";
	CLEANUP(free)
	char *members = read == command_set ?
				xasprintf("\"rule\": \"%s\", \"values\": {%s}, \"for\": \"%s\"%s",
					  name, PICK(values), PICK(lengths), from) :
			read == command_unset	 ? xasprintf("\"rule\": \"%s\"%s", name, from) :
			read == command_rule_add ? xasprintf("\"rules\": \"%s\", \"for\": \"%s\"",
							     PICK(added), PICK(lengths)) :
						   xasprintf("\"name\": \"%s\"", name);
	CLEANUP(free)
	char *text = xasprintf("{%s, \"fleet\": %s}", members, to_fleet ? "true" : "false");
	CLEANUP(json_decref) json_t *body = json_loads(text, 0, NULL), *warnings = json_array();
	CLEANUP(resolution) struct resolution present = { 0 };
	CLEANUP(amendments) struct amendments edits = { 0 };

	assert_int_equal(
		resolve(host->file, &host->amendments, &host->near, now_ns, &present, &err), 0);
	if (!read(&(struct command_request){ body, host->file, present.base, host->earlier,
					     &host->amendments, now_ns, &edits, warnings },
		  &err))
		amendments_merge(&host->amendments, &edits, now_ns);
}

static void reload(struct host *host, bool awaits_confirm)
{
	struct config *old = host->file;

	host->file = load_rules(PICK(files));
	if (awaits_confirm && !host->earlier)
		host->earlier = old;
	else
		config_free(old);
}

static void take_step(struct host *host)
{
	static struct neighbourhood_entry router = { .kind = OWN_ROUTER };

	switch (random_below(12)) {
	case 0 ... 5:
		return give_command(host, random_below(2));
	case 6 ... 7:
		return reload(host, random_below(2));
	case 8: /* a revert, or else `confirm` */
		if (host->earlier && random_below(2))
			SWAP(host->file, host->earlier);
		return config_free(take_pointer(host->earlier));
	case 9:
		now_ns += random_below(100) * NS_PER_MIN;
		return;
	case 10:
		assert_int_equal(prefix_parse("203.0.113.1", &router.prefix, &err), 0);
		host->near =
			(struct neighbourhood){ .entries = &router, .count = !host->near.count };
		return;
	default:
		restart(host);
	}
}

static void what_has_ended_stays_so_and_no_restart_changes_a_fate(void **state)
{
	const unsigned int seeds = strtol(getenv("HEADGATE_SEEDS") ?: "0", NULL, 10) ?: SEEDS;

	for (seed = 1; seed <= seeds; seed++) {
		struct host host = { .file = load_rules(files[0]) };

		now_ns = 1800000000 * NS_PER_S;
		reconcile(&host);
		for (int step = 0; step < STEPS; step++) {
			take_step(&host);
			now_ns += NS_PER_MS;
			reconcile(&host);
		}
		restart(&host);
		config_free(host.file);
		config_free(host.earlier);
		cleanup_amendments(&host.amendments);
		free(host.in_force);
	}
	/* The properties prove little unless every fate that resolve() can give has come up. */
	assert_int_equal(fates_seen | 1U << FATE_UNRESOLVED | 1U << FATE_FAILED, (1U << FATES) - 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_has_ended_stays_so_and_no_restart_changes_a_fate),
	};

	return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
