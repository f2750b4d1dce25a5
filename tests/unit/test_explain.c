// SPDX-License-Identifier: MIT
/*
 * `explain` and Retry-After on real compiled rules. Only the kernel's maps, the clock and the
 * search for bans are fakes; the Makefile has the linker wrap them.
 */
#include "limit/seen_key.h"
#include "support.h"

#include <errno.h>
#include <time.h>

#include "control/bans/bans.h"
#include "base/clock.h"
#include "observe/explain/explain.h"
#include "dataplane/maps/inspect.h"

/* The descriptors of the fake maps. No process has these open. */
enum {
	FD_SOURCES_TABLE = 1000000,
	FD_BUCKETS,
	FD_TRUSTED,
	FD_TRUSTED_TRIE,
	FD_RETURNING,
};

struct fake_entry {
	int fd;
	uint8_t key[32], value[64];
	size_t key_size, value_size;
};

static struct {
	uint64_t now_ns;
	struct fake_entry *entries;
	size_t entry_count;
	struct ban_trust_entry ban; /* in force if it has time left */

	struct hg_globals globals;
	struct dataplane dataplane;
	struct ruleset ruleset;
	struct rules_in_force rules;
	struct explainer explainer;

	json_t *reply;		  /* of the last explain() */
	struct explanation facts; /* decoded from it, as the CLI does */
} host;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __wrap_clock_gettime(clockid_t clock, struct timespec *out)
{
	*out = (struct timespec){ (time_t)(host.now_ns / NS_PER_S),
				  (long)(host.now_ns % NS_PER_S) };
	return 0;
}

int __wrap_bpf_map_lookup_elem(int fd, const void *key, void *value)
{
	if (fd == FD_SOURCES_TABLE) {
		*(struct hg_prefix_line *)value =
			host.ruleset.tables[HG_TABLE_SOURCES].lines[*(const uint32_t *)key];
		return 0;
	}
	for (size_t i = host.entry_count; i--;) {
		const struct fake_entry *entry = &host.entries[i];

		if (entry->fd == fd && !memcmp(entry->key, key, entry->key_size)) {
			memcpy(value, entry->value, entry->value_size);
			return 0;
		}
	}
	return -ENOENT;
}

