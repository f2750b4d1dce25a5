// SPDX-License-Identifier: MIT
#include "fleet/shared_bans.h"

#include <openssl/sha.h>
#include <sys/param.h>

#include "base/log.h"
#include "base/timer.h"
#include "control/api/prometheus.h"
#include "control/bans/tables.h"
#include "dataplane/maps/auto_bans.h"

/* A flood of forged sources must not fill the fleet's list, so a host has only so many in force. */
#define MAX_SHARED 1000
#define QUIET_NS (60 * NS_PER_S)

enum result {
	PUBLISHED,
	OVER_CAP,
	FAILED,
	RESULTS,
};

static const char *const result_names[RESULTS] = { "published", "over-cap", "failed" };

struct batch {
	struct shared_bans *shared;
	struct entry_change *changes;
	uint16_t slots[CONTROL_BATCH];
	size_t count;
};

struct shared_bans {
	struct shared_bans_options options;
	struct event *timer;
	struct batch *waiting; /* or NULL */
	/* Each published ban holds a slot until it ends, or the fleet lifts it. */
	struct slot {
		struct prefix prefix;
		char owner[BAN_OWNER_SIZE];
		uint64_t until_ns;
		unsigned int unanswered; /* how often it is on its way to Redis */
		bool is_in_fleet;
	} slots[MAX_SHARED];
	bool knows_count; /* this host has read the fleet's entries, and so counted its own */
	bool is_at_cap;
	uint64_t counts[RESULTS];
	uint64_t ignored_count, quiet_until_ns;
};

/* A name that is too long for an owner ends in a digest, so that it stays apart from others. */
static struct text owner_of(const struct hg_rule *rule)
{
	const struct text owner = text_format(
		"%s%s", rule->flags & HG_RULE_OWN_BANS ? AUTO_RULE_OWNER : AUTO_OWNER, rule->name);
	unsigned char digest[SHA256_DIGEST_LENGTH];

	if (strlen(owner.s) < BAN_OWNER_SIZE)
		return owner;
	SHA256((const unsigned char *)rule->name, strlen(rule->name), digest);
	return text_format("%.*s~%02x%02x%02x%02x", (int)(BAN_OWNER_SIZE - sizeof("~12345678")),
			   owner.s, digest[0], digest[1], digest[2], digest[3]);
}

static void get_change(void *batch, size_t index, struct entry_change *out)
{
	*out = ((const struct batch *)batch)->changes[index];
}

static void on_published(void *context, size_t changed, const char *problem)
{
	const struct batch *batch = context;

	batch->shared->counts[problem ? FAILED : PUBLISHED] += batch->count;
	for (size_t i = 0; i < batch->count; i++) {
		struct slot *slot = &batch->shared->slots[batch->slots[i]];

		if (!--slot->unanswered && problem && !slot->is_in_fleet)
			slot->until_ns = 0;
	}
	/* Redis may have taken them all the same, which the next exchange shows. */
	batch->shared->knows_count &= !problem;
}

static void free_batch(void *batch, bool unfinished)
{
	free(((struct batch *)batch)->changes);
	free(batch);
}

static void send_waiting(evutil_socket_t fd, short what, void *argument)
{
	struct shared_bans *shared = argument;
	struct batch *batch = take_pointer(shared->waiting);

	if (batch)
		exchanger_publish(shared->options.exchanger,
				  &(struct change_list){ .context = batch,
							 .count = batch->count,
							 .get = get_change,
							 .done = on_published,
							 .release = free_batch });
}

/* These two return MAX_SHARED if there is no such slot. */
static size_t find_slot(const struct shared_bans *shared, const char *owner,
			const struct prefix *prefix)
{
	size_t slot = 0;

	while (slot < MAX_SHARED && !(prefix_equal(&shared->slots[slot].prefix, prefix) &&
				      !strcmp(shared->slots[slot].owner, owner)))
		slot++;
	return slot;
}

