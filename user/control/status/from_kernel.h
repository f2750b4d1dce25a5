/* SPDX-License-Identifier: MIT */
/* The part of a status that the kernel's state shows. The CLI reads it if no daemon answers. */
#pragma once

#include "control/status/status.h"
#include "dataplane/dataplane.h"

/*
 * Fills in the interfaces, the rules, the tables, the pause and the state of the sync. @dataplane
 * is NULL if @pin_dir holds no maps that this version can read; then only the interfaces are known.
 */
void status_from_kernel(struct status *status, const struct dataplane *dataplane,
			const char *pin_dir);

/* Returns NULL while `protect` is off. */
struct status_protect *status_protect_read(const struct dataplane *dataplane);
