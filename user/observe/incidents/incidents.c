// SPDX-License-Identifier: MIT
#include "observe/incidents/incidents.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/keywords.h"
#include "control/api/prometheus.h"
#include "observe/history/history_result.h"
#include "observe/incidents/fleet_sum.h"
#include "observe/incidents/pager.h"
#include "observe/incidents/recorder.h"
#include "observe/incidents/shelf.h"

#define LONGEST_SAVE_GAP_S 15
#define SAVE_GAP_PART 4 /* A crash loses at most this fraction of a young incident. */
#define MAX_READERS 16

struct incidents {
	struct incidents_options options;
	char host[HOST_NAME_MAX + 1];
	struct recorder *recorder; /* NULL unless it has started */
	struct notifier *notifier;
	struct pager *pager;
	size_t readers;

	bool needs_saving;
	size_t saves_under_way;
	uint64_t save_due_ns;
};

/* One search of the shelf, for an API call or for another host's question. */
struct reading {
	struct incidents *incidents;
	struct incident_query query;
	struct api_call *call;
	struct text question_id;
	bool wants_frames;
};

static struct incident *open_incident(const struct incidents *incidents)
{
	return incidents->recorder ? recorder_incident(incidents->recorder) : NULL;
}

static void on_saved(void *context, int rc)
{
	struct incidents *incidents = context;

	incidents->saves_under_way--;
	incidents->needs_saving |= rc != 0;
}

static void save(struct incidents *incidents, const struct incident *incident)
{
	const uint64_t gap_s = MIN(incident->attack_seconds / SAVE_GAP_PART, LONGEST_SAVE_GAP_S);

	incidents->needs_saving = false;
	incidents->saves_under_way++;
	incidents->save_due_ns = incident->ended_s ? 0 : monotonic_ns() + gap_s * NS_PER_S;
	shelf_save(incidents->options.archive, incident, on_saved, incidents);
}

static void on_second(void *context, struct incident *incident, bool has_changed)
{
	struct incidents *incidents = context;
	const bool is_behind = notifier_is_behind(incidents->notifier);
	const bool was_behind = TAKE(incident->is_unannounced, is_behind && !incident->ended_s);

	incidents->needs_saving |= has_changed || was_behind != is_behind;
	if (incident->ended_s || (incidents->needs_saving && !incidents->saves_under_way &&
				  monotonic_ns() >= incidents->save_due_ns))
		save(incidents, incident);
	pager_follow(incidents->pager, incident, has_changed);
}

/* The open incident is newer in memory. Any other that the file has as open missed its last save.
 */
static void bring_up_to_date(const struct reading *reading, json_t *found)
{
	const struct incident *open = open_incident(reading->incidents);
	const struct incident_query *query = &reading->query;

	for (size_t i = json_array_size(found); i--;) {
		json_t *stored = json_array_get(found, i);

		if (json_is_null(json_object_get(stored, "ended")))
			json_object_set(stored, "ended", json_object_get(stored, "latest"));
		if (open && !strcmp(member_text(stored, "id"), open->id))
			json_array_remove(found, i);
	}
	if (open && open->started_s <= query->until_s &&
	    (open->latest_s >= query->since_s || query->until_s == INT64_MAX))
		json_array_insert_new(found, 0,
				      incident_encode(open, query->details ? INCIDENT_WITH_FRAMES :
									     INCIDENT_BRIEF));
}

static int start_reading(struct reading reading, shelf_found *done, struct error *err)
{
	if (reading.incidents->readers == MAX_READERS)
		return fail(err, EBUSY, "%d others are reading the incidents; try again",
			    MAX_READERS);

	struct reading *kept = xcalloc(1, sizeof(*kept));

	*kept = reading;
	kept->incidents->readers++;
	shelf_find(kept->incidents->options.archive, &kept->query, done, kept);
	return API_LATER;
}

static void end_reading(const struct reading *reading, json_t *found)
{
	reading->incidents->readers--;
	if (found)
		bring_up_to_date(reading, found);
}

