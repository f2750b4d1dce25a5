/* SPDX-License-Identifier: MIT */
/* What the command line of `headgate run` tells the daemon. */
#pragma once

#include <stdbool.h>

#include "base/paths.h"
#include "control/rules/rules_source.h"

struct daemon_options {
	struct paths paths;
	struct rules_source source;
	bool observe;	  /* count as usual, and refuse nothing */
	bool keep;	  /* leave the program enforcing on exit */
	bool reset_state; /* take over from any version, with fresh tables */
};
