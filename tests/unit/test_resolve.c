// SPDX-License-Identifier: MIT
/*
 * Seeded properties of the shipped commands, merge, resolve() and amendments.json. A host here is
 * what the reconciler owns. The fleet is the highest version of each slot, as Redis keeps it.
 */
#include "base/clock.h"
#include "control/rules/amendments_file.h"
#include "control/rules/commands.h"
#include "control/rules/resolve.h"
#include "config/yaml/files.h"

#include "support.h"

#define SEEDS 25 /* $HEADGATE_SEEDS asks for more */
#define STEPS 60
#define HOSTS 3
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

static struct host {
	struct text folder;
	struct config *file, *earlier;
	struct amendments amendments;
	struct neighbourhood near;
	char *in_force;
} hosts[HOSTS];

static struct amendments fleet;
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
	for (size_t i = 0; i < before.count; i++) {
		const struct amendment *after = &host->amendments.items[i];

		fates_seen |= 1U << after->outcome.fate;
		assert_true(after->has_ended || !before.items[i].has_ended);
		assert_true(after->outcome.fate == FATE_IN_FORCE ||
			    after->outcome.fate >= FATE_EXPIRED || after->outcome.cause);
	}
}

/* Gives @all the fleet's versions one by one, in any order, as a host reads them from Redis. */
static void read_fleet(struct amendments *all, enum baseline baseline)
{
	const size_t first = random_below(fleet.count + 1);

	for (size_t i = 0; i < fleet.count; i++) {
		struct amendment entry = fleet.items[(first + i) % fleet.count];

		entry.baseline = baseline;
		if (!entry.has_ended && entry.expires_unix_ns <= now_ns) {
			entry.has_ended = true;
			entry.outcome.fate = FATE_EXPIRED;
		}
		amendments_merge(all, &(struct amendments){ &entry, 1 }, now_ns);
	}
}

static void assert_same_rules(const char *what, const char *before, const char *after)
{
	if (strcmp(before, after) != 0)
		fail_msg("seed %u: %s turned\n%s\ninto\n%s", seed, what, before, after);
}

/* A restart reads the file of amendments, and then all of Redis, as a refill of Redis does too. */
static void restart(struct host *host)
{
	struct amendments_file file = { .state_dir = host->folder.s, .namespace = "test" };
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
	assert_same_rules("a restart", before, host->in_force);
	read_fleet(&host->amendments, BASELINE_ISSUERS);
	reconcile(host);
	assert_same_rules("reading Redis again", before, host->in_force);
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
	if (read(&(struct command_request){ body, host->file, present.base, host->earlier,
					    &host->amendments, now_ns, &edits, warnings },
		 &err))
		return;
	if (!to_fleet)
		return amendments_merge(&host->amendments, &edits, now_ns);
	for_each_item(edit, &edits) {
		edit->version = (int64_t)(now_ns / NS_PER_US);
		edit->baseline = BASELINE_OPEN;
		amendments_put(&fleet, edit);
	}
	for (struct host *each = hosts; each < hosts + HOSTS; each++)
		amendments_merge(&each->amendments, &edits, now_ns);
}

static void reload(struct host *host, bool on_trial)
{
	struct config *old = host->file;

	host->file = load_rules(PICK(files));
	if (on_trial && !host->earlier)
		host->earlier = old;
	else
		config_free(old);
}

static void take_step(struct host *host, bool has_own_commands)
{
	static struct neighbourhood_entry router = { .kind = OWN_ROUTER };

	switch (random_below(12)) {
	case 0 ... 5:
		return give_command(host, !has_own_commands || random_below(2));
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

/* Returns whether @host says that one of the fleet's is out of force, which @other has in force. */
static bool explains(const struct host *host, const struct host *other)
{
	for_each_item(theirs, &other->amendments) {
		const struct amendment *ours = amendments_find(&host->amendments, theirs);

		if (theirs->outcome.fate == FATE_IN_FORCE && ours && ours->outcome.cause &&
		    ours->outcome.fate != FATE_SHADOWED)
			return true;
	}
	return false;
}

/* Gives every host the same file, and replaces the last by one that starts only now. */
static void compare_hosts(void)
{
	const char *rules = PICK(files);

	cleanup_amendments(&hosts[HOSTS - 1].amendments);
	read_fleet(&hosts[HOSTS - 1].amendments, BASELINE_ISSUERS);
	for (struct host *host = hosts; host < hosts + HOSTS; host++) {
		config_free(take_pointer(host->earlier));
		config_free(host->file);
		host->file = load_rules(rules);
		reconcile(host);
	}
	for (struct host *host = hosts + 1; host < hosts + HOSTS; host++)
		if (!explains(host, hosts) && !explains(hosts, host))
			assert_same_rules("another host", hosts->in_force, host->in_force);
}

static void run_seeds(bool has_own_commands)
{
	const unsigned int seeds = strtol(getenv("HEADGATE_SEEDS") ?: "0", NULL, 10) ?: SEEDS;

	fates_seen = 0;
	for (seed = 1; seed <= seeds; seed++) {
		now_ns = 1800000000 * NS_PER_S;
		for (size_t i = 0; i < HOSTS; i++) {
			hosts[i] = (struct host){ text_format("host-%zu", i),
						  .file = load_rules(files[0]) };
			reconcile(&hosts[i]);
		}
		for (int step = 0; step < STEPS; step++) {
			take_step(&PICK(hosts), has_own_commands);
			now_ns += NS_PER_MS;
			for (size_t i = 0; i < HOSTS; i++)
				reconcile(&hosts[i]);
		}
		if (!has_own_commands)
			compare_hosts();
		for (struct host *host = hosts; host < hosts + HOSTS; host++) {
			restart(host);
			config_free(host->file);
			config_free(host->earlier);
			cleanup_amendments(&host->amendments);
			free(host->in_force);
		}
		cleanup_amendments(&fleet);
	}
	/* The properties prove little unless every fate that resolve() can give has come up. */
	assert_int_equal(fates_seen | 1U << FATE_UNRESOLVED | 1U << FATE_FAILED, (1U << FATES) - 1);
}

static void no_restart_of_a_daemon_or_of_redis_changes_a_rule_in_force(void **state)
{
	run_seeds(true);
}

static void hosts_with_equal_files_enforce_equal_rules_or_say_why_not(void **state)
{
	run_seeds(false);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_restart_of_a_daemon_or_of_redis_changes_a_rule_in_force),
		cmocka_unit_test(hosts_with_equal_files_enforce_equal_rules_or_say_why_not),
	};

	return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
