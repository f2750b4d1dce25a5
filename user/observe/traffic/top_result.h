/* SPDX-License-Identifier: MIT */
/* The result of `headgate top` and GET /v1/top, as plain data. */
#pragma once

#include "control/status/codec.h"
#include "observe/traffic/top_keys.h"

#define TOP_MAX_ROWS 1000

/* What is measured for each row. The list can be sorted by any of these. */
enum top_measure {
	TOP_PACKETS,
	TOP_BYTES,
	TOP_REFUSED,  /* packets */
	TOP_OBSERVED, /* packets that would have been refused, but for `observe` */
	TOP_MEASURES,
};

extern const char *const top_measure_names[TOP_MEASURES];

struct top_row {
	char *key;
	char *verdict, *reason; /* of most of its refused packets, or else of most of all */
	uint64_t packets;	/* estimated from the samples */
	uint64_t samples;
	double per_second[TOP_MEASURES];
};

/* One step of the timeline. */
struct top_step {
	double packets_per_second;
};

struct top_result {
	char *by;	/* NULL if no grouping was asked for. Then the rows are sources. */
	double seconds; /* for which samples were collected */
	enum top_measure sort;
	bool paused, observing;
	/* These three totals come from the counters, and so are exact. */
	double packets_per_second, bytes_per_second, refused_per_second;
	struct optional_real matched_per_second; /* set if a match or a row narrows the rows */
	double scattered_per_second; /* packets of keys with too few samples to be listed */
	double tunnelled_per_second; /* unmatched packets of tunnels that the file does not name */
	uint64_t one_in;	     /* One packet in this many was sampled. */
	struct top_row *rows;	     /* the heaviest first */
	size_t row_count;
	struct top_step *timeline; /* if it was asked for; see rates_timeline() */
	size_t step_count;
	uint64_t hosts; /* that answered; 0 unless the fleet was asked */
	struct strings silent_hosts;
};

/* Returns false if @name is not in top_measure_names. */
bool top_measure_parse(const char *name, enum top_measure *out);

json_t *top_result_encode(const struct top_result *result);

/* Fills @result, which must be zeroed. The caller frees it whether or not this succeeds. */
int top_result_decode(const json_t *json, struct top_result *result, struct error *err);

/* Frees what @result owns. */
void cleanup_top_result(struct top_result *result);
