/* SPDX-License-Identifier: MIT */
/* Keeps the record of calm traffic in calm.samples. Only headers are stored, and no payload. */
#pragma once

#include "observe/floods/calm_record.h"

/* Replaces the file in one step. */
int calm_file_save(const struct calm_record *record, const char *path, struct error *err);

/*
 * Fills a zeroed @record. A file that does not exist leaves it so. Format 1 held payloads, so such
 * a file is rewritten without them, and a damaged or half-written one is deleted.
 */
int calm_file_load(struct calm_record *record, const char *path, struct error *err);
