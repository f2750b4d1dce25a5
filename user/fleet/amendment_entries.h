/* SPDX-License-Identifier: MIT */
/* Translates between the fleet's `set` and `rule` entries (fleet_entry.h) and amendments. */
#pragma once

#include "control/rules/changes.h"
#include "fleet/entries/exchanger.h"

/* Returns false for any other entry. The text of @out points into @entry. */
bool amendment_from_entry(struct entry *entry, int64_t now_ms, struct amendment *out);

/* Implements changes_options.to_fleet. */
int amendments_publish(struct exchanger *exchanger, const struct amendments *edits,
		       fleet_sent *sent, void *argument, struct error *err);