bool __wrap_bans_find(const struct bans *bans, enum ban_trust_kind kind,
		      const struct prefix *prefix, struct ban_trust_entry *out)
{
	*out = host.ban;
	return kind == KIND_BAN && host.ban.left_ns;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void put(int fd, const void *key, size_t key_size, const void *value, size_t value_size)
{
	struct fake_entry *entry = array_append(host.entries, host.entry_count);

	*entry = (struct fake_entry){ .fd = fd, .key_size = key_size, .value_size = value_size };
	memcpy(entry->key, key, key_size);
	memcpy(entry->value, value, value_size);
}

static struct hg_policy *policy(void)
{
	return &host.dataplane.policies->slots[0];
}

static void start(const char *rules)
{
	struct ruleset *ruleset = &host.ruleset;
	struct error err;

	host.now_ns = NS_PER_HOUR;
	host.dataplane = (struct dataplane){
		.maps = { [MAP_BUCKETS4] = FD_BUCKETS,
			  [MAP_BUCKETS6] = FD_BUCKETS,
			  [MAP_CACHE] = -1,
			  [MAP_TRUSTED_TRIE] = FD_TRUSTED_TRIE },
		.ban_trust_tables = { [HG_TRUSTED] = FD_TRUSTED },
		.optional_tables = { [HG_OPTIONAL_RETURNING] = FD_RETURNING },
		.globals = &host.globals,
		.policies = xcalloc(1, sizeof(struct hg_policies)),
	};
	ruleset->config = load(rules);
	ruleset->maps[HG_TABLE_SOURCES] = FD_SOURCES_TABLE;
	for (enum hg_prefix_table which = 0; which < HG_PREFIX_TABLES; which++)
		assert_int_equal(
			compile_table(ruleset->config, which, &ruleset->tables[which], &err), 0);
	compile_matches(ruleset->config, ruleset->tables, policy());
	compile_rules(ruleset->config, &ruleset->tables[HG_TABLE_SOURCES],
		      &(struct succession){ .previous = &host.dataplane.policies->slots[1],
					    .now_ns = host.now_ns },
		      policy());
	host.rules = (struct rules_in_force){ .file = ruleset->config, .ruleset = ruleset };
	host.explainer = (struct explainer){ .dataplane = &host.dataplane, .rules = &host.rules };
}

static void forget_reply(void)
{
	json_decref(take_pointer(host.reply));
	cleanup_explanation(&host.facts);
	host.facts = (struct explanation){ 0 };
}

static int stop(void **state)
{
	forget_reply();
	for (size_t which = 0; which < HG_PREFIX_TABLES; which++)
		prefix_table_release(&host.ruleset.tables[which]);
	config_free(host.ruleset.config);
	free(host.dataplane.policies);
	free(host.entries);
	memset(&host, 0, sizeof(host));
	return 0;
}

static struct prefix prefix_of(const char *text)
{
	struct prefix prefix;
	struct error err;

	assert_int_equal(prefix_parse(text, &prefix, &err), 0);
	return prefix;
}

static union hg_address bytes_of(const struct prefix *prefix)
{
	union hg_address bytes = { 0 };

	prefix_to_bytes(prefix, &bytes);
	return bytes;
}

/* Gives the first address of @source an exact bucket under a rule's own limit, as XDP would. */
static void spend(size_t position, const char *source, uint64_t tokens)
{
	const struct hg_rule *rule = &policy()->rules[position];
	const struct prefix prefix = prefix_of(source);
	const union hg_address bytes = bytes_of(&prefix);
	const struct hg_source_key key = hg_source_key(rule->tiers, prefix.family, &bytes);
	const struct hg_bucket bucket = {
		.tat = hg_tat(rule->tiers, hg_virtual_time(rule->tiers, host.now_ns),
			      tokens << rule->token_shift),
		.charged_ns = host.now_ns,
	};

	put(FD_BUCKETS, &key.bucket, sizeof(key.bucket), &bucket, sizeof(bucket));
}

static void trust(const char *address, uint64_t for_ns)
{
	const struct prefix prefix = prefix_of(address);
	const union hg_address bytes = bytes_of(&prefix);
	const struct hg_ban_trust_key key = hg_ban_trust_key(prefix.family, &bytes, prefix.length);
	const struct hg_ban_trust_entry entry = { .expires_ns = host.now_ns + for_ns,
						  .bits = key.bits };

	put(prefix.length == 128 ? FD_TRUSTED_TRIE : FD_TRUSTED, &key, sizeof(key), &entry,
	    sizeof(entry));
}

static void keep_reply(void *context, const struct explanation *explanation)
{
	assert_null(host.reply);
	host.reply = explanation_encode(explanation);
}

/* Every result takes the way through JSON, and must encode again to the same. */
static const struct explanation *explain(const char *address)
{
	const struct prefix prefix = prefix_of(address);
	struct error err;

	forget_reply();
	explain_address(&host.explainer, &(struct flow){ .address = prefix }, keep_reply, NULL);
	if (explanation_decode(host.reply, &host.facts, &err))
		fail_msg("%s", err.text);

	CLEANUP(json_decref) json_t *again = explanation_encode(&host.facts);

	assert_true(json_equal(again, host.reply));
	return &host.facts;
}

static const struct explained_limit *first_limit(const char *address)
{
	return &explain(address)->rules[0].limit;
}

static uint64_t wait_ms(const char *address)
{
	const struct prefix prefix = prefix_of(address);
	const struct limit *limit;

	return (explain_wait_ns(&host.explainer, 0, &(struct flow){ .address = prefix }, &limit) +
		NS_PER_MS / 2) /
	       NS_PER_MS;
}

#define assert_conclusion(address, expected_verdict, expected_reason)             \
	do {                                                                      \
		assert_string_equal(explain(address)->verdict, expected_verdict); \
		assert_string_equal(host.facts.reason, expected_reason);          \
	} while (0)

static void a_spent_bucket_refills_and_retry_after_agrees(void **state)
{
	start("rules: {name: web, rate: 2/s, burst: 10}");
	assert_string_equal(explain("192.0.2.1")->answer,
			    "192.0.2.1 passes: it is within every limit");
	assert_int_equal(wait_ms("192.0.2.1"), 0);

	spend(0, "192.0.2.1", 10);
	host.now_ns += 100 * NS_PER_MS;
	assert_conclusion("192.0.2.1", "drop", "web");
	assert_contains(host.facts.answer,
			"192.0.2.1 is limited by rule web (2/s): 0 of 10 tokens left, more in 40");
	assert_float_equal(host.facts.rules[0].limit.full_seconds, 4.9, 1e-4);
	assert_int_equal(wait_ms("192.0.2.1"), 400);
	assert_int_equal(first_limit("192.0.2.2")->tokens, 10);

	host.now_ns += 1500 * NS_PER_MS;
	assert_conclusion("192.0.2.1", "pass", "admitted");
	assert_int_equal(host.facts.rules[0].limit.tokens, 3);
	assert_int_equal(wait_ms("192.0.2.1"), 0);
}

static void the_addresses_of_one_source_share_its_bucket(void **state)
{
	start("rules: [{name: a, rate: 1/s, burst: 10, per: {ipv4: 24, ipv6: 48}},"
	      "        {name: b, rate: 1/s, burst: 10, per: all}]");
	spend(0, "192.0.2.0/24", 4);
	spend(0, "2001:db8:1::/48", 5);
	spend(1, "0.0.0.0/0", 7);
	assert_int_equal(first_limit("192.0.2.77")->tokens, 6);
	assert_string_equal(host.facts.rules[0].limit.source, "192.0.2.0/24");
	assert_int_equal(first_limit("192.0.3.77")->tokens, 10);
	assert_int_equal(first_limit("2001:db8:1:2::3")->tokens, 5);
	assert_string_equal(host.facts.rules[1].limit.source, "all");
	assert_int_equal(host.facts.rules[1].limit.tokens, 3);
}

static void a_listed_override_goes_before_trust(void **state)
{
	start("rules:\n"
	      "  name: web\n"
	      "  rate: 1/s\n"
	      "  overrides:\n"
	      "    - {from: trusted, rate: 2/s}\n"
	      "    - {from: 203.0.113.0/24, rate: 3/s}\n");
	trust("192.0.2.1", NS_PER_S);
	trust("203.0.113.1", NS_PER_S);
	assert_string_equal(first_limit("192.0.2.2")->rate, "1/s");
	assert_null(host.facts.rules[0].limit.override);
	assert_string_equal(first_limit("192.0.2.1")->rate, "2/s");
	assert_string_equal(host.facts.rules[0].limit.override->entry, "trusted");
	assert_string_equal(first_limit("203.0.113.1")->rate, "3/s");
	assert_contains(host.facts.rules[0].limit.override->file, RULES_FILE);
	assert_int_equal(host.facts.rules[0].limit.override->line, 6);

	host.now_ns += NS_PER_S;
	assert_string_equal(first_limit("192.0.2.1")->rate, "1/s");
}

static void trust_in_part_of_a_source_has_its_own_bucket(void **state)
{
	start("rules: {name: a, rate: 1/s, burst: 5, overrides: {from: trusted, rate: 1/s, burst: 9}}");
	spend(0, "2001:db8::/64", 5);
	trust("2001:db8::1", NS_PER_HOUR);
	assert_int_equal(first_limit("2001:db8::1")->tokens, 9);
	assert_int_equal(wait_ms("2001:db8::1"), 0);
	assert_int_equal(first_limit("2001:db8::2")->tokens, 0);
	assert_int_equal(wait_ms("2001:db8::2"), 1000);
}

static void a_rule_spares_only_whom_it_names(void **state)
{
	const struct prefix returning = prefix_of("192.0.2.2");
	const union hg_address bytes = bytes_of(&returning);
	const union hg_address key = hg_returning_key(HG_ADDRESS_IPV4, &bytes);

	start("rules: [{name: a, always: drop, spare: trusted},"
	      "        {name: b, always: drop, spare: [returning, established]}]");
	trust("192.0.2.1", NS_PER_HOUR);
	host.globals.seed = (struct hg_seed)HG_FIXED_SEED;

	const struct hg_timed_set set = { { hg_returning_entry(
		hg_returning_digest(&host.globals.seed, &key), host.now_ns) } };

	put(FD_RETURNING, &(uint32_t){ 0 }, sizeof(uint32_t), &set, sizeof(set));
	assert_conclusion("192.0.2.1", "drop", "b");
	assert_false(host.facts.rules[0].spared_as_returning);
	assert_conclusion("192.0.2.2", "drop", "a");
	assert_true(host.facts.rules[1].spared && host.facts.rules[1].spared_as_returning);
	assert_true(host.facts.rules[1].spares_established);
	assert_false(host.facts.rules[0].spares_established);
	assert_in_range(host.facts.returning->seconds.value, 3600, 3602);
}

static void the_steps_decide_in_the_order_of_xdp(void **state)
{
	start("{allow: 192.0.2.1, deny: 192.0.2.0/24, rules: {name: wall, always: drop}}");
	assert_conclusion("198.51.100.1", "drop", "wall");
	host.ban = (struct ban_trust_entry){ .prefix = prefix_of("192.0.0.0/2"),
					     .left_ns = FOREVER_NS,
					     .reason = "a\nscan",
					     .owner = "waf" };
	assert_conclusion("198.51.100.1", "drop", "ban");
	assert_contains(host.facts.answer, "until further notice (local, owner waf): a?scan");
	assert_conclusion("192.0.2.2", "drop", "deny");
	assert_conclusion("192.0.2.1", "pass", "allow");

	policy()->observe = true;
	assert_conclusion("192.0.2.2", "pass", "deny");
	assert_contains(host.facts.answer, "passes under --observe; without it, it is dropped");
	host.globals.paused_until_ns = host.now_ns + NS_PER_MIN;
	assert_conclusion("192.0.2.1", "pass", "paused");
	assert_int_equal(host.facts.pause->seconds.value, 60);
}

static void the_answer_is_the_worst_that_a_packet_can_meet(void **state)
{
	start("rules: [{name: watch, rate: 1/s, burst: 1, action: observe},"
	      "        {name: port, match: {ports: 23}, always: drop},"
	      "        {name: listed, match: {from: 192.0.2.0/30, ports: 22}, always: drop},"
	      "        {name: web, match: {ports: 80}, rate: 1/s, burst: 1},"
	      "        {name: rest, always: pass},"
	      "        {name: unreached, rate: 1/s, burst: 1}]");
	spend(5, "192.0.2.9", 1);
	assert_string_equal(
		explain("192.0.2.9")->answer,
		"192.0.2.9 is dropped by rule port, where it matches {proto: [tcp, udp], ports: [23]}. Otherwise it passes by rule rest, always");
	assert_false(host.facts.rules[2].applies);
	spend(0, "192.0.2.9", 1);
	assert_conclusion("192.0.2.9", "pass", "rest");
	assert_contains(host.facts.answer, "would be limited by rule watch");
	spend(0, "192.0.2.1", 1);
	assert_conclusion("192.0.2.1", "drop", "listed");
	spend(3, "192.0.2.1", 1);
	assert_conclusion("192.0.2.1", "drop", "web");
}

static void the_answer_says_when_it_depends_on_the_bucket(void **state)
{
	start("rules: [{name: game, per: {with: [port, source_port]}, rate: 1/s},"
	      "        {name: listed, match: {from: 192.0.2.2}, always: drop},"
	      "        {name: rest, always: pass}]");
	assert_string_equal(explain("192.0.2.1")->answer,
			    "192.0.2.1 may be limited by rule game (1/s): that depends on the "
			    "port, source port");
	assert_conclusion("192.0.2.2", "drop", "listed");
}

static void a_rule_that_no_packet_reaches_is_not_the_answer(void **state)
{
	static const struct {
		const char *passed, *dropped;
		bool is_reached;
	} cases[] = {
		{ "ports: 22}", "ports: 22", false },
		{ "ports: 20-30}", "proto: tcp, ports: [22, 25], new: true", false },
		{ "proto: udp}", "proto: udp, ttl: 1", false },
		{ "to: 10.0.0.0/8}", "to: 10.1.0.0/16", false },
		{ "not: {ports: 22}}", "not: {ports: 22}", false },
		{ "ports: 22}", "ports: 22-23", true },
		{ "ports: 22}", "proto: tcp", true },
		{ "ports: 22, proto: tcp}", "ports: 22", true },
		{ "ports: 22, new: true}", "ports: 22", true },
		{ "ports: 22, ttl: 1-9}", "ports: 22", true },
		{ "ports: 22, to: 10.0.0.0/8}", "ports: 22", true },
		{ "ports: 22, not: {ttl: 1}}", "ports: 22", true },
		{ "ports: 22}, spare: established", "ports: 22", true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		CLEANUP(free)
		char *rules = xasprintf(
			"rules: [{name: a, always: pass, match: {from: 192.0.2.1, %s},"
			"        {name: b, always: drop, match: {from: 192.0.2.0/24, %s}}]",
			cases[i].passed, cases[i].dropped);

		start(rules);
		assert_conclusion("192.0.2.2", "drop", "b");
		if (!strcmp(explain("192.0.2.1")->verdict, "drop") != cases[i].is_reached)
			fail_msg("%s: %s", rules, host.facts.answer);
		stop(state);
	}
	start("rules: [{name: a, match: {from: 192.0.2.1, ports: 80}, always: pass},"
	      "        {name: b, match: {ports: 80}, per: all, rate: 1/s, burst: 1}]");
	spend(1, "0.0.0.0/0", 1);
	assert_conclusion("192.0.2.2", "drop", "b");
	assert_conclusion("192.0.2.1", "pass", "admitted");
}

static void a_limit_in_bytes_waits_for_a_full_packet(void **state)
{
	start("rules: {name: a, rate: 1kB/s, burst: 100kB}");
	spend(0, "192.0.2.1", 99000);
	assert_true(first_limit("192.0.2.1")->exhausted);
	assert_string_equal(host.facts.rules[0].limit.unit, "bytes");
	assert_int_equal(wait_ms("192.0.2.1"), 500);
}

static void a_reply_that_lacks_a_member_is_refused(void **state)
{
	CLEANUP(explanation) struct explanation facts = { 0 };
	struct error err;

	start("rules: {name: a, rate: 1/s}");
	explain("192.0.2.1");
	json_object_del(json_array_get(json_object_get(host.reply, "rules"), 0), "tokens");
	assert_int_equal(explanation_decode(host.reply, &facts, &err), -EBADMSG);
	assert_contains(err.text, "`tokens` is missing");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(a_spent_bucket_refills_and_retry_after_agrees, stop),
		cmocka_unit_test_teardown(the_addresses_of_one_source_share_its_bucket, stop),
		cmocka_unit_test_teardown(a_listed_override_goes_before_trust, stop),
		cmocka_unit_test_teardown(trust_in_part_of_a_source_has_its_own_bucket, stop),
		cmocka_unit_test_teardown(a_rule_spares_only_whom_it_names, stop),
		cmocka_unit_test_teardown(the_steps_decide_in_the_order_of_xdp, stop),
		cmocka_unit_test_teardown(the_answer_is_the_worst_that_a_packet_can_meet, stop),
		cmocka_unit_test_teardown(the_answer_says_when_it_depends_on_the_bucket, stop),
		cmocka_unit_test_teardown(a_rule_that_no_packet_reaches_is_not_the_answer, stop),
		cmocka_unit_test_teardown(a_limit_in_bytes_waits_for_a_full_packet, stop),
		cmocka_unit_test_teardown(a_reply_that_lacks_a_member_is_refused, stop),
	};

	return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
