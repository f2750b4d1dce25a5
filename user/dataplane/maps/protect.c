// SPDX-License-Identifier: MIT
#include "dataplane/maps/protect.h"

#include <bpf/bpf.h>
#include <sys/param.h>

#include "base/clock.h"
#include "dataplane/maps/ban_trust.h"
#include "dataplane/pins.h"

/* A watch is current if it was written this lately. */
#define CURRENT_EPOCHS 2

#define BUSY_FLOORS 2

const char *service_state_text(enum service_state state)
{
	static const char *const texts[] = { "shedding", "would-shed", "backed-off", "busy" };

	return texts[state];
}

static struct text budget_name(uint32_t id)
{
	static const char *const shared[] = { "tcp/other",   "udp/other", "ip/other",  "tcp/ranges",
					      "udp/ranges",  "tcp/stray", "fragments", "retries",
					      "tcp/retries", "ntp" };

	if (id >= HG_BUDGET_IDLE_TCP)
		return text_format("%s", shared[MIN(id, HG_BUDGETS - 1) - HG_BUDGET_IDLE_TCP]);
	if (id == HG_BUDGET_ICMP || id == HG_BUDGET_ICMP_ERRORS)
		return text_format("%s", id == HG_BUDGET_ICMP ? "icmp" : "icmp/errors");
	return text_format("%s/%u",
			   id >= HG_BUDGET_PROTOCOL ? "ip" :
			   id >= HG_BUDGET_UDP	    ? "udp" :
						      "tcp",
			   id % HG_BUDGET_UDP);
}

/* The current epoch is not over, so its count can only be too low. */
static uint64_t rate_per_s(const struct hg_watch *watch, enum hg_tally kind)
{
	return MAX(watch->counts[kind], watch->last_counts[kind]) * NS_PER_S >> HG_EPOCH_SHIFT;
}

static int by_refusals(const void *a, const void *b)
{
	const struct watched_service *one = a, *other = b;
	const uint64_t first[] = { one->refused_per_s, other->refused_per_s };

	if (first[0] != first[1])
		return first[0] < first[1] ? 1 : -1;
	return (one->passed_per_s < other->passed_per_s) -
	       (one->passed_per_s > other->passed_per_s);
}

/* Returns what passes at a service that gets no line. @others_per_s is the sum of those. */
static uint64_t add_service(struct watched_services *services, const struct hg_watch *watch,
			    uint32_t id, uint64_t others_per_s, const struct hg_policy *policy)
{
	const bool enforces = policy->protect == HG_PROTECT_ON && !policy->observe;
	const uint32_t epoch = monotonic_ns() >> HG_EPOCH_SHIFT;
	const bool is_current = hg_is_within_epochs(watch->epoch, epoch, CURRENT_EPOCHS);
	const bool refuses =
		is_current && hg_is_within_epochs(watch->refused_epoch, epoch, CURRENT_EPOCHS);
	const bool backs_off = enforces && is_current && hg_backs_off(watch, epoch);
	const uint64_t passed_per_s =
		others_per_s + (is_current ? rate_per_s(watch, HG_TALLY_PASSED) : 0);
	const bool is_busy = passed_per_s >= (uint64_t)BUSY_FLOORS * policy->floor_per_s;

	if (!refuses && !backs_off && !is_busy)
		return passed_per_s;
	*array_append(services->items, services->count) = (struct watched_service){
		.name = budget_name(id),
		.state = backs_off ? SERVICE_BACKED_OFF :
			 !refuses  ? SERVICE_BUSY :
			 enforces  ? SERVICE_SHEDDING :
				     SERVICE_WOULD_SHED,
		.is_busy = is_busy,
		.refused_per_s = is_current ? rate_per_s(watch, HG_TALLY_REFUSED) : 0,
		.passed_per_s = passed_per_s,
	};
	return 0;
}

static uint32_t summed_under(const struct hg_protect *state, uint32_t service)
{
	return hg_shared_budget_of(state, &state->budgets[service], service, monotonic_ns()) ?:
		       HG_BUDGET_IDLE_TCP + service / HG_BUDGET_UDP;
}

/* What passes thinly at many ports is summed, so that `udp/other` can be busy. */
static void add_services(struct watched_services *services, const struct hg_protect *state,
			 const struct hg_policy *policy)
{
	uint64_t others_per_s[HG_SHARED_BUDGETS] = { 0 };

	for (size_t i = HG_WATCHES; i--;) {
		const struct hg_watch watch = state->watches[i];

		if (i < HG_SHARED_BUDGETS)
			add_service(services, &watch, HG_BUDGET_IDLE_TCP + i, others_per_s[i],
				    policy);
		else if (hg_watch_index(state, watch.budget_id) == i)
			others_per_s[hg_watch_index(state, summed_under(state, watch.budget_id))] +=
				add_service(services, &watch, watch.budget_id, 0, policy);
	}
}

struct watched_services protect_services(const struct dataplane *dataplane)
{
	const struct hg_policy *policy = dataplane_policy(dataplane);
	const int held = dataplane->optional_tables[HG_OPTIONAL_PROTECT];
	struct watched_services services = { 0 };

	if (!policy->protect)
		return services;

	CLEANUP(close)
	int pinned = held < 0 ? bpf_obj_get(pin_of_map(dataplane->pin_dir, "protect").s) : -1;
	struct hg_protect *state = map_memory(held < 0 ? pinned : held, sizeof(*state), 1);

	if (state)
		add_services(&services, state, policy);
	map_memory_release(state, sizeof(*state));
	if (services.count)
		qsort(services.items, services.count, sizeof(*services.items), by_refusals);
	return services;
}

void protect_set_own_prefixes(const struct dataplane *dataplane, const struct prefixes *own)
{
	ban_trust_keys_replace(dataplane->maps[MAP_OWN_PREFIXES], own);
}
