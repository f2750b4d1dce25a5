/* SPDX-License-Identifier: MIT */
/* What a change of the rules does beyond control/rules: to bans, actions, proofs and the fleet. */
#pragma once

#include "daemon/modules.h"

/*
 * Opens daemon->changes with these hooks, which reads the rules file. It comes before all else, so
 * that a bad file is reported without root.
 */
int rules_hooks_open(struct daemon *daemon, struct error *err);
