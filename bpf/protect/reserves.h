/* SPDX-License-Identifier: MIT */
/*
 * Some real packets belong to a flow of which headgate knows nothing, and so look like junk. But
 * they seldom have the same shape as the flood. So each shape has a small budget in reserve.
 */
#pragma once

#include "protect/budgets.h"

/* Each reserve is this part of a floor. */
#define RESERVES_PER_FLOOR 8

/* One port can use only half of a reserve's burst, and after that this part of its rate. */
#define PORTS_PER_RESERVE 4

/*
 * A flood uses up the reserve only of its own shape, and there only the share of its own ports. A
 * pool of resolvers has a share as a port does, so @owner is either.
 */
HG_INLINE bool takes_from_reserve(struct hg_protect *state, enum hg_shape shape, __u64 owner,
				  __u64 cost_ns)
{
	const __u64 now_ns = coarse_time_ns();
	struct hg_reserve *reserve = &state->reserves[bounded(shape, HG_SHAPES)];
	__u64 *port_full_ns = &reserve->port_full_ns[opaque(owner) % HG_RESERVE_PORTS];
	const __u64 owed_ns = debt_ns(&reserve->full_ns, now_ns);
	const bool port_has_room = debt_ns(port_full_ns, now_ns) <= PACE_BURST_NS;

	if (owed_ns > (port_has_room ? PACE_BURST_NS : PACE_BURST_NS / 2))
		return false;
	pace_spend_ns(&reserve->full_ns, now_ns, cost_ns * RESERVES_PER_FLOOR);
	if (port_has_room)
		pace_spend_ns(port_full_ns, now_ns,
			      cost_ns * RESERVES_PER_FLOOR * PORTS_PER_RESERVE);
	return true;
}
