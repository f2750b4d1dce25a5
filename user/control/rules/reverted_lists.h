/* SPDX-License-Identifier: MIT */
/* Keeps `reload --lists`, which a timer runs, from bringing back a list's edit that was reverted.
 */
#pragma once

#include "config/yaml/files.h"

/*
 * Reads into @files each list that differs between @in_force and @reverted. One that still has
 * that edit gets its copy from @in_force instead, marked with a fault.
 */
void reverted_lists_hold_back(struct config_files *files, const struct config_files *in_force,
			      const struct config_files *reverted);
