/* SPDX-License-Identifier: MIT */
/*
 * The rules that the XDP program enforces now. user/control/rules is the only writer, and every
 * other module holds a const pointer to this struct, whose address never changes. A change of rules
 * replaces and frees what the members point to, so read them afresh in each turn of the event loop.
 */
#pragma once

#include "dataplane/publish.h"

struct rules_in_force {
	struct config *file;	 /* the rules file as it was read */
	struct config *base;	 /* the file with the rules of `headgate rule add` */
	struct ruleset *ruleset; /* that with the values of `headgate set` applied, compiled */
	bool observe;		 /* --observe: count the verdicts, but pass every packet */
};
