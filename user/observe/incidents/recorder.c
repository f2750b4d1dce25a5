// SPDX-License-Identifier: MIT
#include "observe/incidents/recorder.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/log.h"
#include "base/timer.h"
#include "base/worker.h"
#include "dataplane/maps/protect.h"
#include "observe/incidents/detector.h"
#include "observe/incidents/vectors.h"

#define STRETCH_SAMPLES 2048
#define CALM_SAMPLES 4096
#define LONGEST_STRETCH_S 10
#define PULSE_GAP_S 2 /* A shorter lull is part of its pulse. */

struct recorder {
	struct recorder_options options;
	struct event *timer;
	struct meter *meter;
	struct detector detector;
	uint64_t unix_offset_ns; /* It stands still during an incident, whatever the clock does. */
	uint64_t read_until_s;
	struct moment lead_in[INCIDENT_MARGIN_S]; /* by second, modulo the size */
	struct moment last_amounts;		  /* of the last second, unless they are counted */
	bool was_alarmed;

	/* The rest is about the open incident. */
	struct incident incident; /* Without an id, there is none. */
	bool is_described, has_changed;
	struct traffic calm;
	double usual_per_s;
	struct stretch gathered;
	struct worker *analyst; /* While it runs, it owns the next two. */
	struct stretch examined;
	struct incident findings;
};

static uint64_t now_ns(const struct recorder *recorder)
{
	return monotonic_ns() + recorder->unix_offset_ns;
}

static bool keeps_sources(const struct recorder *recorder)
{
	return !recorder->options.rules->file->history_off;
}

static void report(struct recorder *recorder)
{
	if (recorder->is_described)
		recorder->options.on_second(recorder->options.context, &recorder->incident,
					    TAKE(recorder->has_changed, false));
}

static void analyse(void *argument)
{
	struct recorder *recorder = argument;

	find_vectors(&recorder->examined, &recorder->calm, &recorder->findings);
}

static void take_findings(struct recorder *recorder)
{
	CLEANUP(incident)
	struct incident findings = TAKE(recorder->findings, (struct incident){ 0 });

	recorder->analyst = NULL;
	recorder->has_changed = true;
	add_findings(&recorder->incident, &findings);
	cleanup_stretch(&recorder->examined);
}

static void on_analysed(void *argument)
{
	struct recorder *recorder = argument;

	take_findings(recorder);
	if (!TAKE(recorder->is_described, true))
		report(recorder);
}

static void hand_over_stretch(struct recorder *recorder)
{
	recorder->examined = TAKE(recorder->gathered, (struct stretch){ 0 });
	recorder->examined.names_sources = keeps_sources(recorder);
	recorder->examined.usual_per_s = recorder->usual_per_s;
}

/* The first stretches are short, so that a young incident is soon described well. */
static void analyse_if_due(struct recorder *recorder, bool is_alarmed)
{
	const double seconds = recorder->gathered.admitted.seconds;
	const double due_s = fmin((double)recorder->incident.attack_seconds / 2, LONGEST_STRETCH_S);

	if (recorder->analyst || !recorder->gathered.started_s ||
	    (is_alarmed && round(seconds) < due_s))
		return;
	hand_over_stretch(recorder);
	recorder->analyst = worker_start(recorder->options.events, analyse, on_analysed, recorder);
}

static void gather(struct recorder *recorder, const struct second *second, unsigned int alarms,
		   uint64_t from_s)
{
	struct stretch *stretch = &recorder->gathered;

	stretch->admitted.capacity = stretch->exceeded.capacity = STRETCH_SAMPLES;
	traffic_append(&stretch->admitted, &second->admitted);
	traffic_append(&stretch->exceeded, &second->exceeded);
	stretch->started_s = stretch->started_s ?: from_s;
	stretch->latest_s = recorder->read_until_s;
	stretch->has_surge |= !!(alarms & ALARM_SURGE);
	if (!keeps_sources(recorder))
		return;
	frame_pool_pour(&second->exceeded_frames, &recorder->incident, recorder->unix_offset_ns);
	if (alarms & ALARM_SURGE)
		frame_pool_pour(&second->admitted_frames, &recorder->incident,
				recorder->unix_offset_ns);
}