static size_t take_slot(struct shared_bans *shared, const char *owner, const struct prefix *prefix,
			uint64_t until_ns)
{
	const uint64_t now_ns = monotonic_ns();
	const size_t held = find_slot(shared, owner, prefix);

	if (held < MAX_SHARED) {
		shared->slots[held].until_ns = MAX(shared->slots[held].until_ns, until_ns);
		return held;
	}
	for (struct slot *slot = shared->slots; slot < shared->slots + MAX_SHARED; slot++) {
		if (slot->until_ns > now_ns || slot->unanswered)
			continue;
		*slot = (struct slot){ .prefix = *prefix, .until_ns = until_ns };
		snprintf(slot->owner, BAN_OWNER_SIZE, "%.*s", BAN_OWNER_SIZE - 1, owner);
		return slot - shared->slots;
	}
	return MAX_SHARED;
}

/* Sends the ban in @slot, or with a @left_ns of 0 lifts it. */
static void queue(struct shared_bans *shared, size_t slot, const char *rule, uint64_t left_ns)
{
	if (!shared->waiting) {
		shared->waiting = xcalloc(1, sizeof(*shared->waiting));
		shared->waiting->shared = shared;
		timer_set(shared->timer, 0);
	}

	struct batch *batch = shared->waiting;
	struct entry_change *change = array_append(batch->changes, batch->count);

	batch->slots[batch->count - 1] = slot;
	shared->slots[slot].unanswered++;
	snprintf(change->name, sizeof(change->name), "ban %.64s %.64s",
		 prefix_text(&shared->slots[slot].prefix).s, shared->slots[slot].owner);
	snprintf(change->text, sizeof(change->text), "over the limit of rule %s on %s", rule,
		 shared->options.host);
	change->lasts_ms = entry_lasts_ms(left_ns);
	change->only_extends = left_ns;
	if (batch->count == CONTROL_BATCH)
		send_waiting(-1, 0, shared);
}

/* The ban's rule may be gone, so its slot is found by the start of that rule's name. */
static void lift_published(struct shared_bans *shared, const struct prefix *prefix,
			   const struct hg_ban_trust_entry *ban)
{
	for (size_t i = 0; i < MAX_SHARED; i++) {
		const struct slot *slot = &shared->slots[i];

		if (prefix_equal(&slot->prefix, prefix) && slot->until_ns > monotonic_ns() &&
		    !strncmp(strchr(slot->owner, ':') + 1, ban->automatic.rule_name_start,
			     sizeof(ban->automatic.rule_name_start)))
			queue(shared, i, "", 0);
	}
}

static void on_ban(void *context, enum ban_trust_map map, const struct prefix *prefix,
		   const struct hg_ban_trust_entry *ban)
{
	struct shared_bans *shared = context;

	if (map != TABLE_AUTO_BANNED || !ban || (ban->flags & HG_AUTO_BAN_FROM_FLEET))
		return;

	const struct hg_rule *rule = ban_trust_rule(shared->options.dataplane, ban);
	const struct rule *written =
		rule ? config_find_rule(shared->options.rules->ruleset->config, rule->name) : NULL;
	const uint64_t left_ns = ban_trust_left_ns(monotonic_ns(), ban->expires_ns);

	if (!left_ns)
		return lift_published(shared, prefix, ban);
	if (!written || written->ban_scope != SCOPE_FLEET)
		return;
	if (!shared->knows_count) {
		shared->counts[FAILED]++;
		return;
	}

	const size_t slot = take_slot(shared, owner_of(rule).s, prefix, ban->expires_ns);

	if (slot < MAX_SHARED)
		queue(shared, slot, rule->name, left_ns);
	else if (!shared->is_at_cap)
		log_warning(
			"fleet: this host has shared %d automatic bans; more stay on this host until some end",
			MAX_SHARED);
	shared->is_at_cap = slot == MAX_SHARED;
	shared->counts[OVER_CAP] += shared->is_at_cap;
}

/* A ban's reason ends with the name of the host that published it. */
static bool is_own(const struct shared_bans *shared, const char *reason)
{
	const char *last_word = strrchr(reason, ' ');

	return last_word && !strcmp(last_word + 1, shared->options.host);
}

