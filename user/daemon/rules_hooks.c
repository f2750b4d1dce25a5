// SPDX-License-Identifier: MIT
#include "daemon/rules_hooks.h"

#include "actions/actions.h"
#include "control/attach/connections.h"
#include "fleet/amendment_entries.h"
#include "fleet/fleet.h"

static int prepare_switch(void *context, const struct config *config, bool requested,
			  struct error *err)
{
	const struct daemon *daemon = context;

	if (connections_prepare(daemon->connections, config, err) && requested) {
		connections_refresh(daemon->connections);
		return -EINVAL;
	}
	bans_prepare(daemon->bans, config);

	int rc = actions_prepare(daemon->actions, config, requested, err);

	if (rc)
		connections_refresh(daemon->connections);
	return rc;
}

static void discard_switch(void *context)
{
	const struct daemon *daemon = context;

	actions_discard(daemon->actions);
	connections_refresh(daemon->connections);
}

static bool commit_switch(void *context, uint64_t undone)
{
	const struct daemon *daemon = context;

	bans_follow_switch(daemon->bans, undone);
	fleet_rules_changed(daemon->fleet);
	connections_refresh(daemon->connections);
	return actions_commit(daemon->actions);
}

static int send_to_fleet(void *context, const struct amendments *edits, fleet_sent *sent,
			 void *argument, struct error *err)
{
	const struct fleet *fleet = ((const struct daemon *)context)->fleet;

	return fleet_required(fleet, err) ?:
		       amendments_publish(fleet->exchanger, edits, sent, argument, err);
}

int rules_hooks_open(struct daemon *daemon, struct error *err)
{
	const struct changes_options options = {
		.events = daemon->events,
		.source = &daemon->options->source,
		.state_dir = daemon->options->paths.state_dir,
		.rules = &daemon->rules,
		.hooks = { .context = daemon,
			   .prepare = prepare_switch,
			   .discard = discard_switch,
			   .commit = commit_switch },
		.to_fleet = send_to_fleet,
	};

	return changes_open(&options, &daemon->changes, err);
}
