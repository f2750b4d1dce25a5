// SPDX-License-Identifier: MIT
#include "control/bans/guard.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/worker.h"

#define WIDEST_IPV4 8
#define WIDEST_IPV6 16

/* The routes are read for every ban, unless a read takes this much CPU time. */
#define COSTLY_READ_NS (10 * NS_PER_MS)
/* A costly read is reused for this many times its cost, so reads take 1% of a CPU at most. */
#define COSTLY_READ_REUSE 100
#define READ_WAIT_NS (10 * NS_PER_MS)

#define STEP_ENTRIES 32768

#define REMEDY "; if you mean it, add --force, which works only without --fleet"

/* Whether @entry lies before or after all the @prefixes, which saves most entries a search. */
static bool lies_outside(const struct range *entry, const struct prefixes *prefixes)
{
	const struct prefix *first = prefixes->items, *last = first + prefixes->count - 1;

	return (entry->family == first->family && entry->last < first->address) ||
	       (entry->family == last->family && entry->first > last->address);
}

/* Returns one of the @prefixes that lies inside the translated form of the IPv4 @entry, or NULL. */
static const struct prefix *find_translated_inside(const struct prefixes *prefixes,
						   const struct range *entry,
						   const struct hg_nat64 *nat64)
{
	const address_t built_in[] = { (address_t)HG_NAT64_WELL_KNOWN << 64,
				       (address_t)HG_NAT64_LOCAL_USE << 64 };
	const struct prefix *inside = NULL;

	if (entry->family != HG_IPV4 || prefixes->items[prefixes->count - 1].family != HG_IPV6)
		return NULL;
	for (size_t i = 0; !inside && i < nat64->count + ARRAY_SIZE(built_in); i++) {
		const address_t start = i < nat64->count ? nat64_prefix_at(nat64, i).address :
							   built_in[i - nat64->count];
		const struct range translated = { .first = start | entry->first,
						  .last = start | entry->last,
						  .family = HG_IPV6 };

		inside = prefixes_find_inside(prefixes, &translated);
	}
	return inside;
}

/* Checks the next entries of `allow`. Returns 1 if more remain. */
static int check_allow(struct ban_check *check, const struct config *config,
		       const struct prefixes *prefixes, struct error *err)
{
	const struct list *allow = config->allow;

	if (!allow || !prefixes->count)
		return 0;
	/* A reload may have replaced the list since the last step. */
	if (TAKE(check->allow_hash, allow->summary.hash) != allow->summary.hash)
		check->entry = 0;
	for (size_t end = MIN(check->entry + STEP_ENTRIES, allow->count); check->entry < end;) {
		const struct range *entry = &allow->ranges[check->entry++];
		const struct prefix *inside = lies_outside(entry, prefixes) ?
						      NULL :
						      prefixes_find_inside(prefixes, entry);

		inside = inside ?: find_translated_inside(prefixes, entry, &config->nat64);
		if (inside)
			return fail(
				err, EPERM,
				"%s is inside the allow entry \"%s\" (%s), so a ban would do nothing; block it at the gateway, or narrow that entry",
				prefix_text(inside).s, range_text(entry).s,
				list_place(allow, entry).text);
	}
	return check->entry < allow->count;
}

/* One reading of this host's addresses and routes, which can take seconds on a router. */
struct route_read {
	char interfaces[HG_MAX_INTERFACES][IF_NAMESIZE];
	size_t interface_count;
	struct worker *worker;
	struct neighbourhood near;
	struct interfaces links;
	uint64_t cost_ns;
	int rc;
	struct error err;
};

static void read_routes(void *argument)
{
	struct route_read *reading = ((struct ban_guard *)argument)->reading;
	uint64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	reading->rc = neighbourhood_read(reading->interfaces, reading->interface_count,
					 &reading->near, &reading->err);
	reading->rc = reading->rc ?: interfaces_read(&reading->links, &reading->err);
	reading->cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
}

