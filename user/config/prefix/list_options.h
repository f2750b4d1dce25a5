/* SPDX-License-Identifier: MIT */
/* How a list file is to be read: the keys beside `file`. Zero means that a key was not given. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum list_format {
	LIST_BY_NAME,
	LIST_LINES,
	LIST_JSON,
	LIST_MMDB,
};

struct words {
	const char **items;
	size_t count;
};

/* One member of `where`. Any of its values will do. */
struct member_test {
	const char *member;
	struct words values;
};

struct member_tests {
	struct member_test *items; /* at most 64, as a YAML mapping has */
	size_t count;
};

struct list_options {
	const char *name; /* absolute */
	enum list_format format;
	uint32_t skip_bad;
	uint32_t column;	 /* from 1 */
	const char *column_name; /* in its place */
	const char *prefix;
	struct member_tests where;
	struct words keys;
	struct words countries; /* in upper case */
	struct words asns;	/* in decimal, without "AS" */
};
