// SPDX-License-Identifier: MIT
#include "control/rules/printout.h"

#include <errno.h>

#include "base/worker.h"
#include "config/setting.h"

struct printout {
	LIST_ENTRY(printout) list;
	struct worker *worker;
	struct api_call *call;
	struct config *config; /* a copy, since a reload may free the original meanwhile */
	json_t *reply;
	int rc;
	struct error err;
};

static void print(void *argument)
{
	struct printout *printout = argument;
	CLEANUP(free) char *text = NULL;

	printout->rc = config_exact_text(printout->config, &text, &printout->err);
	if (printout->rc)
		return;
	printout->reply = json_pack("{s:s}", "yaml", text);
	if (!printout->reply)
		printout->rc = fail(&printout->err, EILSEQ, "a name in the rules is not UTF-8");
}

static void answer(void *argument)
{
	struct printout *printout = argument;

	LIST_REMOVE(printout, list);
	printout->call->reply = printout->reply;
	api_finish(printout->call, printout->rc, &printout->err);
	config_free(printout->config);
	free(printout);
}

int printout_start(struct printouts *printouts, struct event_base *events, struct api_call *call,
		   const struct config *config, struct error *err)
{
	struct config *copy;
	int rc = config_derive(config, NULL, 0, &copy, err);

	if (rc)
		return rc;

	struct printout *printout = xcalloc(1, sizeof(*printout));

	printout->call = call;
	printout->config = copy;
	LIST_INSERT_HEAD(printouts, printout, list);
	printout->worker = worker_start(events, print, answer, printout);
	return API_LATER;
}

void printouts_finish(struct printouts *printouts)
{
	for (struct printout *printout = LIST_FIRST(printouts), *next; printout; printout = next) {
		next = LIST_NEXT(printout, list);
		worker_cancel(printout->worker);
		answer(printout);
	}
}
