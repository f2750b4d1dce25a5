/* SPDX-License-Identifier: MIT */
/* Lists this host's own connections. */
#pragma once

#include "dataplane/host/conntrack.h"

/* Visits every established TCP socket of this network namespace. */
void sockets_visit_open(flow_visitor *visit, void *context);
