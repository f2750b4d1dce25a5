/* SPDX-License-Identifier: MIT */
/*
 * Holds back a list file that covers far fewer or far more addresses than its copy in force, as a
 * broken download does. A plain `reload` is an operator's decision, and does not come here.
 */
#pragma once

#include "config/config.h"
#include "config/yaml/files.h"

/*
 * Reads *@config again if it has such lists, with their copies from @before, each marked with its
 * fault. After a failure, *@config is NULL.
 */
int shrinkage_hold_back(struct config **config, const struct config *before, struct error *err);

/* The same for a start, which has only the @saved files. They are parsed if a list has changed. */
int shrinkage_hold_back_saved(struct config **config, const struct config_files *saved,
			      struct error *err);