static void on_listed(void *context, json_t *found, int rc, const struct error *err)
{
	CLEANUP(free) struct reading *reading = context;
	const struct incidents_options *options = &reading->incidents->options;

	end_reading(reading, found);
	if (found)
		reading->call->reply = json_pack("{s:O}", "incidents", found);
	if (found && options->rules->file->history_off)
		json_object_set_new(reading->call->reply, "off", json_true());
	api_finish(reading->call, rc, err);
}

static void on_fleet_sum(void *context, json_t *sum, int rc, const struct error *err)
{
	struct api_call *call = context;

	call->reply = json_incref(sum);
	api_finish(call, rc, err);
}

static int get_incidents(struct api_call *call, struct error *err)
{
	struct incidents *incidents = call->module;
	struct fleet *fleet = incidents->options.fleet;
	const char *since = evhttp_find_header(&call->query, "since");
	int64_t since_ms = 0;
	bool asks_fleet;
	int rc = query_flag(&call->query, "fleet", &asks_fleet, err);

	if (!rc && since)
		rc = history_since_parse(since, &since_ms, err);
	if (rc)
		return rc;

	const struct incident_query query = { .since_s = MAX(since_ms, 0) / MS_PER_S,
					      .until_s = INT64_MAX,
					      .limit = HISTORY_MAX_INCIDENTS };

	if (!asks_fleet)
		return start_reading((struct reading){ incidents, query, .call = call }, on_listed,
				     err);
	rc = fleet_required(fleet, err);
	rc = rc ?: fleet_sum_ask(fleet, query.since_s, on_fleet_sum, call, err);
	return rc ?: API_LATER;
}

static void on_found_one(void *context, json_t *found, int rc, const struct error *err)
{
	CLEANUP(free) struct reading *reading = context;
	CLEANUP(incident) struct incident incident = { 0 };
	struct api_call *call = reading->call;
	struct error problem;

	end_reading(reading, found);
	if (rc)
		return api_finish(call, rc, err);
	if (!json_array_size(found))
		rc = fail(&problem, ENOENT,
			  "this host has no incident %s; `headgate incidents` lists them",
			  evhttp_find_header(&call->query, "id"));
	rc = rc ?: incident_decode(json_array_get(found, 0), &incident, &problem);
	if (!rc) {
		CLEANUP(free) char *summary = say_summary(&incident);

		call->reply = incident_encode(
			&incident, reading->wants_frames ? INCIDENT_WITH_FRAMES : INCIDENT_FULL);
		json_object_set_new(call->reply, "summary", json_text(summary));
	}
	api_finish(call, rc, &problem);
}

/* An id is a time, so the id that another host has for the same attack finds this host's record. */
static int get_incident(struct api_call *call, struct error *err)
{
	const char *id = evhttp_find_header(&call->query, "id") ?: "";
	struct reading reading = { call->module, .call = call };
	struct tm fields = { 0 };
	const char *rest = strptime(id, INCIDENT_ID_FORMAT, &fields);
	const time_t time_s = timegm(&fields);

	if (!rest || *rest || time_s < INCIDENT_QUIET_S)
		return fail(
			err, EINVAL,
			"an incident's id is like 20260301-140507, not %s; `headgate incidents` lists them",
			quoted(id).s);
	if (query_flag(&call->query, "frames", &reading.wants_frames, err))
		return -EINVAL;
	reading.query = (struct incident_query){
		.since_s = time_s, .until_s = time_s + INCIDENT_QUIET_S, .limit = 1, .details = 1
	};
	return start_reading(reading, on_found_one, err);
}

static int get_events(struct api_call *call, struct error *err)
{
	const struct incidents *incidents = call->module;
	uint64_t first = UINT64_MAX, next;

	if (query_number(&call->query, "next", 0, INT64_MAX, &first, err))
		return -EINVAL;

	json_t *events = pager_events(incidents->pager, first, &next);

	call->reply = json_pack("{s:o, s:I}", "events", events, "next", (json_int_t)next);
	return 0;
}

