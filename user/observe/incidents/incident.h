/* SPDX-License-Identifier: MIT */
/*
 * The record of one attack, as plain data. It is stored, served and sent in the same JSON, whose
 * members docs/dev/observing.md describes. Times are seconds of Unix time, and bits are those of
 * IP packets.
 */
#pragma once

#include "config/prefix/prefix.h"
#include "control/status/codec.h"

#define INCIDENT_QUIET_S 300 /* An incident ends when it has had no attack for this long. */
#define INCIDENT_MARGIN_S 30 /* of the timeline, before the attack and after it */
#define INCIDENT_ID_FORMAT "%Y%m%d-%H%M%S"

/* Packets and bits in one second. */
struct load {
	uint64_t packets, bits;
};

struct moment {
	uint64_t time_s;
	struct load passed, refused;
	struct load would_refuse; /* the part of @passed that only `observe` let through */
};

struct upstream_rule {
	char *flow; /* in BIRD's syntax, from "flow4" or "flow6" on */
	char *harm; /* a sentence */
	bool is_harmful;
};

/* One kind of packet, sent to one target. Its numbers are estimated from samples. */
struct vector {
	char *text;
	char *kind, *target;
	uint64_t port; /* 0 if it has no one port */
	char *service; /* such as "tcp/443", if the packets are first contacts with one port */
	bool is_forged;
	uint64_t started_s, latest_s;
	uint64_t packets, refused, would_refuse;
	struct upstream_rule *rules;
	size_t rule_count;
};

/* The packets of one source, or those that one rule or reason refused. */
struct tally {
	char *name;
	uint64_t packets;
};

struct tallies {
	struct tally *items; /* the heaviest first */
	size_t count;
};

/* The packets that are in no vector, during the seconds of attack. */
struct other_traffic {
	uint64_t seconds, passed, refused, would_refuse;
	uint64_t usual; /* as many as calm seconds would have had, or 0 if that is not known */
};

struct operator_change {
	uint64_t time_s;
	char *text;
};

/* An Ethernet frame, cut off where its payload begins. */
struct sampled_frame {
	uint64_t time_us, bytes;
	char *hex;
};

struct incident {
	char *id;
	struct strings hosts;
	uint64_t started_s;
	uint64_t latest_s; /* when its last second of attack ended */
	uint64_t ended_s;  /* 0 while it lasts, and then @latest_s */
	uint64_t attack_seconds, pulses;
	struct load peak; /* of all that arrived */
	uint64_t packets, refused, would_refuse;
	struct vector *vectors; /* the heaviest first */
	size_t vector_count;

	/* A list of incidents leaves out the rest. */
	struct tallies refusers, observers, sources;
	struct other_traffic other;
	struct operator_change *changes;
	size_t change_count;
	uint64_t changes_left_out;
	uint64_t step_s; /* The timeline has the busiest second of each step. */
	struct moment *timeline;
	size_t moment_count;
	struct sampled_frame *frames;
	size_t frame_count;
	bool is_unannounced; /* The receiver of `notify` has not taken the news of its start. */
};

/* Each level has the members of those before it. */
enum incident_detail {
	INCIDENT_BRIEF,
	INCIDENT_FULL,
	INCIDENT_WITH_FRAMES,
};

static inline struct load moment_arrivals(const struct moment *moment)
{
	return (struct load){ moment->passed.packets + moment->refused.packets,
			      moment->passed.bits + moment->refused.bits };
}

static inline bool incident_is_observed(const struct incident *incident)
{
	return incident->would_refuse > incident->refused;
}

json_t *incident_encode(const struct incident *incident, enum incident_detail detail);

/* Fills a zeroed @incident from any level of detail. The caller frees it even if this fails. */
int incident_decode(const json_t *json, struct incident *incident, struct error *err);
void cleanup_incident(struct incident *incident);

/* Returns whether the two times are close enough to be one attack's. */
bool incident_covers(const struct incident *incident, uint64_t time_s);

/* Appends a second. A long timeline stays bounded, by doubling its step. */
void incident_add_moment(struct incident *incident, const struct moment *moment);

/* Adds @part to the vector of the same kind and target, or as a new one. It copies what it keeps.
 */
void incident_add_vector(struct incident *incident, const struct vector *part);

void incident_add_change(struct incident *incident, uint64_t time_s, const char *text);

/* Keeps only the heaviest names. */
void tallies_add(struct tallies *tallies, const char *name, uint64_t packets);

/* Removes the sources and the sampled frames. */
void incident_forget_sources(struct incident *incident);

void cleanup_vector(struct vector *vector);
