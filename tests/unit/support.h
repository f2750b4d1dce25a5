/* SPDX-License-Identifier: MIT */
/* Rules files in a scratch folder, which is the working directory while a group of tests runs. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include "base/files.h"
#include "config/config.h"
#include "config/yaml/files.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

#define RULES_FILE "rules.yaml"

#define assert_contains(text, part)                                         \
	do {                                                                \
		if (!strstr(text, part))                                    \
			fail_msg("`%s` does not contain `%s`", text, part); \
	} while (0)

static inline int enter_scratch(void **folder)
{
	*folder = xasprintf("%s/headgate-unit-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	return !mkdtemp(*folder) || chdir(*folder);
}

static inline int leave_scratch(void **folder)
{
	CLEANUP(free) char *path = *folder;
	struct error err;

	return remove_tree(path, &err);
}

static inline void save_bytes(const char *path, const char *data, size_t size)
{
	CLEANUP(fclose) FILE *file = fopen(path, "w");

	assert_true(file && fwrite(data, 1, size, file) == size);
}

static inline void save(const char *path, const char *text)
{
	save_bytes(path, text, strlen(text));
}

static inline int config_load(const char *path, const char *base_dir, struct config **out,
			      struct error *err)
{
	struct config_files *files;

	return files_open(path, base_dir, &files, err) ?: config_read(files, out, err);
}

static inline struct config *load_file(const char *path, const char *base_dir)
{
	struct config *config = NULL;
	struct error err;

	if (config_load(path, base_dir, &config, &err)) {
		fail_msg("%s", err.text);
		abort();
	}
	return config;
}

static inline struct config *load(const char *text)
{
	save(RULES_FILE, text);
	return load_file(RULES_FILE, NULL);
}

static inline struct error load_error(const char *path)
{
	struct config *config = NULL;
	struct error err = { "it loaded" };

	if (!config_load(path, NULL, &config, &err))
		config_free(config);
	else
		assert_null(config);
	return err;
}

static inline void assert_same_print(const struct config *a, const struct config *b)
{
	CLEANUP(free) char *left = config_text(a);
	CLEANUP(free) char *right = config_text(b);

	assert_string_equal(left, right);
}

/* The same sequence on every run. */
static inline uint64_t random_below(uint64_t bound)
{
	static uint64_t state = 0x9e3779b97f4a7c15;

	state ^= state << 13;
	state ^= state >> 7;
	state ^= state << 17;
	return state % bound;
}
