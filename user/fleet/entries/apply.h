/* SPDX-License-Identifier: MIT */
/* Puts the fleet's entries in force on this host, and keeps trying the bans and trust that fail. */
#pragma once

#include "fleet/entries/state.h"

/*
 * Stores entries from Redis in the mirror, and applies them. Returns why that failed for one that
 * this host has just sent, or NULL.
 */
const char *exchanger_take_entries(struct exchanger *exchanger, struct entry *entries,
				   size_t count);

/* Puts entries in force, and queues those that fail for another try. */
void exchanger_apply(struct exchanger *exchanger, struct entry *entries, size_t count);

/* Tries a batch of the unapplied entries again. Returns whether any of them succeeded. */
bool exchanger_retry_unapplied(struct exchanger *exchanger);
