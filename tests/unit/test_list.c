// SPDX-License-Identifier: MIT
#include "support.h"

#include <sys/stat.h>

#include "config/yaml/files.h"

#define DENY_FILE "deny: {file: list.txt}\nrules: []\n"

static void assert_entry(const struct list *list, size_t index, const char *text, uint32_t line)
{
	assert_string_equal(range_text(&list->ranges[index]).s, text);
	assert_int_equal(list->ranges[index].line, line);
}

static void published_lists_load(void **state)
{
	CLEANUP(config_free) struct config *config = NULL;

	save("list.txt", "\xef\xbb\xbf; DROP list, \xa9 someone\r\n"
			 "198.51.100.0/24 ; SBL1\r\n"
			 "\r\n"
			 "#\tnetset\n"
			 "\t192.0.2.10 - 192.0.2.20#note\r"
			 "\xef\xbb\xbf"
			 "2001:db8::\n"
			 "203.0.113.9/24");
	config = load(DENY_FILE);
	assert_int_equal(config->deny->count, 4);
	assert_entry(config->deny, 0, "198.51.100.0/24", 2);
	assert_entry(config->deny, 1, "192.0.2.10-192.0.2.20", 5);
	assert_entry(config->deny, 2, "2001:db8::/128", 6);
	assert_entry(config->deny, 3, "203.0.113.0/24", 7);
}

static void errors_name_the_list_and_its_line(void **state)
{
	save(RULES_FILE, DENY_FILE);
	save("list.txt", "192.0.2.1\r\n\r\n192.0.2.300\r\n");
	assert_contains(load_error(RULES_FILE).text, "/list.txt:3: \"192.0.2.300\"");
	save("list.txt", "192.0.2.1, 192.0.2.2, 192.0.2.3\n");
	assert_contains(load_error(RULES_FILE).text, "one entry on each line");
	save("list.txt", "192.0.2.1\u200b\n");
	assert_contains(load_error(RULES_FILE).text, "<U+200B>");
	save_bytes("list.txt", "\n192.0.2.1\0/8\n", 14);
	assert_contains(load_error(RULES_FILE).text,
			"/list.txt:2: the file is not a list in UTF-8");
}

static void only_regular_files_are_lists(void **state)
{
	static const char *const names[] = { "pipe", "/dev/zero", "." };

	assert_int_equal(mkfifo("pipe", 0600), 0);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		save(RULES_FILE, text_format("rules: []\ndeny: {file: %s}", names[i]).s);
		assert_contains(load_error(RULES_FILE).text, RULES_FILE ":2: ");
		assert_contains(load_error(RULES_FILE).text, "name a regular file");
	}
}

static void oversized_lists_are_refused(void **state)
{
	CLEANUP(free) char *lines = xcalloc(LIST_MAX_ENTRIES + 1, 3);

	save(RULES_FILE, DENY_FILE);
	for (size_t i = 0; i <= LIST_MAX_ENTRIES; i++)
		memcpy(lines + 3 * i, (char[]){ ':', ':', '\n' }, 3);
	save_bytes("list.txt", lines, 3 * (size_t)(LIST_MAX_ENTRIES + 1));
	assert_contains(load_error(RULES_FILE).text, "/list.txt:4194305: the lists have more than");
	assert_int_equal(truncate("list.txt", ((off_t)FILES_MAX_LIST_MIB << 20) + 1), 0);
	assert_contains(load_error(RULES_FILE).text, "limit of 256 MiB");
}

static void a_list_named_twice_is_one_list(void **state)
{
	CLEANUP(config_free) struct config *config = NULL;

	save("list.txt", "192.0.2.1\n");
	config = load("allow: &office [10.0.0.0/8, {file: list.txt}, {file: list.txt}]\n"
		      "deny: {file: list.txt}\n"
		      "rules:\n"
		      "- {name: a, rate: 1/s, match: {from: *office, to: [{file: ./list.txt}]}}\n"
		      "- {name: b, rate: 1/s, match: {from: [*office, 10.1.0.0/16]}}\n");
	assert_int_equal(config->allow->count, 2);
	assert_ptr_equal(config->rules[0].match.from, config->allow);
	assert_ptr_equal(config->rules[0].match.to, config->deny);
	assert_int_equal(config->rules[1].match.from->count, 3);
}

