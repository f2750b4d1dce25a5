/* SPDX-License-Identifier: MIT */
/* What the command line says about where the rules come from. */
#pragma once

#include "dataplane/host/default_route.h"

struct rules_source {
	const char *path; /* NULL means the default file or, if there is none, the built-in rules */
	char interfaces[HG_MAX_INTERFACES]
		       [IF_NAMESIZE]; /* from -i; if any, they replace the file's */
	size_t interface_count;
	/* It is found once, at the start, so that a change of routes never fails a reload. */
	struct default_route default_route;
};
