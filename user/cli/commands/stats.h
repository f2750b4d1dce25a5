/* SPDX-License-Identifier: MIT */
/* The tables of counters that `stats` and `replay` print. */
#pragma once

#include "base/json.h"

/* Prints the result of stats_json() for people. */
void render_stats(const json_t *whole);
