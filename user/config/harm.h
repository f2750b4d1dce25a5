/* SPDX-License-Identifier: MIT */
/*
 * Finds an action that hurts more than the packet that is over the limit. `check` and every change
 * of the rules refuse it. A start does not, since the other rules must still protect the host.
 */
#pragma once

#include "config/config.h"

/* Fails if @rule does such harm on the interfaces of @config. */
int rule_check_harm(const struct config *config, const struct rule *rule, struct error *err);

/* Fails for the first such rule, unless it does the same harm in @in_force, which may be NULL. */
int config_check_harm(const struct config *config, const struct config *in_force,
		      struct error *err);
