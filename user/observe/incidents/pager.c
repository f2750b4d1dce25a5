// SPDX-License-Identifier: MIT
#include "observe/incidents/pager.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/log.h"
#include "observe/incidents/fleet_sum.h"

#define GROWTH_FACTOR 10
#define ONSET_S                                                                           \
	2 /* An attack's first seconds are partly calm, so growth counts from after them. \
	   */
#define KEPT_EVENTS 64
#define REMINDER_GAP_NS (10 * NS_PER_S) /* pages.lua forgets a host after three of these. */

struct pager {
	struct notifier *notifier;
	struct fleet *fleet;
	json_t *events;
	uint64_t next_event, starts;

	/* These are about the open incident. */
	uint64_t announced_peak; /* 0 before its start is announced */
	bool pages_alone;	 /* Redis did not answer at its start. */
	uint64_t told_redis_ns;
};

/* A call to Redis. If that fails, this host posts @event, unless it is EVENT_KINDS. */
struct claim {
	struct pager *pager;
	enum incident_event event;
	struct incident incident;
};

static json_t *message_of(enum incident_event event, const struct incident *incident)
{
	CLEANUP(free) char *text = say_event(event, incident);

	return json_pack("{s:s, s:o, s:o}", "event", event_names[event], "text", json_text(text),
			 "incident", incident_encode(incident, INCIDENT_BRIEF));
}

static void post_and_free(struct claim *claim)
{
	if (claim->event != EVENT_KINDS) {
		CLEANUP(json_decref) json_t *message = message_of(claim->event, &claim->incident);

		notifier_send(claim->pager->notifier, message);
	}
	cleanup_incident(&claim->incident);
	free(claim);
}

static void on_fleet_sum(void *context, json_t *sum, int rc, const struct error *err)
{
	struct claim *claim = context;
	struct error ignored;
	json_t *json;
	size_t i;

	json_array_foreach(json_object_get(sum, "incidents"), i, json) {
		CLEANUP(incident) struct incident whole = { 0 };

		if (incident_decode(json, &whole, &ignored) ||
		    !incident_covers(&whole, claim->incident.latest_s))
			continue;
		free(whole.id);
		whole.id = take_pointer(claim->incident.id);
		whole.ended_s = claim->event == EVENT_ENDED ? whole.latest_s : 0;
		whole = TAKE(claim->incident, whole);
		break;
	}
	post_and_free(claim);
}

/* The reply is the event that this host must post, or "", and the fleet's id for the incident. */
static void on_claimed(void *context, int code, const redisReply *reply)
{
	struct claim *claim = context;
	struct error ignored;

	if (code || reply->type != REDIS_REPLY_ARRAY || reply->elements != 2 ||
	    reply->element[0]->type != REDIS_REPLY_STRING ||
	    reply->element[1]->type != REDIS_REPLY_STRING) {
		claim->pager->pages_alone |= claim->event == EVENT_STARTED;
		return post_and_free(claim);
	}
	claim->event = 0;
	while (claim->event < EVENT_KINDS &&
	       strcmp(event_names[claim->event], reply->element[0]->str) != 0)
		claim->event++;
	free(claim->incident.id);
	claim->incident.id = xstrdup(text_format("%s", reply->element[1]->str).s);
	/* A start is posted at once. The later events can wait for the other hosts' numbers. */
	if (claim->event == EVENT_STARTED || claim->event == EVENT_KINDS ||
	    fleet_sum_ask(claim->pager->fleet, claim->incident.started_s, on_fleet_sum, claim,
			  &ignored))
		post_and_free(claim);
}

