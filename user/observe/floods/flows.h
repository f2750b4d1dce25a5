/* SPDX-License-Identifier: MIT */
/* Tells senders who come back, as real ones do, from the addresses that a forger uses once. */
#pragma once

#include "observe/floods/traffic.h"

/* Estimates the packets a second in @now, beyond @calm_per_s, that `spare: seen` would spare. */
double excess_coming_back_per_s(const struct selection *now, double calm_per_s);

/*
 * Estimates the packets a second in @now whose flow also has packets in @others. Such a flow is
 * taken to have at least @least_others there.
 */
double accompanied_per_s(const struct selection *now, const struct selection *others,
			 int least_others);

/* Returns the packets a second in the flows that each have at least @share of @selection. */
double in_large_flows_per_s(const struct selection *selection, double share);

/* Returns the packets a second that `spare: seen` would not spare. It errs on the high side. */
double first_contacts_per_s(const struct selection *selection);
