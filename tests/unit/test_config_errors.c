// SPDX-License-Identifier: MIT
#include "support.h"

#include "config/yaml/document.h"

/* @keys start on line 3. */
#define RULE(keys) "rules:\n- name: a\n  " keys "\n"
#define MATCH(keys) RULE("match: {" keys "}\n  rate: 1/s")

struct bad_file {
	const char *text;
	unsigned int line;
	const char *value, *remedy;
};

static void assert_refused(const struct bad_file *cases, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct error err;

		save(RULES_FILE, cases[i].text);
		err = load_error(RULES_FILE);
		assert_contains(err.text, text_format(RULES_FILE ":%u: ", cases[i].line).s);
		assert_contains(err.text, cases[i].value);
		assert_contains(err.text, cases[i].remedy);
	}
}

#define FLEET(keys) "rules: []\nfleet: {" keys "}"

static void wrong_fleets(void **state)
{
	static const struct bad_file cases[] = {
		{ FLEET("host: a"), 2, "\"redis\"", "add it" },
		{ FLEET("redis: 'a:6379'"), 2, "\"a:6379\"", "redis://HOST:PORT" },
		{ FLEET("redis: 'redis://a:0'"), 2, "a:0", "redis://HOST:PORT" },
		{ FLEET("redis: 'redis://[::1'"), 2, "[::1", "redis://HOST:PORT" },
		{ FLEET("redis: 'redis://a/3'"), 2, "a/3", "`namespace`" },
		{ FLEET("redis: 'redis://:secret@a'"), 2, "no user, password", "`password_file`" },
		{ FLEET("redis: ['redis://a', 'redis://b']"), 2, "redis://b", "mode: cluster" },
		{ FLEET("mode: cluster, redis: ['redis://a', 'rediss://b']"), 2, "rediss://b",
		  "mixes TLS" },
		{ FLEET("redis: 'redis://a', mode: sentinel"), 2, "sentinel", "master: NAME" },
		{ FLEET("redis: 'rediss://a', tls: {cert: x}"), 2, "`key`", "add the other" },
		{ FLEET("redis: 'rediss://a', tls: {cert: x, key: -----BEGIN}"), 2, "key",
		  "not its contents" },
		{ FLEET("redis: 'redis://a', username: me"), 2, "\"me\"", "`password_file`" },
		{ FLEET("redis: 'redis://a', namespace: '{a}'"), 2, "\"{a}\"", "letters, digits" },
		{ FLEET("redis: 'redis://a', interval: 1ms"), 2, "\"1ms\"", "10ms to 10s" },
		{ RULE("scope: fleet"), 3, "\"fleet\"", "add `fleet:" },
		{ RULE("on_outage: open"), 3, "on_outage", "add `scope: fleet`" },
	};

	assert_refused(cases, ARRAY_SIZE(cases));
}

static void wrong_keys(void **state)
{
	static const struct bad_file cases[] = {
		{ RULE("brust: 1"), 3, "\"brust\"", "did you mean \"burst\"" },
		{ "\ninterface: eth0", 2, "\"interface\"", "did you mean \"interfaces\"" },
		{ MATCH("protocol: tcp"), 3, "\"protocol\"", "did you mean \"proto\"" },
		{ RULE("limit: 1/s"), 3, "\"limit\"", "use name, match," },
		{ RULE("ports: 80"), 3, "\"ports\"", "inside `match`" },
		{ MATCH("ports:80"), 3, "\"ports:80\"", "space after the colon" },
		{ MATCH("ports: 80,443"), 3, "\"443\"", "[a, b]" },
		{ RULE("rate: 1/s\n  Rate: 2/s"), 4, "\"Rate\"", "first on line 3" },
		{ "mode: auto", 1, "\"rules\"", "add it" },
		{ "rules:\n- rate: 1/s", 2, "\"name\"", "add it" },
		{ RULE("burst: 1"), 2, "\"a\" has no rate", "rate: 100/s" },
		{ "novelty: 1\nversion: 2", 2, "\"2\"", "upgrade" },
	};

	assert_refused(cases, ARRAY_SIZE(cases));
}

