/* SPDX-License-Identifier: MIT */
/* The part of `status` that `set`, `unset`, `reload` and `rule` print too. */
#pragma once

#include "control/status/status.h"

/* These print a line for each. */
void render_added_rules(const struct status_added_rules *rules);
void render_settings(const struct status_settings *settings);
