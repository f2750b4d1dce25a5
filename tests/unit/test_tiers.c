// SPDX-License-Identifier: MIT
/* Which window and which buckets an override's sources get. */
#include "support.h"

#include "base/clock.h"
#include "dataplane/compile/tiers.h"

/* Gives the first override's tier. A zeroed @compiled is a new rule, and any other a reload. */
static const struct hg_tier *compile(struct hg_rule *compiled, const char *keys)
{
	static __u32 next_bucket_id;
	CLEANUP(free) char *text = xasprintf("rules: {name: a, rate: 10/s, %s}", keys);
	CLEANUP(config_free) struct config *config = load(text);
	uint8_t tier_of_override[HG_MAX_OVERRIDES];

	if (!compiled->token_shift) {
		compiled->token_shift = tiers_token_shift(config->rules);
		tiers_reset(config->rules, compiled, 1, &next_bucket_id);
	}
	tiers_update(config->rules, compiled, 1, &next_bucket_id, tier_of_override);
	return &compiled->tiers[tier_of_override[0]];
}

static void narrow_trust_counts_in_the_overrides_window(void **state)
{
	struct hg_rule compiled = { 0 };
	const struct hg_tier *narrow = &compiled.tiers[HG_TIER_NARROW_TRUST];
	uint32_t bucket_id;

	compile(&compiled, "algorithm: fixed-window, overrides: {from: trusted, rate: 100/min}");
	assert_int_equal(narrow->window_ns, NS_PER_MIN);
	bucket_id = narrow->bucket_id;

	compile(&compiled, "algorithm: fixed-window, overrides: {from: trusted, rate: 200/min}");
	assert_int_equal(narrow->bucket_id, bucket_id);

	compile(&compiled, "algorithm: fixed-window, overrides: {from: trusted, rate: 200/h}");
	assert_int_equal(narrow->window_ns, NS_PER_HOUR);
	assert_int_not_equal(narrow->bucket_id, bucket_id);
}

static void only_part_of_a_source_gets_its_own_bucket(void **state)
{
	static const struct {
		const char *per, *from;
		bool apart;
	} cases[] = {
		{ "ipv4: 24", "192.0.2.0/24", false },
		{ "ipv4: 24", "192.0.2.1", true },
		{ "ipv6: 64", "2001:db8::/64", false },
		{ "ipv6: 64", "2001:db8::1", true },
		{ "ipv4: 24, ipv6: 128", "2001:db8::/64", false },
		{ "ipv4: 24, ipv6: 128", "64:ff9b::192.0.2.0/120", false },
		{ "ipv4: 24, ipv6: 128", "64:ff9b::192.0.2.1", true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct text keys = text_format("per: {%s}, overrides: {from: '%s', rate: 1/s}",
					       cases[i].per, cases[i].from);
		struct hg_rule compiled = { 0 };
		const struct hg_tier *tier = compile(&compiled, keys.s);

		if ((tier->bucket_id != compiled.tiers[0].bucket_id) != cases[i].apart)
			fail_msg("%s", keys.s);
	}
}

static void an_edited_list_keeps_its_buckets(void **state)
{
	struct hg_rule compiled = { 0 };
	const uint32_t bucket_id =
		compile(&compiled, "overrides: {from: '2001:db8::1', rate: 1/s}")->bucket_id;

	assert_int_equal(
		compile(&compiled, "overrides: {from: ['2001:db8::1', '2001:db8::2'], rate: 1/s}")
			->bucket_id,
		bucket_id);
	assert_int_not_equal(
		compile(&compiled, "overrides: {from: '2001:db8::3', rate: 2/s}")->bucket_id,
		bucket_id);
	assert_int_equal(
		compile(&compiled, "overrides: {from: '2001:db8::/64', rate: 2/s}")->bucket_id,
		compiled.tiers[0].bucket_id);
}

static void an_empty_list_is_not_taken_for_the_trusted(void **state)
{
	static const char keys[] = "per: {ipv4: 24}, overrides: [{from: %s, rate: 1/s}, "
				   "{from: trusted, rate: 2/s}]";
	struct hg_rule compiled = { 0 };

	save("empty", "");
	compile(&compiled, text_format(keys, "{file: empty}").s);

	const uint32_t bucket_id = compiled.tiers[compiled.trusted_tier].bucket_id;

	assert_int_not_equal(bucket_id, compiled.tiers[0].bucket_id);
	compile(&compiled, text_format(keys, "192.0.2.0/24").s);
	assert_int_equal(compiled.tiers[compiled.trusted_tier].bucket_id, bucket_id);
}

/* Version 0.1.0 can have left a tier so. */
static void a_tier_that_wrongly_shares_the_rules_buckets_gets_its_own(void **state)
{
	static const char keys[] = "per: {ipv4: 24}, overrides: {from: trusted, rate: 2/s}";
	struct hg_rule compiled = { 0 };

	compile(&compiled, keys);
	compiled.tiers[compiled.trusted_tier].bucket_id = compiled.tiers[0].bucket_id;
	assert_int_not_equal(compile(&compiled, keys)->bucket_id, compiled.tiers[0].bucket_id);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(narrow_trust_counts_in_the_overrides_window),
		cmocka_unit_test(only_part_of_a_source_gets_its_own_bucket),
		cmocka_unit_test(an_edited_list_keeps_its_buckets),
		cmocka_unit_test(an_empty_list_is_not_taken_for_the_trusted),
		cmocka_unit_test(a_tier_that_wrongly_shares_the_rules_buckets_gets_its_own),
	};

	return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
