/* SPDX-License-Identifier: MIT */
/*
 * The API routes that change or show the rules.
 *
 * A command for this host is one change. With `--fleet` it has three steps: a dry run here, so that
 * no host is sent what this one refuses; the sending; and the reply, once Redis's versions have
 * come back and been resolved here, as they are on every other host.
 */
#pragma once

#include "control/rules/changes.h"

/* Their module is a struct changes. */
extern const struct api_route changes_routes[];