static void wrong_values(void **state)
{
	static const struct bad_file cases[] = {
		{ "rules:\n", 1, "no value", "[] for none" },
		{ "mode: nativ", 1, "\"nativ\"", "\"native\"" },
		{ "metrics: 9477", 1, "\"9477\"", "127.0.0.1:9477" },
		{ "sources: 18446744073709552640", 1, "\"18446744073709552640\"",
		  "1024 to 16777216" },
		{ "interfaces: [a, a]", 1, "\"a\"", "twice" },
		{ "interfaces: abcdefghijklmnop", 1, "\"abcdefghijklmnop\"", "15 characters" },
		{ "allow:\n- 10.0.0.1\n- 10.0.0.0/33", 3, "\"10.0.0.0/33\"", "0 to 32" },
		{ "allow: cdn.txt", 1, "\"cdn.txt\"", "{file: NAME}" },
		{ "allow: {file: absent}", 1, "/absent\"", "No such file" },
		{ "rules: {name: table-full}", 1, "\"table-full\"", "reserved" },
		{ "rules: {name: \"a\\e[0m\"}", 1, "\"a?[0m\"", "letters, digits" },
		{ RULE("rate: 1/s\n- name: a"), 4, "\"a\"", "earlier rule" },
		{ RULE("rate: 0/s"), 3, "\"0/s\"", "always: drop" },
		{ RULE("rate: [1/s]"), 3, "a list", "100/s" },
		{ RULE("rate: 1/day\n  burst: 2000"), 4, "\"2000\"", "lower the burst" },
		{ RULE("per: 24"), 3, "\"24\"", "{ipv4: 24" },
		{ RULE("per: {ipv4: 33}"), 3, "\"33\"", "0 to 32" },
		{ RULE("match:\n  always: drop"), 3, "match has no value", "proto" },
		{ MATCH("proto: 256"), 3, "\"256\"", "0 to 255" },
		{ MATCH("ports: 65536"), 3, "\"65536\"", "0 to 65535" },
		{ MATCH("ports: 90-80"), 3, "\"90-80\"", "write 80-90" },
		{ MATCH("ports: [[]]"), 3, "empty", "leave the key out" },
		{ MATCH("new: false"), 3, "\"false\"", "leave the key out" },
	};

	assert_refused(cases, ARRAY_SIZE(cases));
}

static void impossible_actions(void **state)
{
	static const struct bad_file cases[] = {
		{ RULE("rate: 1/s\n  action: redirect"), 4, "\"redirect\"", "redirect_to: IFACE" },
		{ RULE("rate: 1/s\n  redirect_to: eth1"), 4, "\"eth1\"", "action: redirect" },
		{ RULE("redirect_to: [eth1, eth2]"), 3, "a list", "one interface" },
		{ RULE("always: drop\n  redirect_to: eth1"), 4, "\"redirect_to\"", "`always`" },
		{ MATCH("proto: tcp") "  action: respond", 5, "\"respond\"", "new: true" },
		{ MATCH("ports: 80, new: true") "  action: respond", 5, "\"respond\"",
		  "proto: tcp" },
		{ RULE("action: respond\n  rate: 1MB/s\n  match: {tcp_flags: [syn, no-ack]}"), 3,
		  "\"1MB/s\"", "20/s" },
		{ "responder: {tls: {ports: 443, cert: a.pem}}", 1, "\"key\"", "add it" },
		{ "responder: {tls: {ports: 443, cert: -----BEGIN}}", 1, "cert",
		  "not its contents" },
	};

	assert_refused(cases, ARRAY_SIZE(cases));
}

