/* SPDX-License-Identifier: MIT */
/*
 * The API routes that change or show the rules.
 *
 * A command for this host is one change. One with `--fleet` never switches the rules itself:
 *
 *   1. This host reads Redis, since the command builds on what other hosts have done.
 *   2. A dry run here makes sure that no host is sent what this one refuses.
 *   3. Redis gives the amendments their versions. They then come into force here as on every other
 *      host: fleet/receive.c hands them to reconciler_receive().
 *   4. The reply waits for that, and is an error if they are not in force.
 */
#pragma once

#include "control/rules/changes.h"

/* Their module is a struct changes. */
extern const struct api_route changes_routes[];
