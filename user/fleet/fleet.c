// SPDX-License-Identifier: MIT
/* Gives the sync and the exchanger their timers, their Redis and their kernel maps. */
#include "fleet/fleet.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/log.h"
#include "base/timer.h"
#include "control/status/sync_state.h"
#include "dataplane/counters.h"

#define TYPICAL_PACKET_BYTES 1500

int fleet_required(const struct fleet *fleet, struct error *err)
{
	if (fleet)
		return 0;
	return fail(err, EINVAL,
		    "this host is in no fleet; add a `fleet` section to the file, and restart");
}

bool fleet_describe(void *context, const struct hg_quota_key *key, unsigned int tier_index,
		    struct shared_limit *out)
{
	struct fleet *fleet = context;
	const struct hg_rule *rule = rule_with_id(dataplane_policy(fleet->dataplane), key->rule_id);
	const struct hg_tier *tier = rule ? &rule->tiers[tier_index % HG_TIERS] : NULL;

	if (!rule || !(rule->flags & HG_RULE_FLEET) || tier->bucket_id != key->bucket_id)
		return false;

	const bool bytes = rule->flags & HG_RULE_BYTES;
	const bool sliding = rule->flags & HG_RULE_SLIDING_WINDOW;
	const double token = (double)(1ULL << rule->token_shift);
	const double slope = (double)tier->slope + (double)tier->slope_fraction * 0x1p-64;
	char *name_end = stpcpy(stpcpy(fleet->bucket_name, rule->name), bytes ? ":bytes" : "");

	if (tier->window_ns)
		name_end += sprintf(name_end, ":%s-%llums", sliding ? "sliding" : "fixed",
				    tier->window_ns / NS_PER_MS);
	if (rule->with)
		name_end += sprintf(name_end, ":with-%u", rule->with);
	/* Tier numbers differ between hosts, but an override's identity does not. */
	if (tier->bucket_id != rule->tiers[0].bucket_id)
		snprintf(name_end, 18, ":%016llx", tier->identity);
	*out = (struct shared_limit){
		.rate = slope * (1 << HG_TAT_FLAG_BITS) / token * NS_PER_S,
		.burst = (double)tier->capacity / token,
		.window_s = (double)tier->window_ns / NS_PER_S,
		.sliding = sliding,
		.packet = bytes ? TYPICAL_PACKET_BYTES : 1,
		.name = fleet->bucket_name,
		.per_length = rule->with ?
				      128 :
				      rule->per.lengths[key->family == HG_IPV4 ?
								HG_ADDRESS_IPV4 :
								hg_ipv6_address_kind(
									fleet->dataplane->nat64,
									&key->source)],
	};
	return true;
}

static void run_quota_ops(void *fleet, struct hg_quota_op *ops, size_t count)
{
	quotas_run_ops(((struct fleet *)fleet)->quotas, ops, count);
}

static void on_balances(void *call, int code, const redisReply *reply)
{
	bool usable = !code && reply->type == REDIS_REPLY_STRING;

	sync_answer(call, code,
		    usable ? (struct blob){ reply->str, reply->len } : (struct blob){ 0 });
}

static bool send_reports(void *fleet, const struct script_call *script, struct sync_call *call)
{
	return !redis_call(((struct fleet *)fleet)->redis, script, on_balances, call);
}

static uint64_t shards_of_master(void *fleet, unsigned int shard)
{
	return redis_shards_of_master(((struct fleet *)fleet)->redis, shard);
}

static bool has_room(const struct fleet *fleet)
{
	return sync_stats(fleet->sync)->tracked < SYNC_MAX_TRACKED;
}

static bool on_new_source(void *context, const struct hg_new_source *new_source)
{
	struct fleet *fleet = context;

	sync_track(fleet->sync, new_source, monotonic_ns());
	return has_room(fleet);
}

/*
 * Runs a round of the sync. New sources wake the loop at most once between two timed rounds,
 * however many of them come.
 */
static void on_work(evutil_socket_t fd, short what, void *context)
{
	struct fleet *fleet = context;
	uint64_t due_ns, now_ns;

	if (has_room(fleet))
		quotas_drain(fleet->quotas);
	sync_run(fleet->sync, monotonic_ns());

	due_ns = sync_due_ns(fleet->sync);
	now_ns = monotonic_ns();
	if (due_ns != UINT64_MAX)
		timer_set(fleet->round_timer, due_ns - MIN(due_ns, now_ns) + NS_PER_US);
	if (due_ns == UINT64_MAX || ((what & EV_TIMEOUT) && has_room(fleet)))
		event_add(fleet->new_sources, NULL);
}

static void log_health(struct fleet *fleet, const char *problem)
{
	const struct hg_fleet *in_xdp = &fleet->dataplane->globals->fleet;
	const bool outage = problem && sync_state_worst(in_xdp) == HG_FLEET_OUTAGE;
	const bool in_sync =
		!problem && (fleet->in_sync || !exchanger_health(fleet->exchanger).unread);

	if (in_sync && !fleet->in_sync)
		log_info("fleet: in sync as %s", fleet->config.host);
	if (problem && strcmp(problem, fleet->problem.text) != 0 &&
	    monotonic_ns() >= fleet->quiet_until_ns) {
		log_warning("fleet: %s", problem);
		fleet->quiet_until_ns = monotonic_ns() + (*fleet->problem.text ? 10 * NS_PER_S : 0);
	}
	if (outage && !fleet->outage_logged)
		log_warning("fleet: no sync for %s, so `on_outage` applies%s",
			    text_rough_time(fleet->config.outage_after_ns).s,
			    sync_state_extent(in_xdp, HG_FLEET_OUTAGE).s);
	fleet->outage_logged = outage;
	fleet->in_sync = in_sync;
	shared_bans_note_sync(fleet->shared_bans, in_sync);
	if (!problem)
		fleet->quiet_until_ns = 0;
	error_set(&fleet->problem, "%s", problem ?: "");
}

