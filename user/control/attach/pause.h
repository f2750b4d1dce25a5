/* SPDX-License-Identifier: MIT */
/*
 * `headgate pause`, during which every packet passes. A pause is one deadline in the globals, so it
 * can be set without a daemon, and it ends with a reboot.
 */
#pragma once

#include "base/paths.h"
#include "control/api/api.h"
#include "dataplane/dataplane.h"

/* The module of pause_routes. */
struct pause {
	struct dataplane *dataplane;
};

extern const struct api_route pause_routes[];

bool pause_is_on(const struct dataplane *dataplane);

/* Pauses until a monotonic time or FOREVER_NS; 0 resumes. Returns whether that is a change. */
bool pause_set(struct dataplane *dataplane, uint64_t until_ns);

/* A daemon that removes the pins on exit saves its pause in the run folder, for the next one. */
void pause_save(const struct paths *paths, const struct dataplane *dataplane);
void pause_restore(const struct paths *paths, struct dataplane *dataplane);

/* Removes a saved pause. Returns whether there was one. */
bool pause_forget(const struct paths *paths);
