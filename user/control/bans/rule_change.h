/* SPDX-License-Identifier: MIT */
/*
 * Makes the automatic bans follow a change of the rules. XDP cuts each ban short at its rule's
 * deadline (control/rules/deadlines.h). If the rule is undone before that, its bans end with it. If
 * the deadline moves or goes, as with `confirm`, they get their full time as far as it allows.
 */
#pragma once

#include "control/bans/tables.h"

/* Call this straight after a switch. @undone has a bit for each such rule of the old policy. */
void rule_change_apply(struct ban_tables *tables, uint64_t undone);
