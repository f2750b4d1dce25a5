/* SPDX-License-Identifier: MIT */
/* The Lua scripts, and a call to one of them. */
#pragma once

#include <stddef.h>

#include "abi/quota.h"

/* In a cluster, the keys of control.lua have a hash tag of their own, after the sources' shards. */
#define CONTROL_SHARD HG_SHARDS

/* Every key starts with NAMESPACE:v1:{TAG}:. A change to a stored format needs a new version. */
#define KEY_PREFIX_FORMAT "%s:v1:"

enum script {
	SCRIPT_BUCKETS,
	SCRIPT_CONTROL,
	SCRIPT_CHECK,
	SCRIPT_ANSWERS,
	SCRIPT_PAGES,
	SCRIPT_COUNT,
};

struct blob {
	const void *data;
	size_t size;
};

struct script_call {
	enum script script;
	unsigned int shard;
	const struct blob *words; /* the keys, then the arguments */
	size_t key_count, word_count;
};

const char *script_source(enum script script);
