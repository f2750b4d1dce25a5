// SPDX-License-Identifier: MIT
/* Passes each step of a switch on to the redirects and the responder, and counts their results. */
#include "actions/actions.h"

#include <errno.h>

#include "actions/redirects.h"
#include "actions/replies.h"
#include "actions/respond/respond.h"
#include "base/log.h"
#include "config/harm.h"
#include "control/api/prometheus.h"
#include "control/status/stats.h"
#include "dataplane/counters.h"

#define RESULT(name) (1 << HG_ACTION_##name)

static const unsigned int possible_results[HG_VERDICT_COUNT] = {
	[HG_REJECT] = RESULT(DONE) | RESULT(UNANSWERABLE) | RESULT(OVER_BUDGET),
	[HG_REDIRECT] = RESULT(DONE) | RESULT(NO_TARGET) | RESULT(TOO_LONG),
	[HG_RESPOND] = RESULT(DONE) | RESULT(UNANSWERABLE) | RESULT(OVER_BUDGET) |
		       RESULT(NO_TARGET) | RESULT(NO_RESPONDER),
	[HG_SYNCOOKIE] = RESULT(DONE) | RESULT(UNANSWERABLE) | RESULT(OVER_BUDGET) |
			 RESULT(NO_LISTENER) | RESULT(NO_COOKIES) | RESULT(QUEUED) |
			 RESULT(DUPLICATE),
};

struct actions {
	const struct rules_in_force *rules;
	struct redirects *redirects;
	struct replies *replies;
	struct respond *respond;
};

struct actions *actions_open(struct event_base *events, struct dataplane *dataplane,
			     const struct rules_in_force *rules, const struct explainer *explainer)
{
	struct error err;
	struct actions *actions = xcalloc(1, sizeof(*actions));

	actions->rules = rules;
	actions->redirects = redirects_new(events, dataplane, rules);
	actions->replies = replies_new(events, dataplane, rules);
	actions->respond = respond_new(events, dataplane, rules, explainer);

	if (config_check_harm(rules->ruleset->config, NULL, &err))
		log_warning("%s", err.text);
	actions_prepare(actions, rules->ruleset->config, false, &err);
	return actions;
}

void actions_close(struct actions *actions)
{
	if (!actions)
		return;
	respond_free(actions->respond);
	replies_free(actions->replies);
	redirects_free(actions->redirects);
	free(actions);
}

void actions_interfaces_changed(struct actions *actions)
{
	redirects_refresh(actions->redirects);
	replies_refresh(actions->replies);
}

int actions_prepare(struct actions *actions, const struct config *config, bool requested,
		    struct error *err)
{
	if (requested && config_check_harm(config, actions->rules->ruleset->config, err))
		return -EINVAL;

	int rc = redirects_prepare(actions->redirects, config, requested, err) ?:
			 respond_prepare(actions->respond, config, requested, err);

	if (rc && requested)
		actions_discard(actions);
	if (rc && !requested)
		log_warning("%s", err->text);
	return requested ? rc : 0;
}

void actions_discard(struct actions *actions)
{
	respond_discard(actions->respond);
}

bool actions_commit(struct actions *actions)
{
	redirects_refresh(actions->redirects);
	replies_refresh(actions->replies);
	return respond_commit(actions->respond);
}

void actions_report(const struct actions *actions, struct status *status)
{
	const struct config *config = actions->rules->ruleset->config;
	struct error harm;

	for (size_t i = 0; i < config->rule_count; i++)
		if (rule_check_harm(config, &config->rules[i], &harm))
			status_warning(status, "%s", harm.text);
	redirects_report(actions->redirects, status);
	respond_report(actions->respond, status);
}

void actions_metrics(const struct actions *actions, const struct hg_counters *counters,
		     struct evbuffer *out)
{
	struct metric metric = metric_begin(
		out, "action_packets_total",
		"Packets that were given an action; unless done or queued, they were dropped.");

	for (size_t verdict = 0; verdict < HG_VERDICT_COUNT; verdict++)
		for (size_t result = 0; result < HG_ACTION_RESULT_COUNT; result++)
			if (possible_results[verdict] >> result & 1)
				metric_add(metric, counters->actions[verdict][result], "action",
					   verdict_names[verdict], "result",
					   action_result_names[result]);
	redirects_metrics(actions->redirects, out);
	respond_metrics(actions->respond, out);
}