/* Keeps the result of the finished read, unless it failed. */
static void finish_reading(void *argument)
{
	struct ban_guard *guard = argument;
	CLEANUP(free) struct route_read *reading = take_pointer(guard->reading);
	const bool costly = !reading->rc && reading->cost_ns >= COSTLY_READ_NS;

	guard->stale_ns = costly ? monotonic_ns() + COSTLY_READ_REUSE * reading->cost_ns : 0;
	if (!reading->rc) {
		neighbourhood_keep_while_down(&reading->near, &guard->near, &reading->links);
		reading->near = TAKE(guard->near, reading->near);
	}
	cleanup_neighbourhood(&reading->near);
	cleanup_interfaces(&reading->links);
}

/* Reads the routes again if they are stale. Returns 1 while the caller must wait for that. */
static int refresh_routes(struct ban_guard *guard, const struct ban_check *check,
			  const struct config *config, struct error *err)
{
	if (monotonic_ns() < guard->stale_ns)
		return 0;
	if (!guard->reading) {
		guard->reading = xcalloc(1, sizeof(*guard->reading));
		memcpy(guard->reading->interfaces, config->interfaces, sizeof(config->interfaces));
		guard->reading->interface_count = config->interface_count;
		guard->reading->worker =
			worker_start(guard->events, read_routes, finish_reading, guard);
	}
	if (check->at_once && guard->stale_ns)
		return 0;
	if (!worker_wait_for(guard->reading->worker, READ_WAIT_NS))
		return 1;
	worker_cancel(guard->reading->worker);

	int rc = guard->reading->rc;

	*err = guard->reading->err;
	finish_reading(guard);
	return rc;
}

int ban_guard_refresh(struct ban_guard *guard, bool at_once, struct error *err)
{
	return refresh_routes(guard, &(struct ban_check){ .at_once = at_once }, guard->rules->file,
			      err);
}

void cleanup_ban_guard(struct ban_guard *guard)
{
	if (guard->reading) {
		worker_cancel(guard->reading->worker);
		finish_reading(guard);
	}
	cleanup_neighbourhood(&guard->near);
}

static int check_width(const struct config *config, const struct prefix *prefix, struct error *err)
{
	int widest = prefix->family == HG_IPV4 ? WIDEST_IPV4 : WIDEST_IPV6;

	if (prefix->length < widest)
		return fail(err, EPERM, "%s is wider than /%d" REMEDY, prefix_text(prefix).s,
			    widest);
	if (prefix->length < HG_NAT64_LENGTH + WIDEST_IPV4 && prefix->family == HG_IPV6 &&
	    nat64_overlaps(&config->nat64, prefix))
		return fail(err, EPERM, "%s covers more than a /%d of IPv4 through NAT64" REMEDY,
			    prefix_text(prefix).s, WIDEST_IPV4);
	return 0;
}

static int check_neighbour(const struct neighbourhood_entry *entry, const struct prefixes *prefixes,
			   struct error *err)
{
	for (unsigned int length = 0; length <= entry->prefix.length; length++) {
		struct prefix cover = prefix_shorten(&entry->prefix, length);

		if (prefixes_find(prefixes, &cover))
			return fail(err, EPERM, "%s covers this host's %s, %s" REMEDY,
				    prefix_text(&cover).s,
				    entry->kind == OWN_ADDRESS ? "own address" : "router",
				    prefix_text(&entry->prefix).s);
	}
	return 0;
}

int ban_guard_step(struct ban_guard *guard, struct ban_check *check,
		   const struct prefixes *prefixes, bool force, struct error *err)
{
	const struct config *config = guard->rules->file;
	int rc = check_allow(check, config, prefixes, err);
	size_t end = MIN(check->prefix + STEP_ENTRIES, prefixes->count);

	if (rc || force)
		return rc;
	while (!rc && check->prefix < end)
		rc = check_width(config, &prefixes->items[check->prefix++], err);
	rc = rc ?: check->prefix < prefixes->count;
	rc = rc ?: refresh_routes(guard, check, config, err);
	for (size_t i = 0; !rc && i < guard->near.count; i++)
		if (guard->near.entries[i].kind != OWN_SUBNET)
			rc = check_neighbour(&guard->near.entries[i], prefixes, err);
	return rc;
}
