/* SPDX-License-Identifier: MIT */
/*
 * Turns an incident's start, growth and end into events. Each host logs its own, and gives them to
 * `incidents --follow`. In a fleet, Redis picks the one host that posts each to `notify`.
 */
#pragma once

#include "fleet/fleet.h"
#include "observe/incidents/notifier.h"
#include "observe/incidents/wording.h"

struct pager;

/* @fleet may be NULL. Its calls refer to the pager, so it must close before pager_free(). */
struct pager *pager_new(struct notifier *notifier, struct fleet *fleet);
void pager_free(struct pager *pager);

/* Goes on with an incident whose start the last daemon has announced, unless it says otherwise. */
void pager_resume(struct pager *pager, const struct incident *incident);

/* Call this every second while @incident is open, and once when it has ended. */
void pager_follow(struct pager *pager, const struct incident *incident, bool has_changed);

/* Returns the recent events from the number @first on, and gives the number of the next one. */
json_t *pager_events(const struct pager *pager, uint64_t first, uint64_t *next);

/* Returns how many incidents have started. */
uint64_t pager_starts(const struct pager *pager);
