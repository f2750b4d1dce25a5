// SPDX-License-Identifier: MIT
#include "control/bans/guard_watch.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/timer.h"
#include "dataplane/maps/auto_bans.h"

#define REFRESH_NS (5 * NS_PER_S)
/* Changes of the network come in bursts, and on a router they never stop. */
#define SETTLE_NS (250 * NS_PER_MS)

static bool bans(const struct rule *rule)
{
	return rule->ban_after;
}

/* Lists the prefixes that hold an address or a router. With @any_length, not only the rules'. */
static struct prefixes list_guarded(const struct guard_watch *watch, bool any_length)
{
	const struct neighbourhood *near = &watch->guard->near;
	struct prefixes guarded = { 0 };

	for (size_t i = 0; i < near->count; i++) {
		const struct prefix *address = &near->entries[i].prefix;

		for (size_t length = 0; length <= address->length; length++)
			if (near->entries[i].kind != OWN_SUBNET &&
			    (any_length || watch->lengths[address->family][length]))
				*array_append(guarded.items, guarded.count) =
					prefix_shorten(address, length);
	}
	prefixes_sort(&guarded);
	return guarded;
}

/* Returns 0 or a negative errno. */
static int guard_against_rules(struct guard_watch *watch)
{
	CLEANUP(prefixes) struct prefixes guarded = list_guarded(watch, false);
	const int rc = auto_bans_guard(watch->tables->dataplane, &guarded);

	for (size_t i = 0; i < guarded.count; i++)
		if (ban_tables_lift_automatic(watch->tables, &guarded.items[i]))
			log_warning(
				"lifted the automatic ban on %s, which covers this host or its router",
				prefix_text(&guarded.items[i]).s);
	return rc;
}

/* Returns the kernel's ban on exactly @prefix, without a system call if its table is empty. */
static struct hg_ban_trust_entry ban_on(const struct ban_tables *tables,
					const struct prefix *prefix)
{
	if (!sweeper_count(tables->sweeper, ban_trust_map_for(HG_BANNED, prefix)))
		return (struct hg_ban_trust_entry){ 0 };
	return ban_tables_get(tables, KIND_BAN, prefix);
}

/* Returns whether @ban, which covers this host or its router, must not apply. */
static bool must_suspend(const struct ban_tables *tables, const struct prefix *prefix,
			 const struct hg_ban_trust_entry *ban)
{
	CLEANUP(ban_store) struct ban_store stored = ban_tables_stored(tables);
	const uint64_t local_ns =
		ban_trust_left_ns(monotonic_ns(), ban->origins.expires_ns[ORIGIN_LOCAL]);
	struct error ignored; /* `headgate status` reports the store's errors */

	if (!local_ns)
		return true;
	if (ban_store_read(&stored, prefix, ORIGIN_LOCAL, &ignored) || !stored.row_count)
		return ban->flags & HG_BAN_SUSPENDED;
	ban_store_align(&stored, local_ns);
	for (size_t i = 0; i < stored.row_count; i++)
		if (stored.rows[i].left_ns && !stored.rows[i].guarded)
			return false;
	return true;
}

/* Suspends the ban on @prefix or puts it back in force, if there is one. Returns its new state. */
static bool review_ban(struct ban_tables *tables, const struct prefix *prefix, bool is_guarded)
{
	const struct hg_ban_trust_entry ban = ban_on(tables, prefix);

	if (ban.expires_ns <= monotonic_ns() && !(ban.flags & HG_BAN_SUSPENDED))
		return false;

	const bool was_suspended = ban.flags & HG_BAN_SUSPENDED;
	const bool suspends = is_guarded && must_suspend(tables, prefix, &ban);

	if (suspends == was_suspended || ban_tables_suspend(tables, prefix, ban, suspends))
		return was_suspended;
	if (suspends)
		log_warning(
			"suspended the ban on %s, which has come to cover this host or its router",
			prefix_text(prefix).s);
	else
		log_info("the ban on %s is in force again", prefix_text(prefix).s);
	return suspends;
}

static void review_bans(struct guard_watch *watch)
{
	struct ban_tables *tables = watch->tables;
	CLEANUP(prefixes) struct prefixes guarded = list_guarded(watch, true);
	CLEANUP(prefixes)
	struct prefixes reviewed = TAKE(tables->suspended, (struct prefixes){ 0 });

	for (size_t i = 0; i < guarded.count; i++)
		*array_append(reviewed.items, reviewed.count) = guarded.items[i];
	prefixes_sort(&reviewed);
	for (size_t i = 0; i < reviewed.count; i++)
		if (review_ban(tables, &reviewed.items[i],
			       prefixes_find(&guarded, &reviewed.items[i])))
			*array_append(tables->suspended.items, tables->suspended.count) =
				reviewed.items[i];
}