static void meaningless_combinations(void **state)
{
	static const struct bad_file cases[] = {
		{ MATCH("proto: [tcp, icmp], ports: 80"), 3, "\"icmp\"", "tcp or udp" },
		{ MATCH("proto: udp, tcp_flags: syn"), 3, "\"udp\"", "needs tcp" },
		{ MATCH("proto: 132, new: true"), 3, "\"132\"", "tcp, udp or icmp" },
		{ MATCH("tcp_flags: [syn, no-syn]"), 3, "\"no-syn\"", "keep one" },
		{ MATCH("tcp_flags: ack, new: true"), 3, "\"ack\"", "never match" },
		{ MATCH("length: 0-19"), 3, "\"19\"", "IP header" },
		{ RULE("always: drop\n  rate: 1/s"), 4, "\"rate\"", "remove one" },
		{ RULE("always: pass\n  overrides: []"), 4, "\"overrides\"", "remove one" },
		{ RULE("ban: {after: 1}\n  per: all"), 3, "per: all", "counts each source" },
		{ RULE("ban: {after: 1}\n  per: {ipv6: 0}"), 3, "every address", "longer prefix" },
		{ RULE("rate: 1/s\n  per: all\n  overrides: {from: trusted, rate: 2/s}"), 5,
		  "per: all", "counts each source" },
		{ RULE("rate: 1/s\n  overrides: {from: trusted, rate: 2MB/s}"), 4, "\"2MB/s\"",
		  "one unit" },
		{ RULE("rate: 1/s\n  overrides: {from: [trusted, 10.0.0.1]}"), 4, "\"trusted\"",
		  "of its own" },
		{ RULE("rate: 1/s\n  overrides: [&t {from: trusted, rate: 2/s}, *t]"), 4,
		  "\"trusted\"", "keep one" },
	};

	assert_refused(cases, ARRAY_SIZE(cases));
}

#define WITH(algorithm, keys) RULE("algorithm: " algorithm "\n  " keys)

static void limits_that_an_algorithm_cannot_keep(void **state)
{
	static const struct bad_file cases[] = {
		{ WITH("leaky-bucket", "rate: 5/s\n  burst: 1"), 5, "\"1\"", "leave it out" },
		{ WITH("fixed-window", "rate: 5/s\n  burst: 9"), 5, "\"9\"", "use token-bucket" },
		{ WITH("leaky-bucket", "rate: 2MB/s"), 4, "\"2MB/s\"", "counts packets" },
		{ WITH("sliding-log", "rate: 2MB/s"), 4, "\"2MB/s\"", "counts packets" },
		{ WITH("sliding-log", "rate: 129/h"), 4, "\"129/h\"", "128 packets" },
		{ WITH("sliding-window", "rate: 1.5/h"), 4, "\"1.5/h\"", "longer period" },
		{ WITH("fixed-window", "rate: 10kB/s"), 4, "\"10kB/s\"", "longer period" },
		{ WITH("fixed-window", "rate: 20TB/day"), 4, "\"20TB/day\"", "shorter period" },
		{ WITH("sliding-log", "rate: 5/s\n  overrides: {from: trusted, rate: 500/s}"), 5,
		  "\"500/s\"", "use sliding-window" },
	};

	assert_refused(cases, ARRAY_SIZE(cases));
}

static void misread_ipv6(void **state)
{
	static const struct bad_file cases[] = {
		{ "allow: [::1]", 1, "\"::1\"", "quote it" },
		{ "allow: [\"::2\",\n  ::/0]", 2, "\"::/0\"", "quote it" },
		{ "allow: [2001:db8::, 10.0.0.1]", 1, "\"2001:db8::\"", "quote it" },
		{ "allow: [ 2001:db8:: ]", 1, "\"2001:db8::\"", "quote it" },
		{ "allow:\r\n- 2001:db8::\r\n", 2, "\"2001:db8::\"", "quote it" },
		{ "\r\nallow: 2001:db8::\r\n", 2, "\"2001:db8::\"", "quote it" },
		{ MATCH("from: ::ffff:10.0.0.1"), 3, "\"::ffff:10.0.0.1\"", "quote it" },
		{ "metrics: [2001:db8::1]:9477", 1, "\"[2001:db8::1]:9477\"", "quote it" },
	};

	assert_refused(cases, ARRAY_SIZE(cases));
}

