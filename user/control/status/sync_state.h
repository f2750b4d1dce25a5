/* SPDX-License-Identifier: MIT */
/* Whether this host is in sync with its fleet, judged from the globals alone, as XDP judges it. */
#pragma once

#include "base/text.h"
#include "control/status/status.h"

/* Returns the state of the shard that is worst off. */
enum hg_fleet_state sync_state_worst(const struct hg_fleet *fleet);

/* Returns how many of the HG_SHARDS shards are in @state. */
unsigned int sync_state_shards(const struct hg_fleet *fleet, enum hg_fleet_state state);

/* Returns " for the sources in 3 of 64 shards", or "" if all shards are in @state. */
struct text sync_state_extent(const struct hg_fleet *fleet, enum hg_fleet_state state);

/* @synced_ns is the monotonic time of the last sync, or 0 if there has been none. */
struct sync_health sync_health_of(enum hg_fleet_state state, uint32_t hosts, uint64_t synced_ns);

/* Creates status->fleet if this host is in a fleet, and adds a problem if it is out of sync. */
void sync_state_report(const struct hg_fleet *fleet, struct status *status);
