// SPDX-License-Identifier: MIT
#include "cli/inspect/top_query.h"

#include <errno.h>
#include <inttypes.h>

#include "cli/client.h"

#define TIMEOUT_S 10

void cleanup_top_query(struct top_query *query)
{
	json_decref(take_pointer(query->reply));
	cleanup_top_result(&query->result);
	query->result = (struct top_result){ 0 };
}

int top_query_ask(struct top_query *query, struct error *err)
{
	const struct top_request *request = &query->request;
	CLEANUP(free)
	char *path =
		xasprintf("/v1/top?sort=%s&limit=%" PRIu64 "&window_ms=%" PRIu64,
			  top_measure_names[request->sort], request->limit, request->window_ms);

	path_add(&path, "by", request->names_by ? top_by_names[request->by] : NULL);
	path_add(&path, "match", query->match);
	path_add(&path, "fleet", request->asks_fleet ? "true" : NULL);
	path_add(&path, "timeline", request->wants_timeline ? "true" : NULL);
	for_each_in(within, request->within, request->narrowing_count)
		path_add(&path, "within",
			 text_format("%s=%s", top_by_names[within->by], within->key.s).s);

	int rc = client_call(&query->paths,
			     &(struct request){ .path = path, .timeout_s = TIMEOUT_S },
			     &query->reply, err);

	rc = rc ?: top_result_decode(query->reply, &query->result, err);
	if (rc)
		cleanup_top_query(query);
	return rc;
}
