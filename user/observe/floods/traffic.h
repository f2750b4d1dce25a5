/* SPDX-License-Identifier: MIT */
/* A weighted sample of some traffic, of a bounded size, and selections from it. */
#pragma once

#include "base/memory.h"
#include "dataplane/compile/fit.h"

#define MS_PER_S 1000

/* What the rules in force did with a packet. */
enum treatment {
	TREATED_FREELY,
	TREATED_AS_SEEN,  /* It went around a shared budget that spares `seen`. */
	TREATED_BUDGETED, /* It passed a shared budget that is refusing its like. */
	TREATED_REFUSED,
};

struct packet_sample {
	struct packet_facts packet;
	float weight;	   /* the packets that it stands for */
	uint32_t time_ms;  /* on any one clock */
	uint8_t treatment; /* enum treatment */
	uint8_t reason;	   /* as in struct hg_sample */
};

/* It starts zeroed but for @capacity. */
struct traffic {
	size_t capacity;
	struct packet_sample *samples;
	size_t count;
	double seconds, packets; /* that the samples cover; the owner sets @seconds */
	double threshold;	 /* Lighter samples are thinned to this weight. */
	unsigned short random[3];

	/* These two are for a record of calm traffic. */
	bool has_pseudonyms;	     /* A source is real only down to its /24 or /48. */
	double busiest_source_per_s; /* or 0 if that is not known */
};

void cleanup_traffic(struct traffic *traffic);

/* Whenever @traffic is full, this thins what it has. The same input gives the same sample. */
void traffic_add(struct traffic *traffic, const struct packet_sample *sample);

/* Adds the samples and the seconds of @more. */
void traffic_append(struct traffic *traffic, const struct traffic *more);

/* Thins @traffic until it fits into a smaller @capacity. */
void traffic_shrink(struct traffic *traffic, size_t capacity);

/* Some of a traffic's samples. It points into that, and owns only the array. */
struct selection {
	const struct traffic *traffic;
	const struct packet_sample **samples;
	size_t count;
	double per_s;
};

void cleanup_selection(struct selection *selection);
struct selection selection_of_all(const struct traffic *traffic);
void selection_add(struct selection *selection, const struct packet_sample *sample);

/* Returns the samples that were treated no more harshly than @harshest. */
struct selection select_treated(const struct selection *from, enum treatment harshest);

/* Returns the packets a second that @sample stands for. */
static inline double sample_per_s(const struct selection *selection,
				  const struct packet_sample *sample)
{
	return sample->weight / selection->traffic->seconds;
}
