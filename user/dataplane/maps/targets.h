/* SPDX-License-Identifier: MIT */
/* Checks the interfaces that `redirect` sends to, and keeps them in the map of targets. */
#pragma once

#include "dataplane/dataplane.h"

/* Fails unless the interface can send frames now, from native XDP if @native, else from generic. */
int target_check(const char *name, bool native, struct error *err);

/*
 * Puts the interface in @slot if it can send frames from the filtered interfaces now. Otherwise it
 * empties the slot and fails: with -ENODEV or -EINVAL if the name is wrong, and with another errno
 * if the interface is only in the wrong state.
 */
int target_update(const struct dataplane *dataplane, uint32_t slot, const char *name,
		  struct error *err);
