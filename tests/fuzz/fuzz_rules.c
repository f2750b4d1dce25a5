// SPDX-License-Identifier: MIT
/* The rules file: whatever is accepted compiles, and prints as a file that prints the same. */
#include <endian.h>

#include "fuzz.h"
#include "config/yaml/files.h"
#include "dataplane/compile/compile.h"

static void put_field(FILE *out, const void *data, size_t size)
{
	uint64_t header = htole64(size);

	fwrite(&header, sizeof(header), 1, out);
	fwrite(data, 1, size, out);
}

/* By way of a snapshot, so that no path in the input is ever opened. */
static int load(const void *rules, size_t size, struct config **out, struct error *err)
{
	static const char *const before[] = { "headgate rules snapshot 1", "/", "rules.yaml" };
	static const char *const after[] = { "/list.txt", "192.0.2.0/24\n2001:db8::/32\n" };
	CLEANUP(free) char *snapshot = NULL;
	struct config_files *files;
	size_t snapshot_size;
	FILE *stream = open_memstream(&snapshot, &snapshot_size);

	for (size_t i = 0; i < ARRAY_SIZE(before); i++)
		put_field(stream, before[i], strlen(before[i]));
	put_field(stream, rules, size);
	for (size_t i = 0; i < ARRAY_SIZE(after); i++)
		put_field(stream, after[i], strlen(after[i]));
	fclose(stream);
	return files_restore(snapshot, snapshot_size, &files, err) ?: config_read(files, out, err);
}

static void compile(const struct config *config)
{
	static struct hg_policy none, policy;
	const struct succession succession = { .previous = &none, .now_ns = 1 };
	struct prefix_table tables[HG_PREFIX_TABLES] = { 0 };
	struct error err;
	int rc = 0;

	for (size_t which = 0; !rc && which < HG_PREFIX_TABLES; which++)
		rc = compile_table(config, which, &tables[which], &err);
	if (!rc) {
		compile_matches(config, tables, &policy);
		compile_rules(config, &tables[HG_TABLE_SOURCES], &succession, &policy);
	}
	for (size_t which = 0; which < HG_PREFIX_TABLES; which++)
		prefix_table_release(&tables[which]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(config_free) struct config *config = NULL;
	CLEANUP(config_free) struct config *again = NULL;
	struct error err;

	if (load(data, size, &config, &err)) {
		assert(!strncmp(err.text, "rules.yaml", strlen("rules.yaml")) ||
		       !strncmp(err.text, "/list.txt", strlen("/list.txt")));
		return 0;
	}
	compile(config);

	CLEANUP(free) char *printed = config_text(config);

	if (load(printed, strlen(printed), &again, &err)) {
		fprintf(stderr, "%s\n%s", err.text, printed);
		abort();
	}

	CLEANUP(free) char *printed_again = config_text(again);

	assert(!strcmp(printed, printed_again));
	return 0;
}