static void take_calm_traffic(struct recorder *recorder)
{
	double packets = 0, seconds = 0;

	recorder->calm = live_advice_calm_traffic(recorder->options.calm);
	traffic_shrink(&recorder->calm, CALM_SAMPLES);
	recorder->calm.seconds = fmax(recorder->calm.seconds, 1);
	/* The attack may have begun late in the last second. */
	for_each_in(moment, recorder->lead_in, INCIDENT_MARGIN_S) {
		if (!moment->time_s || moment->time_s + 1 >= recorder->incident.started_s)
			continue;
		packets += (double)moment->passed.packets;
		seconds++;
	}
	recorder->usual_per_s = packets / fmax(seconds, 1);
}

static void open_incident(struct recorder *recorder, uint64_t from_s)
{
	struct incident *incident = &recorder->incident;

	*incident = (struct incident){ .id = xstrdup(text_utc(from_s, INCIDENT_ID_FORMAT).s),
				       .started_s = from_s,
				       .step_s = 1 };
	strings_add(&incident->hosts, recorder->options.host);
	for (uint64_t time_s = from_s - INCIDENT_MARGIN_S; time_s < from_s; time_s++)
		if (recorder->lead_in[time_s % INCIDENT_MARGIN_S].time_s == time_s)
			incident_add_moment(incident,
					    &recorder->lead_in[time_s % INCIDENT_MARGIN_S]);
	take_calm_traffic(recorder);
}

static void forget_incident(struct recorder *recorder)
{
	cleanup_incident(&recorder->incident);
	cleanup_traffic(&recorder->calm);
	recorder->incident = (struct incident){ 0 };
	recorder->calm = (struct traffic){ 0 };
	recorder->is_described = false;
}

static void count_amounts(struct incident *incident, const struct moment *amounts)
{
	incident->packets += moment_arrivals(amounts).packets;
	incident->refused += amounts->refused.packets;
	incident->would_refuse += amounts->would_refuse.packets;
}

static void count_refusals(struct incident *incident, const struct second *second)
{
	for_each_in(count, second->refusals, second->refusal_count) {
		if (count->refused)
			tallies_add(&incident->refusers, count->reason, count->refused);
		if (count->would_refuse)
			tallies_add(&incident->observers, count->reason, count->would_refuse);
	}
}

static struct load per_second_of(struct load load, double seconds)
{
	return (struct load){ llround((double)load.packets / seconds),
			      llround((double)load.bits / seconds) };
}

static struct moment rates_of(const struct second *second)
{
	return (struct moment){
		.passed = per_second_of(second->amounts.passed, second->seconds),
		.refused = per_second_of(second->amounts.refused, second->seconds),
		.would_refuse = per_second_of(second->amounts.would_refuse, second->seconds),
	};
}

static void count_attack(struct recorder *recorder, const struct moment *rates, uint64_t from_s)
{
	struct incident *incident = &recorder->incident;

	incident->pulses += from_s >= incident->latest_s + PULSE_GAP_S;
	incident->attack_seconds += recorder->read_until_s - from_s;
	incident->latest_s = recorder->read_until_s;
	incident->peak.packets = MAX(incident->peak.packets, moment_arrivals(rates).packets);
	incident->peak.bits = MAX(incident->peak.bits, moment_arrivals(rates).bits);
	count_amounts(incident, &recorder->last_amounts);
}

/* The seconds on both sides of a pulse are counted too, since they have its edges. */
static void record(struct recorder *recorder, const struct second *second, unsigned int alarms,
		   uint64_t from_s)
{
	struct incident *incident = &recorder->incident;
	const bool is_counted = TAKE(recorder->was_alarmed, alarms) || alarms;
	struct moment rates = rates_of(second);

	if (alarms && !incident->id)
		open_incident(recorder, from_s);
	if (alarms) {
		count_attack(recorder, &rates, from_s);
		gather(recorder, second, alarms, from_s);
	}
	if (is_counted) {
		count_amounts(incident, &second->amounts);
		count_refusals(incident, second);
	}
	recorder->last_amounts = is_counted ? (struct moment){ 0 } : second->amounts;
	for (rates.time_s = from_s; rates.time_s < recorder->read_until_s; rates.time_s++) {
		recorder->lead_in[rates.time_s % INCIDENT_MARGIN_S] = rates;
		if (incident->id)
			incident_add_moment(incident, &rates);
	}
	recorder->has_changed |= incident->id && from_s < incident->latest_s + INCIDENT_MARGIN_S;
}

