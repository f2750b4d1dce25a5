// SPDX-License-Identifier: MIT
#include "observe/traffic/observers.h"

struct observers *observers_open(struct event_base *events, struct dataplane *dataplane,
				 const struct rules_in_force *rules, struct fleet *fleet,
				 struct api *api)
{
	struct observers *observers = xcalloc(1, sizeof(*observers));
	struct sampling *sampling = sampling_new(events, dataplane, rules);

	*observers = (struct observers){
		.sampling = sampling,
		.top = { .sources = { .dataplane = dataplane, .sampling = sampling },
			 .rules = rules,
			 .fleet = fleet },
		.monitor = { .sampling = sampling, .dataplane = dataplane },
		.stats = { .fleet = fleet },
	};
	api_add_routes(api, top_routes, &observers->top);
	api_add_routes(api, monitor_routes, &observers->monitor);
	api_add_routes(api, stats_routes, &observers->stats);
	return observers;
}

static void on_question(void *context, const char *id, const char *question)
{
	struct observers *observers = context;

	top_answer(&observers->top, id, question);
	stats_answer(&observers->stats, id, question);
	if (observers->other_listener)
		observers->other_listener(observers->other_context, id, question);
}

void observers_start(struct observers *observers, struct event_base *events)
{
	observers->rates = rates_start(events, observers->top.sources.dataplane);
	observers->top.sources.rates = observers->stats.rates = observers->rates;
	sampling_start(observers->sampling);
	if (observers->top.fleet)
		questions_listen(observers->top.fleet->questions, on_question, observers);
}

void observers_close(struct observers *observers)
{
	if (!observers)
		return;
	if (observers->rates && observers->top.fleet)
		questions_listen(observers->top.fleet->questions, NULL, NULL);
	sampling_free(observers->sampling);
	rates_stop(observers->rates);
	free(observers);
}
