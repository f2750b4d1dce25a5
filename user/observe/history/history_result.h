/* SPDX-License-Identifier: MIT */
/* The result of `headgate history` and GET /v1/history, as plain data. */
#pragma once

#include <time.h>

#include "control/status/codec.h"
#include "observe/history/episode.h"

struct history_row {
	char *source; /* or NULL */
	char *rule;
	char *kind;		     /* "limited", "observed" or "banned" */
	uint64_t started_s, ended_s; /* in Unix time; @ended_s is 0 while it lasts */
	uint64_t seconds, packets;
};

struct history_result {
	bool is_off;
	bool is_sampling_off;
	bool has_more; /* The limit left older episodes out. */
	char *problem; /* why the latest changes are missing, or NULL */
	struct history_row *rows;
	size_t row_count;
};

/* Reads a date with an optional time of day, which is local unless it has an offset. */
bool history_date_parse(const char *text, time_t *out);

/* Reads such a date, or a length of time before now. */
int history_since_parse(const char *text, int64_t *since_ms, struct error *err);

void history_result_add(struct history_result *result, const struct episode *episode,
			int64_t now_ms);

json_t *history_result_encode(const struct history_result *result);

/* Fills @result, which must be zeroed. The caller frees it whether or not this succeeds. */
int history_result_decode(const json_t *json, struct history_result *result, struct error *err);
void cleanup_history_result(struct history_result *result);
