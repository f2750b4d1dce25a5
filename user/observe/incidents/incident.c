// SPDX-License-Identifier: MIT
#include "observe/incidents/incident.h"

#include <string.h>
#include <sys/param.h>

#define MAX_MOMENTS 3600
#define MAX_VECTORS 24
#define MAX_TALLIES 20
#define MAX_CHANGES 60
#define MAX_ALIKE_CHANGES 20 /* so that a gateway's bans leave room for the operator's commands */
#define TELLING_PART 4	     /* A part with this fraction of a vector's packets rewords it. */

static void rule_members(struct codec *codec, void *object)
{
	struct upstream_rule *rule = object;

	codec_string(codec, "flow", &rule->flow, REQUIRED);
	codec_string(codec, "harm", &rule->harm, REQUIRED);
	codec_bool(codec, "harmful", &rule->is_harmful, REQUIRED);
}

static void brief_vector_members(struct codec *codec, void *object)
{
	struct vector *vector = object;

	codec_string(codec, "text", &vector->text, REQUIRED);
	codec_string(codec, "kind", &vector->kind, REQUIRED);
	codec_string(codec, "target", &vector->target, REQUIRED);
	codec_count(codec, "port", &vector->port, NULL_IF_EMPTY);
	codec_string(codec, "service", &vector->service, OMIT_IF_EMPTY);
	codec_bool(codec, "forged", &vector->is_forged, REQUIRED);
	codec_time(codec, "started", &vector->started_s, REQUIRED);
	codec_time(codec, "latest", &vector->latest_s, REQUIRED);
	codec_count(codec, "packets", &vector->packets, REQUIRED);
	codec_count(codec, "refused", &vector->refused, REQUIRED);
	codec_count(codec, "would_refuse", &vector->would_refuse, REQUIRED);
}

static void vector_members(struct codec *codec, void *object)
{
	struct vector *vector = object;

	brief_vector_members(codec, vector);
	codec_array(codec, "flowspec", &vector->rules, &vector->rule_count, rule_members, REQUIRED);
}

static void refuser_members(struct codec *codec, void *object)
{
	struct tally *tally = object;

	codec_string(codec, "reason", &tally->name, REQUIRED);
	codec_count(codec, "packets", &tally->packets, REQUIRED);
}

static void source_members(struct codec *codec, void *object)
{
	struct tally *tally = object;

	codec_string(codec, "source", &tally->name, REQUIRED);
	codec_count(codec, "packets", &tally->packets, REQUIRED);
}

static void change_members(struct codec *codec, void *object)
{
	struct operator_change *change = object;

	codec_time(codec, "time", &change->time_s, REQUIRED);
	codec_string(codec, "text", &change->text, REQUIRED);
}

static void moment_members(struct codec *codec, void *object)
{
	struct moment *moment = object;

	codec_time(codec, "time", &moment->time_s, REQUIRED);
	codec_count(codec, "passed_packets", &moment->passed.packets, REQUIRED);
	codec_count(codec, "passed_bits", &moment->passed.bits, REQUIRED);
	codec_count(codec, "refused_packets", &moment->refused.packets, REQUIRED);
	codec_count(codec, "refused_bits", &moment->refused.bits, REQUIRED);
	codec_count(codec, "would_refuse_packets", &moment->would_refuse.packets, OMIT_IF_EMPTY);
	codec_count(codec, "would_refuse_bits", &moment->would_refuse.bits, OMIT_IF_EMPTY);
}

static void frame_members(struct codec *codec, void *object)
{
	struct sampled_frame *frame = object;

	codec_count(codec, "unix_microseconds", &frame->time_us, REQUIRED);
	codec_count(codec, "bytes", &frame->bytes, REQUIRED);
	codec_string(codec, "headers", &frame->hex, REQUIRED);
}

