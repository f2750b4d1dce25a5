// SPDX-License-Identifier: MIT
#include "observe/traffic/sampling.h"

#include <errno.h>

#include "base/log.h"
#include "base/timer.h"

#define MAX_WATCHERS 8

/* The odds are set, and the ring is read, once in each round. The ring holds three budgets. */
static const struct sampler_pace watched = { .budget = 2048, .round_ns = 33 * NS_PER_MS };
static const struct sampler_pace off = { .round_ns = 500 * NS_PER_MS };
static const struct sampler_pace trickle = {
	.budget = 2048,
	.round_ns = 500 * NS_PER_MS,
	.is_thrifty = true,
};

struct listener {
	sample_handler *handler;
	void *argument;
};

struct sampling {
	struct dataplane *dataplane;
	const struct rules_in_force *rules;
	struct sampler *sampler; /* NULL if the ring could not be mapped, as @problem says */
	struct error problem;
	struct event *timer;
	struct watcher *watchers[MAX_WATCHERS];
	size_t watcher_count;
	struct listener *listeners;
	size_t listener_count;
};

static bool passes_filter(const struct sampling *sampling, const struct watcher *watcher,
			  const struct hg_sample *sample)
{
	if (!watcher->filter)
		return true;
	if (!sample_is_sound(sample))
		return false;

	const struct packet_facts packet =
		packet_facts_of(&sample->headers, sample->head, sample->head_bytes);
	const char *interface =
		sample->position < HG_MAX_INTERFACES ?
			sampling->dataplane->globals->interfaces[sample->position].name :
			"";

	return sieve_passes(watcher->sieve, &packet, interface);
}

static void on_sample(const struct hg_sample *sample, void *argument)
{
	const struct sampling *sampling = argument;

	for (size_t i = 0; !sampling->rules->file->sampling_off && i < sampling->listener_count;
	     i++)
		sampling->listeners[i].handler(sample, sampling->listeners[i].argument);
	for (size_t i = 0; i < sampling->watcher_count; i++) {
		struct watcher *watcher = sampling->watchers[i];

		watcher->all_samples++;
		watcher->all_packets += sample->weight;
		if (passes_filter(sampling, watcher, sample))
			watcher->on_sample(watcher, sample);
	}
}

static void end_watchers(struct sampling *sampling, uint64_t now_ns)
{
	for (size_t i = sampling->watcher_count; i--;) {
		struct watcher *watcher = sampling->watchers[i];

		if (watcher->until_ns > now_ns)
			continue;
		/* The previous on_end() may have been slow, and samples kept arriving. */
		sampling_drain(sampling);
		sampling->watchers[i] = sampling->watchers[--sampling->watcher_count];
		free(watcher->sieve);
		config_free(watcher->filter);
		watcher->on_end(watcher);
	}
}

static void begin_round(struct sampling *sampling)
{
	const struct sampler_pace *unwatched =
		sampling->rules->file->sampling_off ? &off : &trickle;
	const struct sampler_pace *pace = sampling->watcher_count ? &watched : unwatched;

	sampler_set_odds(sampling->sampler, pace);
	timer_set(sampling->timer, pace->round_ns);
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
	struct sampling *sampling = argument;

	sampling_drain(sampling);
	end_watchers(sampling, monotonic_ns());
	begin_round(sampling);
}

int sampling_watch(struct sampling *sampling, struct watcher *watcher, const char *match,
		   struct error *err)
{
	if (!sampling->sampler)
		return fail(err, EIO, "%s", sampling->problem.text);
	if (sampling->watcher_count == MAX_WATCHERS)
		return fail(err, EBUSY, "%d others are watching the traffic; end a `headgate top`",
			    MAX_WATCHERS);
	if (match &&
	    excerpt_read_match(sampling->rules->file, "--match", match, &watcher->filter, err))
		return -EINVAL;
	watcher->sieve = match ? sieve_new(&watcher->filter->rules->match) : NULL;
	sampling_drain(sampling); /* Earlier samples are not for the new watcher. */
	sampling->watchers[sampling->watcher_count++] = watcher;
	if (sampling->watcher_count == 1)
		begin_round(sampling);
	return 0;
}

void sampling_listen(struct sampling *sampling, sample_handler *handler, void *argument)
{
	*array_append(sampling->listeners, sampling->listener_count) =
		(struct listener){ handler, argument };
}

void sampling_unlisten(struct sampling *sampling, const void *argument)
{
	for (size_t i = sampling->listener_count; i--;)
		if (sampling->listeners[i].argument == argument)
			sampling->listeners[i] = sampling->listeners[--sampling->listener_count];
}

void sampling_drain(struct sampling *sampling)
{
	if (sampling->sampler)
		sampler_drain(sampling->sampler);
}

struct sampling *sampling_new(struct event_base *events, struct dataplane *dataplane,
			      const struct rules_in_force *rules)
{
	struct sampling *sampling = xcalloc(1, sizeof(*sampling));

	sampling->dataplane = dataplane;
	sampling->rules = rules;
	sampling->timer = evtimer_new(events, on_timer, sampling);
	return sampling;
}

void sampling_start(struct sampling *sampling)
{
	if (sampler_open(sampling->dataplane, on_sample, sampling, &sampling->sampler,
			 &sampling->problem))
		log_warning("%s", sampling->problem.text);
	else
		begin_round(sampling);
}

void sampling_free(struct sampling *sampling)
{
	if (!sampling)
		return;
	end_watchers(sampling, UINT64_MAX);
	sampler_close(sampling->sampler);
	event_free(sampling->timer);
	free(sampling->listeners);
	free(sampling);
}
