/* SPDX-License-Identifier: MIT */
/*
 * This host's membership of a fleet. fleet/sync shares the limits, and fleet/entries shares bans,
 * trust and settings. Neither does its own I/O: this module connects them to the event loop, Redis
 * and the kernel.
 */
#pragma once

#include "control/api/api.h"
#include "control/bans/bans.h"
#include "dataplane/maps/quotas.h"
#include "fleet/entries/exchanger.h"
#include "fleet/questions.h"
#include "fleet/receive.h"
#include "fleet/shared_bans.h"
#include "fleet/sync/sync.h"

struct fleet {
	struct event_base *events;
	struct dataplane *dataplane;
	const struct rules_in_force *rules;
	const char *state_dir;
	struct fleet_receiver receiver;

	struct fleet_config config; /* with the host's name filled in */
	struct quotas *quotas;
	struct redis *redis;
	struct mirror *mirror;
	struct exchanger *exchanger;
	struct sync *sync;
	struct questions *questions;
	struct shared_bans *shared_bans;
	struct event *new_sources; /* fires when XDP has queued new-source events */
	struct event *round_timer, *exchanger_timer;

	struct text digest; /* of the rules in force; hosts compare it to see whether they agree */
	char bucket_name[HG_NAME_SIZE + 80]; /* fleet_describe() returns its name in here */
	struct error problem;		     /* why the sync validity is not being renewed, or "" */
	uint64_t quiet_until_ns; /* keeps a problem that changes often from flooding the log */
	bool in_sync, outage_logged, stopping;
};

/* Does all that can fail, and changes nothing. Without a `fleet` section, *@out stays NULL. */
int fleet_open(struct event_base *events, struct dataplane *dataplane,
	       const struct rules_in_force *rules, struct fleet **out, struct error *err);

/* Begins to sync. With a NULL @fleet, it tells XDP that this host is in none. */
void fleet_start(struct fleet *fleet, const struct fleet_receiver *receiver, const char *state_dir);
void fleet_close(struct fleet *fleet);

/* Call it when other rules come into force. */
void fleet_rules_changed(struct fleet *fleet);

/* Fails with advice for the operator if @fleet is NULL. */
int fleet_required(const struct fleet *fleet, struct error *err);

/*
 * Describes the limit of the shared bucket that @key names. Returns false if no fleet rule in force
 * has that bucket. @out->name is valid until the next call.
 */
bool fleet_describe(void *fleet, const struct hg_quota_key *key, unsigned int tier,
		    struct shared_limit *out);

/* Sends @change to the fleet, and answers @call once Redis has. It takes @warnings, or NULL. */
int fleet_publish_ban_trust(struct fleet *fleet, struct api_call *call,
			    const struct ban_trust_change *change, json_t *warnings,
			    struct error *err);

/* Sends again the commands that the last daemon left half sent. */
void fleet_resume_publishing(struct fleet *fleet);