static int call_script(struct claim *claim)
{
	const struct incident *incident = &claim->incident;
	const struct fleet_config *config = &claim->pager->fleet->config;
	CLEANUP(free)
	char *page = xasprintf(KEY_PREFIX_FORMAT "{control}:incident", config->namespace);
	CLEANUP(free) char *hosts = xasprintf("%s:hosts", page);
	const struct text peak = text_format("%" PRIu64, incident->peak.packets);
	const char *texts[] = {
		page,	      hosts,  config->host,
		incident->id, peak.s, claim->event == EVENT_KINDS ? "" : event_names[claim->event]
	};
	struct blob words[ARRAY_SIZE(texts)];

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		words[i] = (struct blob){ texts[i], strlen(texts[i]) };
	return redis_call(
		claim->pager->fleet->redis,
		&(struct script_call){ SCRIPT_PAGES, CONTROL_SHARD, words, 2, ARRAY_SIZE(words) },
		on_claimed, claim);
}

static void page(struct pager *pager, enum incident_event event, const struct incident *incident)
{
	CLEANUP(json_decref) json_t *brief = incident_encode(incident, INCIDENT_BRIEF);
	struct claim *claim = xcalloc(1, sizeof(*claim));
	struct error ignored;

	*claim = (struct claim){ .pager = pager, .event = event };
	incident_decode(brief, &claim->incident, &ignored);
	pager->told_redis_ns = monotonic_ns();
	if (!pager->fleet || pager->pages_alone)
		post_and_free(claim);
	else if (call_script(claim))
		on_claimed(claim, -EIO, NULL);
}

static void announce(struct pager *pager, enum incident_event event,
		     const struct incident *incident)
{
	json_t *message = message_of(event, incident);

	log_info("%s", member_text(message, "text"));
	json_array_append_new(pager->events, message);
	if (json_array_size(pager->events) > KEPT_EVENTS)
		json_array_remove(pager->events, 0);
	pager->next_event++;
	pager->starts += event == EVENT_STARTED;
}

static enum incident_event event_of(const struct pager *pager, const struct incident *incident)
{
	if (incident->ended_s)
		return EVENT_ENDED;
	if (!pager->announced_peak)
		return EVENT_STARTED;
	return incident->attack_seconds > ONSET_S &&
			       incident->peak.packets >= GROWTH_FACTOR * pager->announced_peak ?
		       EVENT_GREW :
		       EVENT_KINDS;
}

void pager_follow(struct pager *pager, const struct incident *incident, bool has_changed)
{
	const enum incident_event event = event_of(pager, incident);

	if (event == EVENT_STARTED)
		pager->pages_alone = false;
	if (event != EVENT_KINDS)
		announce(pager, event, incident);
	if (event != EVENT_KINDS || incident->attack_seconds <= ONSET_S)
		pager->announced_peak = event == EVENT_ENDED ? 0 : MAX(incident->peak.packets, 1);
	if (notifier_is_on(pager->notifier) &&
	    (event != EVENT_KINDS || has_changed ||
	     monotonic_ns() - pager->told_redis_ns >= REMINDER_GAP_NS))
		page(pager, event, incident);
}

void pager_resume(struct pager *pager, const struct incident *incident)
{
	pager->announced_peak = MAX(incident->peak.packets, 1);
	if (!incident->is_unannounced)
		return;

	CLEANUP(json_decref) json_t *message = message_of(EVENT_STARTED, incident);

	notifier_send(pager->notifier, message);
}

json_t *pager_events(const struct pager *pager, uint64_t first, uint64_t *next)
{
	const size_t count = json_array_size(pager->events);
	json_t *events = json_array();

	for (size_t i = 0; i < count; i++)
		if (pager->next_event - count + i >= first)
			json_array_append(events, json_array_get(pager->events, i));
	*next = pager->next_event;
	return events;
}

uint64_t pager_starts(const struct pager *pager)
{
	return pager->starts;
}

struct pager *pager_new(struct notifier *notifier, struct fleet *fleet)
{
	struct pager *pager = xcalloc(1, sizeof(*pager));

	/* The numbers start at the time, so that a follower's number is good after a restart. */
	*pager = (struct pager){ notifier, fleet, json_array(),
				 .next_event = monotonic_ns() / NS_PER_US };
	return pager;
}

void pager_free(struct pager *pager)
{
	json_decref(pager->events);
	free(pager);
}
