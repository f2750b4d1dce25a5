/* SPDX-License-Identifier: MIT */
/* Says how the rules in force differ from the file: in `status`, the metrics, replies and the log.
 */
#pragma once

#include <event2/buffer.h>

#include "control/rules/reconciler.h"
#include "control/status/status.h"

/* Adds the settings, the added rules, each one's fate, and the commit-confirm. */
void report_status(const struct reconciler *reconciler, struct status *status);
void report_metrics(const struct reconciler *reconciler, struct evbuffer *out);

/* Returns how many of the fleet's amendments this host should have in force, and has not. */
size_t report_unapplied(const struct reconciler *reconciler);

enum reply_lists {
	LISTS_NOTHING,
	LISTS_SETTINGS,
	LISTS_ADDED_RULES,
};

/* Returns the reply to the command whose @change has just succeeded. */
json_t *report_reply(const struct reconciler *reconciler, const struct change *change,
		     enum reply_lists lists);

/* Describes a request for the log, in the caller's own words. The caller frees it. */
char *summary_of(const char *verb, const json_t *body);