/* A crowd looks forged until its first retries, which come after the incident was described. */
static void heed_crowds(struct recorder *recorder)
{
	const struct watched_services services = protect_services(recorder->options.dataplane);

	for_each_item(service, &services)
		if (service->state == SERVICE_BACKED_OFF)
			recorder->has_changed |=
				doubt_forgery(&recorder->incident, service->name.s);
	free(services.items);
}

static void end_if_quiet(struct recorder *recorder, uint64_t time_s)
{
	struct incident *incident = &recorder->incident;

	if (!incident->id || recorder->analyst || incident_covers(incident, time_s))
		return;
	incident->ended_s = incident->latest_s;
	recorder->has_changed = true;
	report(recorder);
	forget_incident(recorder);
}

/* All hosts read their counters at the turn of a second, so that their timelines add up. */
static void await_next_second(struct recorder *recorder)
{
	const uint64_t time_ns = now_ns(recorder);

	recorder->read_until_s = (time_ns + NS_PER_S / 2) / NS_PER_S;
	timer_set(recorder->timer, (recorder->read_until_s + 1) * NS_PER_S - time_ns);
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
	struct recorder *recorder = argument;

	if (!recorder->incident.id)
		recorder->unix_offset_ns = unix_ns() - monotonic_ns();
	sampling_drain(recorder->options.sampling);

	const struct second *second = meter_read(recorder->meter);
	const uint64_t read_before_s = recorder->read_until_s;
	const unsigned int alarms = detector_judge(&recorder->detector, second,
						   live_advice_real_per_s(recorder->options.calm));

	await_next_second(recorder);

	/* Between incidents, the clock may have been set. */
	const uint64_t from_s = recorder->incident.id ?
					read_before_s :
					recorder->read_until_s - MAX(llround(second->seconds), 1);

	end_if_quiet(recorder, from_s);
	record(recorder, second, alarms, from_s);
	if (recorder->incident.id)
		heed_crowds(recorder);
	if (!keeps_sources(recorder))
		incident_forget_sources(&recorder->incident);
	analyse_if_due(recorder, alarms);
	report(recorder);
}

static void on_change(void *context, const char *text)
{
	struct recorder *recorder = context;

	if (!recorder->incident.id)
		return;
	incident_add_change(&recorder->incident, now_ns(recorder) / NS_PER_S, text);
	recorder->has_changed = true;
}

struct recorder *recorder_start(const struct recorder_options *options, struct incident *resumed)
{
	struct recorder *recorder = xcalloc(1, sizeof(*recorder));

	recorder->options = *options;
	recorder->meter = meter_new(options->dataplane);
	recorder->timer = evtimer_new(options->events, on_timer, recorder);
	recorder->unix_offset_ns = unix_ns() - monotonic_ns();
	if (resumed) {
		recorder->incident = TAKE(*resumed, (struct incident){ 0 });
		recorder->is_described = true;
		take_calm_traffic(recorder);
	}
	sampling_listen(options->sampling, meter_add_sample, recorder->meter);
	log_observe_changes(on_change, recorder);
	await_next_second(recorder);
	return recorder;
}

void recorder_stop(struct recorder *recorder)
{
	event_del(recorder->timer);
	log_observe_changes(NULL, NULL);
	sampling_unlisten(recorder->options.sampling, recorder->meter);
	worker_cancel(recorder->analyst);
	if (recorder->analyst)
		take_findings(recorder);
	hand_over_stretch(recorder);
	analyse(recorder);
	take_findings(recorder);
}

void recorder_free(struct recorder *recorder)
{
	forget_incident(recorder);
	meter_free(recorder->meter);
	event_free(recorder->timer);
	free(recorder);
}

struct incident *recorder_incident(struct recorder *recorder)
{
	return recorder->incident.id ? &recorder->incident : NULL;
}
