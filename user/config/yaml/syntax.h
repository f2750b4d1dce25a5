/* SPDX-License-Identifier: MIT */
/* Turns libyaml's account of a syntax error into a cause and a remedy. */
#pragma once

#include <yaml.h>

#include "config/yaml/files.h"

#define QUOTE_IT "YAML misreads the colons in the IPv6 address %s; quote it: \"%s\""

int fail_syntax(const yaml_parser_t *parser, const struct file *file, struct error *err);
