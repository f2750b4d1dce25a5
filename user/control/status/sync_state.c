// SPDX-License-Identifier: MIT
/* Reads the sync validity in the globals. It needs no daemon, so the CLI can use it too. */
#include "control/status/sync_state.h"

#include "base/clock.h"

enum hg_fleet_state sync_state_worst(const struct hg_fleet *fleet)
{
	return hg_shards_state(fleet, HG_ALL_SHARDS, monotonic_ns());
}

unsigned int sync_state_shards(const struct hg_fleet *fleet, enum hg_fleet_state state)
{
	const uint64_t now_ns = monotonic_ns();
	unsigned int count = 0;

	for (unsigned int shard = 0; shard < HG_SHARDS; shard++)
		count += hg_shards_state(fleet, 1ULL << shard, now_ns) == state;
	return count;
}

struct text sync_state_extent(const struct hg_fleet *fleet, enum hg_fleet_state state)
{
	const unsigned int count = sync_state_shards(fleet, state);

	if (count == HG_SHARDS)
		return (struct text){ "" };
	return text_format(" for the sources in %u of %d shards", count, HG_SHARDS);
}

struct sync_health sync_health_of(enum hg_fleet_state state, uint32_t hosts, uint64_t synced_ns)
{
	return (struct sync_health){
		.state = state,
		.hosts = hosts,
		.last_sync_seconds = { .is_set = synced_ns,
				       .value = (double)(monotonic_ns() - synced_ns) / NS_PER_S },
	};
}

void sync_state_report(const struct hg_fleet *fleet, struct status *status)
{
	const struct hg_sync_validity *validity = &fleet->validity;

	/* Only a daemon with a `fleet` section sets this. */
	if (!validity->outage_ns)
		return;

	struct shard_counts *shards = xcalloc(1, sizeof(*shards));

	for (enum hg_fleet_state state = 0; state < FLEET_STATES; state++)
		shards->in_state[state] = sync_state_shards(fleet, state);
	status->fleet = xcalloc(1, sizeof(*status->fleet));
	status->fleet->shards = shards;
	status->fleet->sync =
		sync_health_of(sync_state_worst(fleet), validity->hosts, validity->synced_ns);
	if (shards->in_state[HG_FLEET_LOCAL])
		status_problem(status,
			       "out of sync with the fleet: this host applies each limit alone%s",
			       sync_state_extent(fleet, HG_FLEET_LOCAL).s);
	if (shards->in_state[HG_FLEET_OUTAGE])
		status_problem(status, "out of sync with the fleet: `on_outage` applies%s",
			       sync_state_extent(fleet, HG_FLEET_OUTAGE).s);
}
