/* SPDX-License-Identifier: MIT */
/*
 * Puts the fleet's bans, trust, rules and settings in force on this host. Each entry is checked as
 * an operator's command would be, and is never forced.
 */
#pragma once

#include "control/bans/bans.h"
#include "control/rules/reconciler.h"
#include "fleet/entries/exchanger.h"
#include "fleet/shared_bans.h"

/* The modules that entries are applied to. */
struct fleet_receiver {
	struct dataplane *dataplane;
	const struct rules_in_force *rules;
	struct store *store;
	struct bans *bans;
	struct reconciler *reconciler;
	struct shared_bans *shared_bans; /* NULL outside a fleet */
};

/*
 * Implements the hook `apply` of struct exchanger_hooks. Bans and trust are in force when it
 * returns, whereas rules and settings are only handed to the reconciler.
 */
void fleet_apply_entries(const struct fleet_receiver *receiver, struct entry *entries, size_t count,
			 int64_t now_ms, struct error *err);
