/* SPDX-License-Identifier: MIT */
/*
 * Turns the body of a `set`, `unset`, `rule add` or `rule remove` into the amendments that it
 * writes. They are the same for this host and for the fleet, and have no version yet.
 */
#pragma once

#include "base/json.h"
#include "control/rules/amendments.h"

struct command_request {
	const json_t *body;
	const struct config *file, *base; /* as in force */
	const struct config *earlier;	  /* the file that a pending revert brings back, or NULL */
	const struct amendments *present;
	uint64_t now_unix_ns;

	/* The command adds to these. */
	struct amendments *edits;
	json_t *warnings;
};

typedef int command_reader(const struct command_request *request, struct error *err);

command_reader command_set, command_unset, command_rule_add, command_rule_remove;
