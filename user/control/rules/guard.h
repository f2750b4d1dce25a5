/* SPDX-License-Identifier: MIT */
/* Finds the rules and `deny` entries that could cut this host off, as control/bans/guard.h does for
 * bans.
 */
#pragma once

#include "config/setting.h"
#include "dataplane/host/network.h"

/*
 * Returns -EPERM if @rule would refuse nearly all ordinary TCP of anybody, of this host or of its
 * router. The error ends with @remedy.
 */
int guard_rule(const struct rule *rule, const struct config *config,
	       const struct neighbourhood *near, const char *remedy, struct error *err);

/* Applies @setting to @rule if that brings it closer to failing guard_rule(), and says if it did.
 */
bool guard_take_if_harsher(struct rule *rule, const struct setting *setting);

/* Returns -EPERM if a rule of @file fails guard_rule(), and nobody is exempt from that rule. */
int guard_file(const struct config *file, const struct neighbourhood *near, struct error *err);

/* Fails if the deny list would cut this host off from @entry. */
int guard_neighbour(const struct config *config, const struct neighbourhood_entry *entry,
		    struct error *err);

/*
 * Cuts each neighbour that fails guard_neighbour() out of the entries that cover it, in a copy of
 * @config's deny list. @fault describes the first of them, and is left alone if there is none.
 */
int guard_spare_neighbours(struct config *config, const struct neighbourhood *near,
			   struct error *fault, struct error *err);