/* An automatic ban outlives the rule that made it. */
static bool may_have_automatic_bans(const struct guard_watch *watch, const struct config *config)
{
	return config_any_rule(config, bans) || watch->tables->dataplane->auto_ban_sizes->count;
}

/* With @at_once, it waits for the routes. Returns when to call it again. */
static uint64_t enforce(struct guard_watch *watch, const struct config *config, bool at_once)
{
	const bool automatic = may_have_automatic_bans(watch, config);
	struct error err;
	int rc, list_rc = 0;

	if (!automatic && !ban_tables_count_bans(watch->tables))
		return REFRESH_NS;
	do
		rc = ban_guard_refresh(watch->guard, at_once, &err);
	while (at_once && rc > 0);
	if (rc >= 0)
		review_bans(watch);
	if (automatic)
		list_rc = guard_against_rules(watch);
	if (list_rc)
		rc = fail(&err, -list_rc, "the kernel's list of them: %s", strerror(-list_rc));
	if (rc < 0 && !watch->has_failed)
		log_warning("a ban might cover this host or its router: %s", err.text);
	watch->has_failed = rc < 0;
	return rc > 0 ? SETTLE_NS : REFRESH_NS;
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
	struct guard_watch *watch = argument;

	if (watch->network_changed) {
		interface_watch_drain(event_get_fd(watch->network_changed));
		event_add(watch->network_changed, NULL);
	}
	timer_set(watch->timer, enforce(watch, watch->guard->rules->ruleset->config, false));
}

static void on_network_changed(evutil_socket_t fd, short what, void *watch)
{
	timer_set(((struct guard_watch *)watch)->timer, SETTLE_NS);
}

static void start_watching(struct guard_watch *watch)
{
	struct error err;
	const int fd = neighbourhood_watch_open(&err);

	watch->timer = evtimer_new(watch->guard->events, on_timer, watch);
	if (fd < 0)
		return log_warning("%s", err.text);
	watch->network_changed =
		event_new(watch->guard->events, fd, EV_READ, on_network_changed, watch);
	event_add(watch->network_changed, NULL);
}

void guard_watch_cover(struct guard_watch *watch, const struct config *config)
{
	const struct hg_auto_ban_sizes *running = watch->tables->dataplane->auto_ban_sizes;

	for (size_t i = 0; i < running->count; i++) {
		watch->lengths[HG_IPV4][running->sizes[i].lengths[HG_ADDRESS_IPV4]] = true;
		watch->lengths[HG_IPV6][running->sizes[i].lengths[HG_ADDRESS_IPV6]] = true;
	}
	for (size_t i = 0; i < config->rule_count; i++)
		for (size_t family = 0; bans(&config->rules[i]) && family < HG_FAMILIES; family++)
			watch->lengths[family][config->rules[i].per[family]] = true;
	if (!watch->timer)
		start_watching(watch);
	enforce(watch, config, true);
	timer_set(watch->timer, SETTLE_NS);
}

void guard_watch_report(const struct guard_watch *watch, struct status *status)
{
	const struct prefixes *suspended = &watch->tables->suspended;

	for (size_t i = 0; i < suspended->count; i++) {
		const struct hg_ban_trust_entry ban = ban_on(watch->tables, &suspended->items[i]);
		const uint64_t firm_ns = hg_max(hg_firm_until_ns(&ban, ORIGIN_LOCAL),
						hg_firm_until_ns(&ban, ORIGIN_FLEET));

		/* It is no fault that another host's rule has banned one of this host's friends. */
		if ((ban.flags & HG_BAN_SUSPENDED) && firm_ns > monotonic_ns())
			status_problem(
				status,
				"the ban on %s is suspended, since it covers this host's own address or its router; lift it, or repeat it with --force",
				prefix_text(&suspended->items[i]).s);
	}
}

void cleanup_guard_watch(struct guard_watch *watch)
{
	if (watch->timer)
		event_free(watch->timer);
	if (watch->network_changed) {
		const int fd = event_get_fd(watch->network_changed);

		event_free(watch->network_changed);
		close(fd);
	}
}