void shared_bans_count(struct shared_bans *shared, const char *owner, const struct prefix *prefix,
		       uint64_t for_ns, const char *reason)
{
	const uint64_t until_ns =
		is_own(shared, reason) ? ban_trust_deadline_ns(monotonic_ns(), for_ns) : 0;
	const size_t slot = until_ns ? take_slot(shared, owner, prefix, until_ns) :
				       find_slot(shared, owner, prefix);

	if (slot == MAX_SHARED)
		return;
	shared->slots[slot].is_in_fleet = until_ns;
	/* An older entry must not free the slot of a ban that is still on its way. */
	if (until_ns || !shared->slots[slot].unanswered)
		shared->slots[slot].until_ns = until_ns;
}

void shared_bans_note_sync(struct shared_bans *shared, bool in_sync)
{
	shared->knows_count = in_sync;
}

void shared_bans_note_ignored(struct shared_bans *shared, const char *owner,
			      const struct prefix *prefix, const char *cause)
{
	shared->ignored_count++;
	if (monotonic_ns() < shared->quiet_until_ns)
		return;
	shared->quiet_until_ns = monotonic_ns() + QUIET_NS;
	log_warning("fleet: ignored the ban on %s from the traffic of rule %s: %s",
		    prefix_text(prefix).s, owner + strlen(AUTO_RULE_OWNER), cause);
}

struct shared_bans *shared_bans_new(const struct shared_bans_options *options)
{
	struct shared_bans *shared = xcalloc(1, sizeof(*shared));

	shared->options = *options;
	shared->timer = evtimer_new(options->events, send_waiting, shared);
	bans_observe(options->bans, on_ban, shared);
	return shared;
}

void shared_bans_free(struct shared_bans *shared)
{
	if (shared->waiting)
		free_batch(shared->waiting, true);
	event_free(shared->timer);
	free(shared);
}

void shared_bans_metrics(const struct shared_bans *shared, struct evbuffer *out)
{
	const struct metric metric = metric_begin(out, "fleet_shared_bans_total",
						  "Automatic bans that were to go to the fleet.");

	for (size_t i = 0; i < RESULTS; i++)
		metric_add(metric, shared->counts[i], "result", result_names[i]);
	metric_add(metric_begin(
			   out, "fleet_ignored_bans_total",
			   "The fleet's bans on one rule's traffic that this host could not use."),
		   shared->ignored_count);
}

/* Returns why the ban cannot be made, or NULL. */
static const char *add_ban(struct dataplane *dataplane, const struct hg_rule *rule,
			   const struct prefix *prefix, uint64_t for_ns)
{
	const uint64_t until_ns = ban_trust_deadline_ns(monotonic_ns(), for_ns);
	struct hg_ban_trust_entry present;

	if (!ban_fits_rule(dataplane, rule, prefix))
		return "this host's rule has another `per`";
	if (rule_ban_get(dataplane, rule, prefix, &present) &&
	    (present.expires_ns > until_ns || entry_is_same_time(present.expires_ns, until_ns)))
		return NULL;
	if (!auto_bans_is_guarded(dataplane, prefix) &&
	    rule_ban_add(dataplane, rule, prefix, until_ns))
		return "the table of automatic bans has no room";
	return NULL;
}

const char *shared_bans_receive(struct dataplane *dataplane, struct bans *bans, const char *owner,
				const struct prefix *prefix, uint64_t for_ns)
{
	const struct hg_policy *policy = dataplane_policy(dataplane);
	const char *cause = "this host has no such rule that bans with `blocks: rule`";

	for (const struct hg_rule *rule = policy->rules; rule < policy->rules + policy->rule_count;
	     rule++) {
		struct hg_ban_trust_entry present;

		if (strcmp(owner_of(rule).s, owner) != 0)
			continue;
		if (for_ns)
			cause = add_ban(dataplane, rule, prefix, for_ns);
		else if (rule_ban_get(dataplane, rule, prefix, &present) &&
			 (present.flags & HG_AUTO_BAN_FROM_FLEET))
			rule_ban_remove(dataplane, rule, prefix);
		bans_rescan_automatic(bans);
	}
	return for_ns ? cause : NULL;
}
