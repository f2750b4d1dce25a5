// SPDX-License-Identifier: MIT
#include "observe/traffic/top.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "observe/traffic/top_sum.h"

#define QUESTION "top1 " /* The query of the asker's request follows. */

/* The hosts share a budget of groups, so that Redis carries a few megabytes at most. */
#define FLEET_GROUPS 32768
#define MIN_QUOTA 32
#define MAX_QUOTA 4096
/* The fleet's questions must leave room for this host's own `top`. */
#define MAX_ANSWERS_UNDER_WAY 4

_Static_assert(sizeof(struct top_part) + MAX_QUOTA * sizeof(struct top_group) <= ANSWER_MAX_BYTES,
	       "a part fits an answer");

static void reply(struct api_call *call, struct top_sum *sum)
{
	struct top_request request;
	struct error unused;

	top_request_read(&call->query, &request, &unused);
	top_sum_finish(sum, &request,
		       request.narrowing_count || evhttp_find_header(&call->query, "match"));
	call->reply = top_result_encode(&sum->result);
	api_finish(call, 0, NULL);
}

static void on_own_part(void *call, struct top_part *part)
{
	CLEANUP(top_sum) struct top_sum sum = { 0 };

	top_sum_add(&sum, part, top_part_size(part->group_count));
	reply(call, &sum);
}

static void on_answers(void *call, const struct answer *answers, size_t count, int rc,
		       const struct error *err)
{
	CLEANUP(top_sum) struct top_sum sum = { 0 };

	if (rc)
		return api_finish(call, rc, err);
	for (size_t i = 0; i < count; i++) {
		if (top_sum_add(&sum, answers[i].data, answers[i].size))
			sum.result.hosts++;
		else
			strings_add(&sum.result.silent_hosts, answers[i].host.s);
	}
	reply(call, &sum);
}

static int ask_fleet(const struct top *top, struct api_call *call,
		     const struct top_request *request, const char *match, struct error *err)
{
	const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(call->request));
	CLEANUP(free) char *question = xasprintf(QUESTION "%s", query);
	CLEANUP(config_free) struct config *checked = NULL;
	int rc = fleet_required(top->fleet, err);

	if (!rc && match)
		rc = excerpt_read_match(top->rules->file, "--match", match, &checked, err);
	return rc    ?:
		       questions_ask(top->fleet->questions, question,
				     request->window_ms * NS_PER_MS, on_answers, call, err);
}

static int get_top(struct api_call *call, struct error *err)
{
	const struct top *top = call->module;
	const char *match = evhttp_find_header(&call->query, "match");
	struct top_request request;
	int rc = top_request_read(&call->query, &request, err);

	if (!rc && request.asks_fleet)
		rc = ask_fleet(top, call, &request, match, err);
	else if (!rc)
		rc = top_measure(&top->sources, &request, match, 0, on_own_part, call, err);
	return rc ?: API_LATER;
}

const struct api_route top_routes[] = {
	{ EVHTTP_REQ_GET, "/v1/top", get_top, ROLE_OPERATOR },
	{ 0 },
};

struct pending_answer {
	struct top *top;
	struct text id;
};

static void send_part(void *context, struct top_part *part)
{
	CLEANUP(free) struct pending_answer *pending = context;

	pending->top->answers_under_way--;
	questions_answer(pending->top->fleet->questions, pending->id.s, part,
			 top_part_size(part->group_count));
}

void top_answer(struct top *top, const char *id, const char *question)
{
	const size_t hosts = top->sources.dataplane->globals->fleet.validity.hosts ?: 1;
	const size_t quota = MIN(MAX(FLEET_GROUPS / hosts, MIN_QUOTA), MAX_QUOTA);
	struct top_request request;
	struct evkeyvalq query;
	struct error ignored; /* The asker lists this host as silent. */

	if (strncmp(question, QUESTION, strlen(QUESTION)) != 0 ||
	    top->answers_under_way == MAX_ANSWERS_UNDER_WAY ||
	    evhttp_parse_query_str(question + strlen(QUESTION), &query))
		return;

	CLEANUP(free) struct pending_answer *pending = xcalloc(1, sizeof(*pending));

	*pending = (struct pending_answer){ top, text_format("%s", id) };
	if (!top_request_read(&query, &request, &ignored) &&
	    !top_measure(&top->sources, &request, evhttp_find_header(&query, "match"), quota,
			 send_part, pending, &ignored)) {
		top->answers_under_way++;
		take_pointer(pending); /* send_part() frees it. */
	}
	evhttp_clear_headers(&query);
}
