// SPDX-License-Identifier: MIT
#include "observe/traffic/stats_routes.h"

#include <math.h>
#include <string.h>

#define QUESTION "stats1"
#define MAX_ROWS 1024 /* in each table of the sum */
#define MAX_RATE 1e15

static const char *const tables[] = { "reasons", "reason_rates", "rules", "actions" };

/* Adds the numbers among the members of @part to those of @sum. */
static void add_numbers(json_t *sum, json_t *part)
{
	const char *key;
	json_t *value;

	json_object_foreach(part, key, value) {
		const json_t *old = json_object_get(sum, key);

		if (json_is_integer(value))
			json_object_set_new(
				sum, key,
				json_integer((json_int_t)(((uint64_t)json_integer_value(old) +
							   (uint64_t)json_integer_value(value)) &
							  INT64_MAX)));
		else if (json_is_real(value))
			json_object_set_new(
				sum, key,
				json_real(fmin(json_real_value(old) + fabs(json_real_value(value)),
					       MAX_RATE)));
	}
}

/* A row is identified by its strings. They come from another host, so they are made printable. */
static json_t *labels_of(json_t *row)
{
	json_t *labels = json_object(), *value;
	const char *key;

	json_object_foreach(row, key, value)
		if (json_is_string(value))
			json_object_set_new(
				labels, key,
				json_text(text_format("%s", json_string_value(value)).s));
	return labels;
}

/* @index finds each of @sum_rows by its labels. */
static void add_rows(json_t *sum_rows, json_t *index, const json_t *rows)
{
	json_t *row;
	size_t i;

	json_array_foreach(rows, i, row) {
		CLEANUP(json_decref) json_t *labels = labels_of(row);
		CLEANUP(free)
		char *identity = json_dumps(labels, JSON_SORT_KEYS | JSON_ENSURE_ASCII);

		if (!json_object_get(index, identity) && json_array_size(sum_rows) < MAX_ROWS) {
			json_object_set(index, identity, labels);
			json_array_append(sum_rows, labels);
		}
		add_numbers(json_object_get(index, identity), row);
	}
}

static void on_answers(void *context, const struct answer *answers, size_t count, int rc,
		       const struct error *err)
{
	struct api_call *call = context;

	if (rc)
		return api_finish(call, rc, err);

	CLEANUP(json_decref) json_t *indexes = json_array();
	json_t *sum = call->reply = json_object(), *hosts = json_array(), *silent = json_array();

	for (size_t table = 0; table < ARRAY_SIZE(tables); table++) {
		json_object_set_new(sum, tables[table], json_array());
		json_array_append_new(indexes, json_object());
	}
	for_each_in(answer, answers, count) {
		CLEANUP(json_decref) json_t *part = json_loadb(answer->data, answer->size, 0, NULL);

		if (!json_is_object(part)) {
			json_array_append_new(silent, json_text(answer->host.s));
			continue;
		}

		json_t *host = json_object();

		add_numbers(host, part);
		json_object_set_new(host, "name", json_text(answer->host.s));
		json_array_append_new(hosts, host);
		add_numbers(sum, part);
		for (size_t table = 0; table < ARRAY_SIZE(tables); table++)
			add_rows(json_object_get(sum, tables[table]),
				 json_array_get(indexes, table),
				 json_object_get(part, tables[table]));
	}
	json_object_set_new(sum, "hosts", hosts);
	json_object_set_filled(sum, "silent_hosts", silent);
	api_finish(call, 0, NULL);
}

static int get_stats(struct api_call *call, struct error *err)
{
	const struct stats_api *stats = call->module;
	bool asks_fleet;
	int rc = query_flag(&call->query, "fleet", &asks_fleet, err);

	if (!rc && !asks_fleet)
		call->reply = rates_stats(stats->rates);
	if (rc || !asks_fleet)
		return rc;
	rc = fleet_required(stats->fleet, err);
	return rc										  ?:
		       questions_ask(stats->fleet->questions, QUESTION, 0, on_answers, call, err) ?:
		       API_LATER;
}

const struct api_route stats_routes[] = {
	{ EVHTTP_REQ_GET, "/v1/stats", get_stats, ROLE_OPERATOR },
	{ 0 },
};

void stats_answer(const struct stats_api *stats, const char *id, const char *question)
{
	if (strcmp(question, QUESTION) != 0)
		return;

	CLEANUP(json_decref) json_t *part = rates_stats(stats->rates);
	CLEANUP(free) char *text = json_dumps(part, JSON_COMPACT | JSON_FORMAT);

	questions_answer(stats->fleet->questions, id, text, strlen(text));
}
