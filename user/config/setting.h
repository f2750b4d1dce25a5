/* SPDX-License-Identifier: MIT */
/* A setting is one value that `headgate set` overrides in the rules file. */
#pragma once

#include "config/config.h"

struct setting {
	char rule[HG_NAME_SIZE];
	char key[16];
	struct text value;
	bool has_from;
	struct prefix from;
};

/* Returns the key that can be set with this @index, or NULL past the last. */
const char *setting_key(size_t index);

/* Checks the rule, the key and the value's syntax, and rewrites key and value in canonical form. */
int setting_normalize(const struct config *config, struct setting *setting, struct error *err);

/*
 * Like setting_normalize(), but ignores the value. An empty key stands for all keys. With a NULL
 * @config, any rule is accepted.
 */
int setting_normalize_key(const struct config *config, struct setting *setting, struct error *err);

/*
 * Gives the value that @config itself has for the setting's rule, key and sources, in canonical
 * form. That is "" for a default burst. Returns false if the rule is gone, or has no such key.
 */
bool setting_file_value(const struct config *config, const struct setting *setting,
			struct text *out);

/* Returns a copy of @config that shares its files. Either may be freed first. */
struct config *config_hold(const struct config *config);

/*
 * Makes a copy of @base with @settings applied in order, so that a later one wins, and validates
 * the result. The copy points to @base's lists, but either config may be freed first.
 */
int config_derive(const struct config *base, const struct setting *settings, size_t count,
		  struct config **out, struct error *err);