static void find_gives_the_narrowest_entry_and_its_place(void **state)
{
	CLEANUP(config_free) struct config *config = NULL;
	struct range range = { .first = 0x0a010000, .last = 0x0a01ffff, .family = HG_IPV4 };
	const struct range *found;

	save("list.txt", "\n10.1.2.0/24\n10.2.0.1\n");
	config = load("deny: [10.0.0.0/8, {file: list.txt}, 10.0.0.0/7]\nrules: []");
	found = list_find_holder(config->deny,
				 &(struct range){ .first = 0x0a010201, .last = 0x0a010202 });
	assert_int_equal(found->line, 2);
	assert_contains(config->deny->parts[found->part].path, "/list.txt");
	found = list_find_holder(config->deny, &range);
	assert_string_equal(range_text(found).s, "10.0.0.0/8");
	assert_string_equal(config->deny->parts[found->part].path, RULES_FILE);
	assert_null(list_find_holder(NULL, &range));
}

static void paths_start_at_the_rules_file(void **state)
{
	CLEANUP(config_free) struct config *beside = NULL;
	CLEANUP(config_free) struct config *based = NULL;

	assert_int_equal(mkdir("etc", 0700), 0);
	save("etc/rules.yaml", DENY_FILE);
	save("etc/list.txt", "192.0.2.1\n");
	save("list.txt", "192.0.2.2\n");
	beside = load_file("etc/rules.yaml", NULL);
	based = load_file("etc/rules.yaml", ".");
	assert_entry(beside->deny, 0, "192.0.2.1", 1);
	assert_entry(based->deny, 0, "192.0.2.2", 1);
}

static void an_empty_list_matches_nothing_and_warns(void **state)
{
	CLEANUP(config_free) struct config *config = NULL;

	save("list.txt", "# the download failed\n");
	config = load("rules:\n- {name: a, always: drop, match: {from: {file: list.txt}}}\n"
		      "- {name: b, always: drop, match: {from: []}}");
	assert_int_equal(config->rules[0].match.from->count, 0);
	assert_int_equal(config->rules[1].match.from->count, 0);
	assert_int_equal(config->warning_count, 2);
	assert_contains(config->warnings[0], "has no entries");
	assert_contains(config->warnings[1], RULES_FILE ":3: from is empty");
}

static int restore(const void *snapshot, size_t size, struct config **out, struct error *err)
{
	struct config_files *files;

	return files_restore(snapshot, size, &files, err) ?: config_read(files, out, err);
}

static void a_snapshot_outlives_the_files(void **state)
{
	CLEANUP(config_free) struct config *config = NULL;
	CLEANUP(config_free) struct config *restored = NULL;
	CLEANUP(free) char *snapshot = NULL;
	struct error err;
	size_t size;

	save("list.txt", "\n192.0.2.1\n");
	config = load(DENY_FILE);
	save("list.txt", "192.0.2.2\n");
	assert_int_equal(unlink(RULES_FILE), 0);

	FILE *stream = open_memstream(&snapshot, &size);

	files_write_snapshot(config->files, stream);
	fclose(stream);
	for (size_t cut = 0; cut < size; cut++)
		assert_true(restore(snapshot, cut, &restored, &err) < 0);
	if (restore(snapshot, size, &restored, &err)) {
		fail_msg("%s", err.text);
		abort();
	}
	assert_same_print(config, restored);
	assert_string_equal(restored->path, RULES_FILE);
	assert_entry(restored->deny, 0, "192.0.2.1", 2);

	((char *)memchr(snapshot, '1', size))[0] = '2';
	assert_true(restore(snapshot, size, &restored, &err) < 0);
	assert_contains(err.text, "newer");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(published_lists_load),
		cmocka_unit_test(errors_name_the_list_and_its_line),
		cmocka_unit_test(only_regular_files_are_lists),
		cmocka_unit_test(oversized_lists_are_refused),
		cmocka_unit_test(a_list_named_twice_is_one_list),
		cmocka_unit_test(find_gives_the_narrowest_entry_and_its_place),
		cmocka_unit_test(paths_start_at_the_rules_file),
		cmocka_unit_test(an_empty_list_matches_nothing_and_warns),
		cmocka_unit_test(a_snapshot_outlives_the_files),
	};

	return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