static void on_heard(void *context, uint32_t hosts, const char *problem)
{
	struct fleet *fleet = context;

	if (fleet->stopping)
		return;
	if (!problem)
		sync_heartbeat(fleet->sync, hosts, monotonic_ns());
	/* If no call has failed yet, a cluster's first probes are still under way: log nothing. */
	if (problem || !sync_is_failing(fleet->sync))
		log_health(fleet, problem);
	else if (sync_stats(fleet->sync)->failed_calls)
		log_health(fleet, redis_error(fleet->redis));
}

static struct text digest_of_rules(void *fleet)
{
	return ((struct fleet *)fleet)->digest;
}

void fleet_rules_changed(struct fleet *fleet)
{
	if (fleet)
		fleet->digest = fleet->rules->ruleset->digest;
}

static uint64_t read_clock(void *fleet, clockid_t clock)
{
	return clock_ns(clock);
}

static void wake_exchanger(void *fleet, uint64_t delay_ns)
{
	timer_set(((struct fleet *)fleet)->exchanger_timer, delay_ns);
}

static void on_exchanger_timer(evutil_socket_t fd, short what, void *fleet)
{
	exchanger_run(((struct fleet *)fleet)->exchanger);
}

static void apply_entries(void *context, struct entry *entries, size_t count, int64_t now_ms,
			  struct error *err)
{
	const struct fleet *fleet = context;

	fleet_apply_entries(&fleet->receiver, entries, count, now_ms, err);
	questions_hear(fleet->questions, entries, count);
}

static void on_connection(void *fleet, const struct sockaddr_storage *remote, uint16_t local_port,
			  bool open)
{
	quotas_exempt(((struct fleet *)fleet)->quotas, remote, local_port, open);
}

int fleet_open(struct event_base *events, struct dataplane *dataplane,
	       const struct rules_in_force *rules, struct fleet **out, struct error *err)
{
	if (!rules->file->fleet)
		return 0;

	struct fleet *fleet = xcalloc(1, sizeof(*fleet));

	fleet->events = events;
	fleet->dataplane = dataplane;
	fleet->rules = rules;
	fleet->config = *rules->file->fleet;
	if (!*fleet->config.host)
		gethostname(fleet->config.host, sizeof(fleet->config.host) - 1);

	fleet->redis = redis_open(events, &fleet->config, on_connection, fleet);

	const int rc = quotas_open(dataplane, on_new_source, fleet, &fleet->quotas, err);

	if (rc)
		fleet_close(fleet);
	else
		*out = fleet;
	return rc;
}

void fleet_start(struct fleet *fleet, const struct fleet_receiver *receiver, const char *state_dir)
{
	struct hg_fleet *in_xdp = &receiver->dataplane->globals->fleet;
	CLEANUP(free) char *path = xasprintf("%s/" MIRROR_FILE, state_dir);

	if (!fleet) {
		*in_xdp = (struct hg_fleet){ 0 };
		return;
	}

	const struct sync_io io = { fleet, run_quota_ops, fleet_describe, send_reports,
				    shards_of_master };
	const struct exchanger_hooks hooks = { fleet,		read_clock,    wake_exchanger,
					       digest_of_rules, apply_entries, on_heard };

	fleet->receiver = *receiver;
	fleet->state_dir = state_dir;
	fleet->mirror = mirror_open(path, fleet->config.namespace);
	fleet->sync =
		sync_new(&fleet->config, &io, in_xdp, (uint64_t)arc4random() << 16, monotonic_ns());
	fleet->exchanger_timer = evtimer_new(fleet->events, on_exchanger_timer, fleet);
	fleet->exchanger = exchanger_start(fleet->redis, fleet->mirror, &fleet->config, &hooks);
	fleet->questions =
		questions_new(fleet->events, fleet->redis, fleet->exchanger, &fleet->config);
	fleet->shared_bans = shared_bans_new(&(struct shared_bans_options){
		fleet->events, fleet->dataplane, fleet->rules, receiver->bans, fleet->exchanger,
		fleet->config.host });
	fleet->receiver.shared_bans = fleet->shared_bans;
	fleet_resume_publishing(fleet);
	fleet->round_timer = evtimer_new(fleet->events, on_work, fleet);
	fleet->new_sources =
		event_new(fleet->events, quotas_fd(fleet->quotas), EV_READ, on_work, fleet);
	timer_set(fleet->round_timer, 0);
	fleet_rules_changed(fleet);
}

/* The sync validity is left to run out, as it would after a crash. */
void fleet_close(struct fleet *fleet)
{
	if (!fleet)
		return;
	fleet->stopping = true;
	redis_close(fleet->redis);
	if (fleet->sync) {
		event_free(fleet->new_sources);
		event_free(fleet->round_timer);
		exchanger_free(fleet->exchanger);
		questions_free(fleet->questions);
		shared_bans_free(fleet->shared_bans);
		event_free(fleet->exchanger_timer);
		sync_free(fleet->sync);
		mirror_close(fleet->mirror);
	}
	if (fleet->quotas)
		quotas_close(fleet->quotas);
	free(fleet);
}
