// SPDX-License-Identifier: MIT
#include "config/prefix/presence.h"
#include "support.h"

static struct prefix prefix_of(const char *text)
{
	struct prefix prefix = { 0 };
	struct error err;

	assert_int_equal(prefix_parse(text, &prefix, &err), 0);
	return prefix;
}

static struct range range_of(const char *text)
{
	struct range range = { 0 };
	struct error err;

	assert_int_equal(range_parse(text, &range, &err), 0);
	return range;
}

static void entries_have_one_spelling(void **state)
{
	static const char *const cases[][2] = {
		{ "192.0.2.1/32", "192.0.2.1" },
		{ "192.0.2.77/24", "192.0.2.0/24" },
		{ "1.2.3.4/0", "0.0.0.0/0" },
		{ "2001:DB8:0::1", "2001:db8::1/128" },
		{ "2001:db8::1/0", "::/0" },
		{ "::ffff:192.0.2.1", "192.0.2.1" },
		{ "::ffff:192.0.2.1/120", "192.0.2.0/24" },
		{ "192.0.2.0 - 192.0.2.255", "192.0.2.0/24" },
		{ "192.0.2.1-::ffff:192.0.2.2", "192.0.2.1-192.0.2.2" },
		{ "2001:db8::1-2001:db8::9", "2001:db8::1-2001:db8::9" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct range range = range_of(cases[i][0]);

		assert_string_equal(range_text(&range).s, cases[i][1]);
	}
}

static void bad_entries_name_the_remedy(void **state)
{
	static const char *const cases[][2] = {
		{ "", "not an address" },
		{ "192.0.2", "not an address" },
		{ "192.0.2.256", "not an address" },
		{ "192.0.002.1", "leading zeros" },
		{ "fe80::1%eth0", "remove the zone" },
		{ "192.0.2.0/33", "from 0 to 32" },
		{ "192.0.2.0/", "from 0 to 32" },
		{ "192.0.2.0/255.255.255.0", "from 0 to 32" },
		{ "2001:db8::/18446744073709551648", "from 0 to 128" },
		{ "::ffff:192.0.2.0/24", "from 96 to 128" },
		{ "192.0.2.9-192.0.2.1", "backwards" },
		{ "192.0.2.1-2001:db8::", "mixes" },
		{ "192.0.2.1-20", "192.0.2.10-192.0.2.20" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct range range;
		struct error err;

		assert_true(range_parse(cases[i][0], &range, &err) < 0);
		assert_contains(err.text, cases[i][0]);
		assert_contains(err.text, cases[i][1]);
	}
}

static void containment_stays_within_a_family(void **state)
{
	struct prefix wide = prefix_of("10.0.0.0/8"), narrow = prefix_of("10.0.0.0/9");
	struct prefix all_ipv6 = prefix_of("::/0");
	struct range low = range_of("10.0.0.1-10.0.0.5"), high = range_of("10.0.0.5-10.0.0.9");
	struct range same_bits = range_of("::10.0.0.5");

	assert_true(prefix_contains(&wide, &narrow));
	assert_false(prefix_contains(&narrow, &wide));
	assert_false(prefix_contains(&all_ipv6, &wide));
	assert_true(range_overlaps(&low, &high));
	assert_false(range_contains(&low, &high));
	assert_false(range_overlaps(&low, &same_bits));
}

static void bytes_are_in_network_order(void **state)
{
	struct prefix prefix = prefix_from_bytes(HG_IPV4, (uint8_t[]){ 192, 0, 2, 255 }, 25);
	uint8_t bytes[4];

	assert_string_equal(prefix_text(&prefix).s, "192.0.2.128/25");
	prefix_to_bytes(&prefix, bytes);
	assert_memory_equal(bytes, "\xc0\x00\x02\x80", sizeof(bytes));
}

static bool may_be_present(const struct hg_presence_filter *filter, unsigned int table,
			   enum hg_family family, address_t address)
{
	union hg_address wire = { 0 };

	prefix_to_bytes(&(struct prefix){ address, family, 0 }, &wire);
	return hg_may_be_present(filter, table, family, &wire);
}

static void a_presence_filter_misses_no_address(void **state)
{
	CLEANUP(free) struct hg_presence_filter *filter = xcalloc(1, sizeof(*filter));
	uint64_t random = 1;

	for (unsigned int round = 0; round < 256; round++) {
		const enum hg_family family = round % 2;
		const unsigned int bits = family == HG_IPV4 ? 32 : 128;
		const address_t all = ~(address_t)0 >> (128 - bits);

		random = random * 6364136223846793005ULL + 1442695040888963407ULL;

		const address_t first = (address_t)random * random & all >> 1;
		const address_t span = all >> 1 >> round / 2 % bits;

		*filter = (struct hg_presence_filter){ .is_built = true, .shrink = round % 7 };
		presence_add_range(filter, 1,
				   &(struct range){ first, first + span, .family = family });
		for (unsigned int i = 0; i <= 64; i++)
			assert_true(may_be_present(filter, 1, family,
						   first + (i < 64 ? span / 64 * i : span)));
		assert_false(may_be_present(filter, 0, family, first));
	}
}

static void a_presence_filter_seldom_errs(void **state)
{
	CLEANUP(free) struct hg_presence_filter *filter = xcalloc(1, sizeof(*filter));
	unsigned int errors = 0;

	assert_true(may_be_present(filter, 0, HG_IPV4, 1));
	filter->is_built = true;
	for (uint32_t i = 0; i < 100000; i++)
		presence_add_range(filter, 0,
				   &(struct range){ .first = i * 4096ULL, .last = i * 4096ULL });
	for (uint32_t i = 0; i < 100000; i++)
		errors += may_be_present(filter, 0, HG_IPV4, i * 40502ULL + 1);
	assert_in_range(errors, 0, 3000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(entries_have_one_spelling),
		cmocka_unit_test(bad_entries_name_the_remedy),
		cmocka_unit_test(containment_stays_within_a_family),
		cmocka_unit_test(bytes_are_in_network_order),
		cmocka_unit_test(a_presence_filter_misses_no_address),
		cmocka_unit_test(a_presence_filter_seldom_errs),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
