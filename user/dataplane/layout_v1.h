/* SPDX-License-Identifier: MIT */
/*
 * Reads the maps `shared` and `cpus` as headgate 0.1.0 pinned them, and converts them to the parts
 * that have replaced them: the globals, the policies, the sizes of automatic bans and the counters.
 */
#pragma once

#include "layout.h"

struct layout_v1;

/* Returns NULL unless both maps are pinned, and today's globals are not. */
struct layout_v1 *layout_v1_open(const char *pin_dir, unsigned int cpu_count);
void layout_v1_close(struct layout_v1 *v1);

void layout_v1_copy_globals(struct layout_v1 *v1, struct hg_globals *out);
void layout_v1_copy_policies(const struct layout_v1 *v1, struct hg_policies *out);
void layout_v1_copy_auto_ban_sizes(const struct layout_v1 *v1, struct hg_auto_ban_sizes *out);

/* Overwrites @out with the sum of all CPUs, so that repeating it counts nothing twice. */
void layout_v1_copy_counters(const struct layout_v1 *v1, struct hg_counters *out);

/* Copies the pause again, if it has changed in the old map since it was copied. */
void layout_v1_sync_pause(struct layout_v1 *v1, struct hg_globals *copy);