static void total_members(struct codec *codec, struct incident *incident)
{
	codec_string(codec, "id", &incident->id, REQUIRED);
	codec_strings(codec, "hosts", &incident->hosts, REQUIRED);
	codec_time(codec, "started", &incident->started_s, REQUIRED);
	codec_time(codec, "ended", &incident->ended_s, NULL_IF_EMPTY);
	codec_time(codec, "latest", &incident->latest_s, REQUIRED);
	codec_count(codec, "attack_seconds", &incident->attack_seconds, REQUIRED);
	codec_count(codec, "pulses", &incident->pulses, REQUIRED);
	codec_count(codec, "peak_packets_per_second", &incident->peak.packets, REQUIRED);
	codec_count(codec, "peak_bits_per_second", &incident->peak.bits, REQUIRED);
	codec_count(codec, "packets", &incident->packets, REQUIRED);
	codec_count(codec, "refused", &incident->refused, REQUIRED);
	codec_count(codec, "would_refuse", &incident->would_refuse, REQUIRED);
}

static void brief_members(struct codec *codec, void *object)
{
	struct incident *incident = object;

	total_members(codec, incident);
	codec_array(codec, "vectors", &incident->vectors, &incident->vector_count,
		    brief_vector_members, REQUIRED);
}

static void full_members(struct codec *codec, void *object)
{
	struct incident *incident = object;

	total_members(codec, incident);
	codec_array(codec, "vectors", &incident->vectors, &incident->vector_count, vector_members,
		    REQUIRED);
	codec_array(codec, "refused_by", &incident->refusers.items, &incident->refusers.count,
		    refuser_members, REQUIRED);
	codec_array(codec, "would_refuse_by", &incident->observers.items,
		    &incident->observers.count, refuser_members, REQUIRED);
	codec_array(codec, "sources", &incident->sources.items, &incident->sources.count,
		    source_members, REQUIRED);
	codec_count(codec, "other_seconds", &incident->other.seconds, REQUIRED);
	codec_count(codec, "other_passed", &incident->other.passed, REQUIRED);
	codec_count(codec, "other_refused", &incident->other.refused, REQUIRED);
	codec_count(codec, "other_would_refuse", &incident->other.would_refuse, OMIT_IF_EMPTY);
	codec_count(codec, "other_usual", &incident->other.usual, REQUIRED);
	codec_array(codec, "changes", &incident->changes, &incident->change_count, change_members,
		    REQUIRED);
	codec_count(codec, "changes_left_out", &incident->changes_left_out, OMIT_IF_EMPTY);
	codec_bool(codec, "unannounced", &incident->is_unannounced, OMIT_IF_EMPTY);
	codec_count(codec, "step_seconds", &incident->step_s, REQUIRED);
	codec_array(codec, "timeline", &incident->timeline, &incident->moment_count, moment_members,
		    REQUIRED);
}

static void all_members(struct codec *codec, void *object)
{
	struct incident *incident = object;

	full_members(codec, incident);
	codec_array(codec, "frames", &incident->frames, &incident->frame_count, frame_members,
		    REQUIRED);
}

json_t *incident_encode(const struct incident *incident, enum incident_detail detail)
{
	static codec_members *const members[] = { brief_members, full_members, all_members };
	struct incident shown = *incident;

	/* The wait for another pulse is of interest only if one comes. */
	while (shown.moment_count &&
	       shown.timeline[shown.moment_count - 1].time_s >= shown.latest_s + INCIDENT_MARGIN_S)
		shown.moment_count--;
	return codec_encode(members[detail], &shown);
}

int incident_decode(const json_t *json, struct incident *incident, struct error *err)
{
	codec_members *members = json_object_get(json, "frames")   ? all_members :
				 json_object_get(json, "timeline") ? full_members :
								     brief_members;
	const int rc = codec_decode(members, json, incident, err);

	incident->step_s = MAX(incident->step_s, 1);
	return rc;
}

void cleanup_incident(struct incident *incident)
{
	codec_free(all_members, incident);
}

void cleanup_vector(struct vector *vector)
{
	codec_free(vector_members, vector);
}

bool incident_covers(const struct incident *incident, uint64_t time_s)
{
	return time_s + INCIDENT_QUIET_S >= incident->started_s &&
	       time_s <= incident->latest_s + INCIDENT_QUIET_S;
}

static void keep_busiest_of_step(struct incident *incident, struct moment moment)
{
	struct moment *last =
		incident->moment_count ? &incident->timeline[incident->moment_count - 1] : NULL;

	moment.time_s -= moment.time_s % incident->step_s;
	if (!last || last->time_s != moment.time_s)
		*array_append(incident->timeline, incident->moment_count) = moment;
	else if (moment_arrivals(&moment).packets > moment_arrivals(last).packets)
		*last = moment;
}

