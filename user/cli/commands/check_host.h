/* SPDX-License-Identifier: MIT */
/* `check --host`: whether `run` would work here. It changes nothing. */
#pragma once

#include "base/json.h"
#include "base/paths.h"
#include "config/config.h"

/* Returns an array of {check, result, message}, where a result is "ok", "warning" or "error". */
json_t *check_host(struct config *config, const struct paths *paths);