static const struct api_route routes[] = {
	{ EVHTTP_REQ_GET, "/v1/incidents", get_incidents, ROLE_OPERATOR },
	{ EVHTTP_REQ_GET, "/v1/incidents/events", get_events, ROLE_OPERATOR },
	{ EVHTTP_REQ_GET, "/v1/incident", get_incident, ROLE_OPERATOR },
	{ 0 },
};

static void on_found_for_fleet(void *context, json_t *found, int rc, const struct error *err)
{
	CLEANUP(free) struct reading *reading = context;

	end_reading(reading, found);
	if (rc)
		return;

	CLEANUP(free) char *answer = fleet_sum_answer(found);

	questions_answer(reading->incidents->options.fleet->questions, reading->question_id.s,
			 answer, strlen(answer));
}

void incidents_answer(void *incidents, const char *id, const char *question)
{
	struct reading reading = { incidents,
				   { .until_s = INT64_MAX,
				     .limit = FLEET_SUM_INCIDENTS,
				     .details = FLEET_SUM_TIMELINES },
				   .question_id = text_format("%s", id) };
	struct error ignored;

	if (fleet_sum_is_asked(question, &reading.query.since_s))
		start_reading(reading, on_found_for_fleet, &ignored);
}

struct incidents *incidents_open(const struct incidents_options *options, struct api *api)
{
	struct incidents *incidents = xcalloc(1, sizeof(*incidents));

	incidents->options = *options;
	gethostname(incidents->host, sizeof(incidents->host) - 1);
	incidents->notifier = notifier_new(options->events, options->rules);
	incidents->pager = pager_new(incidents->notifier, options->fleet);
	api_add_routes(api, routes, incidents);
	return incidents;
}

void incidents_start(struct incidents *incidents)
{
	const struct incidents_options *options = &incidents->options;
	const struct recorder_options recording = {
		.events = options->events,
		.dataplane = options->dataplane,
		.rules = options->rules,
		.sampling = options->sampling,
		.calm = options->calm,
		.host = options->fleet ? options->fleet->config.host : incidents->host,
		.on_second = on_second,
		.context = incidents,
	};
	CLEANUP(incident) struct incident newest = { 0 };
	const bool resumes = shelf_read_open(options->archive, &newest);

	if (resumes)
		pager_resume(incidents->pager, &newest);
	incidents->recorder = recorder_start(&recording, resumes ? &newest : NULL);
}

void incidents_stop(struct incidents *incidents)
{
	if (!incidents || !incidents->recorder)
		return;
	recorder_stop(incidents->recorder);
	if (open_incident(incidents))
		save(incidents, open_incident(incidents));
	recorder_free(take_pointer(incidents->recorder));
}

void incidents_free(struct incidents *incidents)
{
	if (!incidents)
		return;
	pager_free(incidents->pager);
	notifier_free(incidents->notifier);
	free(incidents);
}

void incidents_report(const struct incidents *incidents, struct status *status)
{
	const struct incident *open = open_incident(incidents);

	if (open)
		status->incident = xstrdup(open->id);
	notifier_report(incidents->notifier, status);
}

void incidents_metrics(const struct incidents *incidents, struct evbuffer *out)
{
	const struct incident *open = open_incident(incidents);
	const struct vector *vector = open && open->vector_count ? open->vectors : NULL;
	struct metric metric = metric_begin(out, "incidents_total", "Incidents that have started.");

	metric_add(metric, pager_starts(incidents->pager));
	metric = metric_begin(out, "incident_peak_packets_per_second",
			      "The packets in the busiest second of the open incident, or 0.");
	metric_add(metric, open ? open->peak.packets : 0);
	metric = metric_begin(out, "incident_peak_bytes_per_second",
			      "The bytes in the busiest second of the open incident, or 0.");
	metric_add(metric, open ? open->peak.bits / 8 : 0);
	metric = metric_begin(out, "incident_packets",
			      "The packets of the open incident, with its id and heaviest vector.");
	if (open)
		metric_add(metric, open->packets, "id", open->id, "vector",
			   vector ? vector->text : "packets of an unknown kind", "target",
			   vector ? vector->target : "");
	notifier_metrics(incidents->notifier, out);
}
