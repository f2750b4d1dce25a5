// SPDX-License-Identifier: MIT
#include "control/attach/ingress_watch.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/log.h"
#include "control/api/prometheus.h"
#include "dataplane/host/network.h"
#include "dataplane/maps/ingress.h"

/*
 * A second is bad for an interface if it brings at least MALFORMED_PER_SOUND malformed frames for
 * each well-formed one, and fewer than HEALTHY_PASSES packets pass. XDP counts those only during an
 * audit, which this module asks for once it has seen malformed frames. An audit also ends when the
 * sound frames outnumber the last second's malformed ones, so that a few of those cannot keep a
 * flood audited.
 */
#define MALFORMED_PER_SOUND 19
#define HEALTHY_PASSES 20

#define BAD_SECONDS_TO_REPORT 3
#define SILENT_SECONDS_TO_FORGET 3
#define AUDIT_TIMEOUT_NS (3 * NS_PER_S)

#define PROBLEM                                                                      \
	"nearly all frames on %s are dropped as malformed, and almost none passes; " \
	"`headgate monitor` shows them, and if they are sound, `headgate pause` lets them in"

struct health {
	struct hg_ingress_counts at_start, at_last_check;
	uint64_t malformed_last_second;
	unsigned int bad_seconds; /* since the last good one */
	unsigned int silent_seconds;
};

struct ingress_watch {
	struct dataplane *dataplane;
	struct event *changed, *timer;
	struct ingress_devices devices;
	bool refresh_failed;
	uint64_t audited; /* a bit for each interface whose audit the last check asked for */
	struct health health[HG_MAX_INTERFACES];
};

static bool is_mostly_malformed(const struct health *health)
{
	return health->bad_seconds >= BAD_SECONDS_TO_REPORT;
}

/* Judges the last second of one interface. Returns whether the next second needs an audit. */
static bool assess(struct ingress_watch *watch, uint32_t position)
{
	const struct hg_globals *globals = watch->dataplane->globals;
	struct health *health = &watch->health[position];
	struct hg_ingress_counts counts = ingress_counts(watch->dataplane, position);
	uint64_t malformed = counts.malformed - health->at_last_check.malformed;
	uint64_t sound = counts.sound - health->at_last_check.sound;
	bool audit_goes_on = (watch->audited & globals->audit.positions) >> position & 1;
	bool was_reported = is_mostly_malformed(health);

	health->at_last_check = counts;
	health->malformed_last_second = malformed;
	health->silent_seconds = malformed || sound ? 0 : health->silent_seconds + 1;
	if (!audit_goes_on || malformed < sound * MALFORMED_PER_SOUND ||
	    health->silent_seconds >= SILENT_SECONDS_TO_FORGET ||
	    dataplane_policy(watch->dataplane)->observe)
		health->bad_seconds = 0;
	else if (malformed)
		health->bad_seconds++;

	if (is_mostly_malformed(health) && !was_reported)
		log_warning(PROBLEM, globals->interfaces[position].name);
	else if (!is_mostly_malformed(health) && was_reported)
		log_info("the frames on %s are no longer nearly all malformed",
			 globals->interfaces[position].name);
	return malformed || health->bad_seconds;
}

static void refresh(struct ingress_watch *watch)
{
	struct error err;
	bool failed = ingress_refresh(watch->dataplane, &watch->devices, &err);

	if (failed && !watch->refresh_failed)
		log_warning("%s", err.text);
	watch->refresh_failed = failed;
}

static void publish(const struct ingress_watch *watch, uint64_t positions)
{
	struct audit_limits limits = { .until_ns = monotonic_ns() + AUDIT_TIMEOUT_NS,
				       .passes = HEALTHY_PASSES };

	for (size_t i = 0; i < HG_MAX_INTERFACES; i++)
		limits.sound_frames[i] = (int32_t)MIN(
			watch->health[i].malformed_last_second + HEALTHY_PASSES, INT32_MAX);
	ingress_publish(watch->dataplane, &watch->devices, positions, &limits);
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
	struct ingress_watch *watch = argument;
	uint64_t positions = 0;

	if (watch->refresh_failed)
		refresh(watch);
	for (uint32_t i = 0; i < watch->dataplane->globals->interface_count; i++)
		positions |= (uint64_t)assess(watch, i) << i;
	watch->audited = positions;
	publish(watch, positions);
}

static void on_change(evutil_socket_t fd, short what, void *argument)
{
	struct ingress_watch *watch = argument;

	interface_watch_drain(fd);
	refresh(watch);
	publish(watch, watch->dataplane->globals->audit.positions);
}

int ingress_watch_open(struct event_base *events, struct dataplane *dataplane,
		       struct ingress_watch **out, struct error *err)
{
	int fd = interface_watch_open(err);

	if (fd < 0)
		return fd;

	struct ingress_watch *watch = xcalloc(1, sizeof(*watch));

	watch->dataplane = dataplane;
	watch->changed = event_new(events, fd, EV_READ | EV_PERSIST, on_change, watch);
	watch->timer = event_new(events, -1, EV_PERSIST, on_timer, watch);
	*out = watch;
	return 0;
}

void ingress_watch_start(struct ingress_watch *watch)
{
	for (uint32_t i = 0; i < HG_MAX_INTERFACES; i++)
		watch->health[i].at_start = watch->health[i].at_last_check =
			ingress_counts(watch->dataplane, i);
	refresh(watch);
	publish(watch, 0);
	event_add(watch->changed, NULL);
	event_add(watch->timer, &(struct timeval){ .tv_sec = 1 });
}

void ingress_watch_close(struct ingress_watch *watch)
{
	if (!watch)
		return;

	CLEANUP(close) int fd = event_get_fd(watch->changed);

	event_free(watch->changed);
	event_free(watch->timer);
	cleanup_ingress_devices(&watch->devices);
	free(watch);
}

void ingress_watch_report(const struct ingress_watch *watch, struct status *status)
{
	const struct hg_globals *globals = watch->dataplane->globals;

	for (size_t i = 0; i < globals->interface_count; i++)
		if (is_mostly_malformed(&watch->health[i]))
			status_problem(status, PROBLEM, globals->interfaces[i].name);
}

void ingress_watch_metrics(const struct ingress_watch *watch, struct evbuffer *out)
{
	const struct hg_globals *globals = watch->dataplane->globals;
	struct metric metric =
		metric_begin(out, "malformed_frames_total",
			     "Malformed frames, by the interface that they came by.");

	for (uint32_t i = 0; i < globals->interface_count; i++)
		metric_add(metric,
			   ingress_counts(watch->dataplane, i).malformed -
				   watch->health[i].at_start.malformed,
			   "interface", globals->interfaces[i].name);
	metric = metric_begin(out, "mostly_malformed",
			      "Whether nearly all frames are malformed, and almost none passes.");
	for (size_t i = 0; i < globals->interface_count; i++)
		metric_add(metric, is_mostly_malformed(&watch->health[i]), "interface",
			   globals->interfaces[i].name);
}