void incident_add_moment(struct incident *incident, const struct moment *moment)
{
	if (incident->moment_count >= MAX_MOMENTS) {
		CLEANUP(free) struct moment *finer = take_pointer(incident->timeline);
		const size_t count = TAKE(incident->moment_count, 0);

		incident->step_s *= 2;
		for (size_t i = 0; i < count; i++)
			keep_busiest_of_step(incident, finer[i]);
	}
	keep_busiest_of_step(incident, *moment);
}

/* A sample of a carpet can have a narrower prefix than the carpet itself. */
static bool is_same_vector(const struct vector *a, const struct vector *b)
{
	struct prefix first, second;
	struct error ignored;

	return !strcmp(a->kind, b->kind) && a->port == b->port &&
	       !prefix_parse(a->target, &first, &ignored) &&
	       !prefix_parse(b->target, &second, &ignored) &&
	       (prefix_contains(&first, &second) || prefix_contains(&second, &first));
}

static struct vector copy_of(const struct vector *vector)
{
	CLEANUP(json_decref) json_t *json = codec_encode(vector_members, vector);
	struct vector copy = { 0 };
	struct error ignored;

	codec_decode(vector_members, json, &copy, &ignored);
	return copy;
}

static void merge_vector(struct vector *into, const struct vector *part)
{
	const struct vector before = *into;

	if (part->packets >= before.packets / TELLING_PART) {
		cleanup_vector(into);
		*into = copy_of(part);
	}
	into->started_s = MIN(before.started_s, part->started_s);
	into->latest_s = MAX(before.latest_s, part->latest_s);
	into->packets = before.packets + part->packets;
	into->refused = before.refused + part->refused;
	into->would_refuse = before.would_refuse + part->would_refuse;
}

static int heaviest_vector_first(const void *left, const void *right)
{
	return COMPARE(((const struct vector *)right)->packets,
		       ((const struct vector *)left)->packets);
}

void incident_add_vector(struct incident *incident, const struct vector *part)
{
	size_t i = 0;

	while (i < incident->vector_count && !is_same_vector(&incident->vectors[i], part))
		i++;
	if (i < incident->vector_count)
		merge_vector(&incident->vectors[i], part);
	else
		*array_append(incident->vectors, incident->vector_count) = copy_of(part);
	qsort(incident->vectors, incident->vector_count, sizeof(*part), heaviest_vector_first);
	if (incident->vector_count > MAX_VECTORS)
		cleanup_vector(&incident->vectors[--incident->vector_count]);
}

void incident_add_change(struct incident *incident, uint64_t time_s, const char *text)
{
	size_t alike = 0;

	for (size_t i = 0; i < incident->change_count; i++)
		alike += !strncmp(incident->changes[i].text, text, strcspn(text, " ") + 1);
	if (alike >= MAX_ALIKE_CHANGES || incident->change_count >= MAX_CHANGES)
		incident->changes_left_out++;
	else
		*array_append(incident->changes, incident->change_count) =
			(struct operator_change){ time_s, xstrdup(text) };
}

static int heaviest_tally_first(const void *left, const void *right)
{
	return COMPARE(((const struct tally *)right)->packets,
		       ((const struct tally *)left)->packets);
}

void tallies_add(struct tallies *tallies, const char *name, uint64_t packets)
{
	size_t i = 0;

	while (i < tallies->count && strcmp(tallies->items[i].name, name) != 0)
		i++;
	if (i == tallies->count)
		*array_append(tallies->items, tallies->count) = (struct tally){ xstrdup(name), 0 };
	tallies->items[i].packets += packets;
	qsort(tallies->items, tallies->count, sizeof(*tallies->items), heaviest_tally_first);
	if (tallies->count > MAX_TALLIES)
		free(tallies->items[--tallies->count].name);
}

void incident_forget_sources(struct incident *incident)
{
	while (incident->sources.count)
		free(incident->sources.items[--incident->sources.count].name);
	while (incident->frame_count)
		free(incident->frames[--incident->frame_count].hex);
}
