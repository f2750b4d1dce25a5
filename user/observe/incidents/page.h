/* SPDX-License-Identifier: MIT */
/* Prints an incident as one HTML page, which has no script and loads nothing. */
#pragma once

#include "observe/incidents/incident.h"

void page_print(FILE *out, const struct incident *incident);
