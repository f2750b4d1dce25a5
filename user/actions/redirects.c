// SPDX-License-Identifier: MIT
/* Checks the redirect targets, writes the usable ones to the kernel, and reports the others. */
#include "actions/redirects.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "control/api/prometheus.h"
#include "dataplane/maps/targets.h"

/*
 * Polling is needed because rtnetlink does not report that a veth's peer has turned GRO on or off.
 */
#define POLL_US 500000

struct target {
	char name[IF_NAMESIZE];
	struct error problem; /* or "" */
};

struct targets {
	struct target items[HG_MAX_RULES];
	size_t count;
};

struct redirects {
	struct dataplane *dataplane;
	const struct rules_in_force *rules;
	struct event *poll;
	struct targets targets; /* of the rules in force */
};

static const struct target *find_target(const struct targets *targets, const char *name)
{
	for (size_t i = 0; i < targets->count; i++)
		if (!strcmp(targets->items[i].name, name))
			return &targets->items[i];
	return NULL;
}

static const char *target_name(const struct config *config, size_t position)
{
	return config->rules[position].action == ACTION_REDIRECT ?
		       config->rules[position].redirect_to :
		       NULL;
}

int redirects_prepare(struct redirects *redirects, const struct config *config, bool strict,
		      struct error *err)
{
	const struct dataplane *dataplane = redirects->dataplane;

	for (size_t i = 0; i < config->rule_count; i++) {
		const char *name = target_name(config, i);
		uint32_t slot = hg_target_slot(!dataplane->policies->active, i);
		int rc = name ? target_update(dataplane, slot, name, err) : 0;

		if (strict && (rc == -ENODEV || rc == -EINVAL) &&
		    !find_target(&redirects->targets, name))
			return fail(err, EINVAL, "rule \"%s\" cannot redirect: %s",
				    config->rules[i].name, err->text);
	}
	return 0;
}

static void log_target_change(const struct target *before, const struct target *now)
{
	if (!strcmp(before ? before->problem.text : "", now->problem.text))
		return;
	if (*now->problem.text)
		log_warning("packets redirected to %s are dropped: %s", now->name,
			    now->problem.text);
	else
		log_info("redirecting to %s again", now->name);
}

void redirects_refresh(struct redirects *redirects)
{
	const struct dataplane *dataplane = redirects->dataplane;
	const struct config *config = redirects->rules->ruleset->config;
	CLEANUP(free) struct targets *targets = xcalloc(1, sizeof(*targets));

	for (size_t i = 0; i < config->rule_count; i++) {
		const char *name = target_name(config, i);
		struct target target = { 0 };

		if (!name)
			continue;
		memcpy(target.name, name, sizeof(target.name));
		target_update(dataplane, hg_target_slot(dataplane->policies->active, i), name,
			      &target.problem);
		if (find_target(targets, name))
			continue;
		log_target_change(find_target(&redirects->targets, name), &target);
		targets->items[targets->count++] = target;
	}
	redirects->targets = *targets;
	if (targets->count)
		evtimer_add(redirects->poll, &(struct timeval){ .tv_usec = POLL_US });
}

static void on_poll(evutil_socket_t fd, short what, void *redirects)
{
	redirects_refresh(redirects);
}

struct redirects *redirects_new(struct event_base *events, struct dataplane *dataplane,
				const struct rules_in_force *rules)
{
	struct redirects *redirects = xcalloc(1, sizeof(*redirects));

	redirects->dataplane = dataplane;
	redirects->rules = rules;
	redirects->poll = evtimer_new(events, on_poll, redirects);
	return redirects;
}

void redirects_free(struct redirects *redirects)
{
	if (redirects)
		event_free(redirects->poll);
	free(redirects);
}

void redirects_report(const struct redirects *redirects, struct status *status)
{
	for (size_t i = 0; i < redirects->targets.count; i++) {
		const struct target *target = &redirects->targets.items[i];

		*array_append(status->targets, status->target_count) = (struct status_target){
			.name = xstrdup(target->name),
			.up = !*target->problem.text,
		};
		if (*target->problem.text)
			status_problem(status, "packets redirected to %s are dropped: %s",
				       target->name, target->problem.text);
	}
}

void redirects_metrics(const struct redirects *redirects, struct evbuffer *out)
{
	if (!redirects->targets.count)
		return;

	struct metric metric =
		metric_begin(out, "redirect_target_up", "Whether the interface can take frames.");

	for (size_t i = 0; i < redirects->targets.count; i++)
		metric_add(metric, !*redirects->targets.items[i].problem.text, "interface",
			   redirects->targets.items[i].name);
}
