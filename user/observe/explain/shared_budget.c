// SPDX-License-Identifier: MIT
#include "observe/explain/shared_budget.h"

#include <math.h>

#include "control/status/sync_state.h"
#include "dataplane/maps/inspect.h"
#include "fleet/fleet.h"
#include "fleet/sync/peek.h"
#include "fleet/sync/repayment.h"

/* A request to Redis for the balance of one shared bucket. */
struct balance_request {
	struct explained_limit *facts;
	struct shared_limit limit;
	double longest_wait_s;
	void (*done)(void *context);
	void *context;
};

/* Replaces the host's tokens in @facts with the fleet's, if those are fewer. */
static void show_lower(struct explained_limit *facts, const struct shared_limit *limit,
		       struct shared_balance balance)
{
	double tokens = floor(fmax(balance.level, 0));

	/* The count of throttling hosts is an estimate, so half a host is rounded up to one. */
	if (balance.level < limit->packet || balance.throttled >= 0.5)
		facts->exhausted = true;
	if (balance.level >= (double)facts->tokens)
		return;
	facts->tokens = (uint64_t)tokens;
	facts->next_token_seconds = balance_wait_s(limit, balance, tokens + limit->packet);
	facts->full_seconds = balance_wait_s(limit, balance, limit->burst);
}

static void on_balance(void *context, int code, const redisReply *reply)
{
	CLEANUP(free) struct balance_request *request = context;
	struct explained_fleet *fleet = request->facts->fleet;

	if (!code && reply->type == REDIS_REPLY_STRING &&
	    reply->len == sizeof(struct shared_balance)) {
		struct shared_balance balance = balance_read(reply->str, &request->limit);

		balance.level = fmin(balance.level, request->limit.burst);
		fleet->tokens = some_integer((int64_t)floor(balance.level));
		fleet->hosts_refusing = some_integer((int64_t)round(balance.throttled));
		show_lower(request->facts, &request->limit, balance);
		if (balance.level < 0)
			request->facts->next_token_seconds =
				fmin(request->facts->next_token_seconds, request->longest_wait_s);
	}
	request->done(request->context);
}

static struct hg_quota_key quota_key_of(const struct budget *budget)
{
	return inspect_quota_key(budget->dataplane, budget->rule,
				 &budget->rule->tiers[budget->tier], &budget->flow);
}

bool shared_budget_explain(struct fleet *fleet, const struct budget *budget,
			   struct explained_limit *facts, void (*done)(void *context),
			   void *context)
{
	const struct hg_quota_key key = quota_key_of(budget);
	struct shared_limit limit;

	if (!fleet || !fleet_describe(fleet, &key, budget->tier, &limit))
		return false;

	const struct hg_fleet *globals = &budget->dataplane->globals->fleet;
	const enum hg_fleet_state state = hg_source_state(globals, &key.source, monotonic_ns());
	const unsigned int shard = hg_source_shard(&key.source);
	const uint8_t on_outage = budget->rule->on_outage;

	facts->fleet = xcalloc(1, sizeof(*facts->fleet));
	*facts->fleet = (struct explained_fleet){
		.sync = sync_health_of(state, globals->validity.hosts,
				       sync_renewed_ns(fleet->sync, shard)),
		.shard = { .is_set = fleet->config.mode == REDIS_CLUSTER, .value = shard },
		.on_outage = xstrdup(on_outage_text(on_outage)),
	};
	if (state == HG_FLEET_OUTAGE && on_outage == HG_OUTAGE_OPEN)
		facts->exhausted = false;
	if (state == HG_FLEET_OUTAGE && on_outage == HG_OUTAGE_CLOSED)
		show_lower(facts, &limit, (struct shared_balance){ 0 });
	if (state != HG_FLEET_SHARED)
		return false;

	CLEANUP(free) struct balance_request *request = xcalloc(1, sizeof(*request));

	*request = (struct balance_request){ facts, limit,
					     repayment_longest_wait_s(&limit, &globals->validity),
					     done, context };
	if (peek_bucket(fleet->redis, &fleet->config, &key, &request->limit, on_balance, request))
		return false;
	take_pointer(request); /* on_balance() frees it. */
	return true;
}

uint64_t shared_budget_wait_ns(struct fleet *fleet, const struct budget *budget)
{
	const struct hg_quota_key key = quota_key_of(budget);
	const uint64_t now_ns = monotonic_ns();
	struct shared_limit limit;
	struct hg_quota_entry entry;

	if (!fleet || !fleet_describe(fleet, &key, budget->tier, &limit) ||
	    !quotas_find(fleet->quotas, &key, &entry))
		return 0;

	const struct hg_fleet *globals = &budget->dataplane->globals->fleet;
	const enum hg_fleet_state state = hg_source_state(globals, &key.source, now_ns);
	const struct hg_quota *quota = &entry.quota;
	const double token_ns = NS_PER_S / limit.rate;

	/*
	 * Under `on_outage: share`, this host refills at the rate divided by the number of hosts.
	 */
	if (state == HG_FLEET_OUTAGE && budget->rule->on_outage == HG_OUTAGE_SHARE)
		return (uint64_t)(globals->validity.hosts * limit.packet * token_ns);
	if (state != HG_FLEET_SHARED || hg_quota_admits(&entry, now_ns))
		return 0;

	/* The quota grows in steps, and admits again at the step that covers what was used. */
	const double steps =
		floor(((double)entry.used - (double)quota->tokens) / (double)quota->step_tokens);
	double admits_ns = (double)quota->next_ns + steps * (double)quota->step_ns;

	/*
	 * A throttling host's quota carries only its part of the fleet's debt. But the quota ends
	 * when the shared bucket is full, which tells when that bucket will hold one packet. A
	 * large debt is not waited out.
	 */
	if (!limit.window_s)
		admits_ns = fmax(
			admits_ns,
			fmin((double)quota->until_ns - (limit.burst - limit.packet) * token_ns,
			     (double)now_ns + repayment_longest_wait_s(&limit, &globals->validity) *
						      NS_PER_S));
	return (uint64_t)fmax(fmin(admits_ns, (double)quota->until_ns) - (double)now_ns, 0);
}