static void wrong_yaml(void **state)
{
	static const struct bad_file cases[] = {
		{ "", 1, "empty", "rules" },
		{ "# nothing\n---\n", 1, "empty", "rules" },
		{ "- name: a", 1, "a list", "`rules:`" },
		{ "rules: []\n---\nrules: []", 3, "second YAML document", "join" },
		{ "rules:\n\t- name: a", 2, "- name: a", "not tabs" },
		{ "rules: []\nmode:\xc2\xa0 auto\n", 2, "mode:", "replace the no-break space" },
		{ "rules:\n- name:\xc2\xa0web\n  rate: 1/s\n", 2, "<no-break space>", "replace" },
		{ "```yaml\nrules: []\n```\n", 1, "```yaml", "Markdown" },
		{ RULE("rate:1/s\n  burst: 1"), 3, "\"rate:1/s\"", "with the space" },
		{ "allow: [10.0.0.1\nrules: []", 1, "line 2", "closing bracket" },
		{ "mode: 'auto\nrules: []\n", 1, "'auto", "quotes" },
		{ "\n# caf\xe9\nrules: []", 2, "octet", "UTF-8" },
		{ "mode: \"auto\\0x\"", 1, "NUL", "remove it" },
		{ "allow: ! 10.0.0.0/8", 1, "\"!\"", "remove it" },
		{ "allow: &a [*a]", 1, "\"a\"", "its own anchor" },
		{ "allow: *a", 1, "\"a\"", "put &a" },
		{ "allow: {{ office }}", 1, "where a key belongs", "template" },
	};

	assert_refused(cases, ARRAY_SIZE(cases));
	save_bytes(RULES_FILE, "rules: []\n\0", 11);
	assert_contains(load_error(RULES_FILE).text, RULES_FILE ":2: a NUL byte");
}

/* In @item, '#' stands for its number from 1, and '@' for the number before. */
static struct error repeated(const char *head, const char *item, size_t count, const char *tail)
{
	FILE *file = fopen(RULES_FILE, "w");

	if (!file)
		abort();
	fputs(head, file);
	for (size_t i = 1; i <= count; i++) {
		for (const char *at = item; *at; at++) {
			if (*at == '#' || *at == '@')
				fprintf(file, "%zu", i - (*at == '@'));
			else
				fputc(*at, file);
		}
	}
	fputs(tail, file);
	fclose(file);
	return load_error(RULES_FILE);
}

static void stated_limits(void **state)
{
	static const char rule[] = "- {name: r#, rate: 1/s}\n";
	static const char overrides[] = RULE("rate: 1/s\n  overrides:");
	static const char override[] = "  - {from: 10.0.0.#, rate: 1/s}\n";
	static const char first[] = "rules: []\nallow:\n- &a0 []\n";

	assert_contains(repeated("rules:\n", rule, HG_MAX_RULES, "").text, "it loaded");
	assert_contains(repeated("rules:\n", rule, HG_MAX_RULES + 1, "").text,
			":66: this rule is past");
	assert_contains(repeated(overrides, override, HG_MAX_OVERRIDES, "").text, "it loaded");
	assert_contains(repeated(overrides, override, HG_MAX_OVERRIDES + 1, "").text, "at most 30");
	assert_contains(repeated("interfaces: [", "e#,", HG_MAX_INTERFACES + 1, "]").text,
			"limit of 64");
	assert_contains(repeated("", "k#: 1\n", DOCUMENT_MAX_KEYS + 1, "").text, "limit of 64");
	assert_contains(repeated("allow: ", "[", 100000, "").text, "limit of 16 levels");
	assert_contains(repeated("allow: [", "1,", DOCUMENT_MAX_VALUES, "]").text,
			"limit of 500000");
	assert_contains(repeated(first, "- &a# []\n", DOCUMENT_MAX_ANCHORS, "").text,
			"limit of 4096");
	assert_contains(repeated(first, "- &a# [*a@]\n", 100, "").text, "limit of 16 levels");
	assert_contains(repeated(first, "- &a# [*a@, *a@, *a@, *a@, *a@, *a@]\n", 13, "").text,
			"aliases expand");
	assert_contains(load_error("/dev/zero").text, "limit of 4 MiB");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(wrong_keys),
		cmocka_unit_test(wrong_fleets),
		cmocka_unit_test(wrong_values),
		cmocka_unit_test(meaningless_combinations),
		cmocka_unit_test(limits_that_an_algorithm_cannot_keep),
		cmocka_unit_test(misread_ipv6),
		cmocka_unit_test(wrong_yaml),
		cmocka_unit_test(impossible_actions),
		cmocka_unit_test(stated_limits),
	};

	return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
