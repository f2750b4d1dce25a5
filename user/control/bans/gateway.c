// SPDX-License-Identifier: MIT
#include "control/bans/gateway.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"

#define MAX_DAYS 7
#define OWNER_START GATEWAY_OWNER ":"
#define REMEDY "; or run this as root, or as a member of `api.group`"

/* The prefixes of each kind may weigh as much as a /13. */
#define MAX_WEIGHT (1 << 19)
/* So they take at most half of the table that holds them. */
#define MIN_WEIGHT (2 * MAX_WEIGHT / HG_MAX_BAN_TRUST_PREFIXES)

/* The weight of the changes that are still on their way into the tables, by kind. */
static uint64_t pending_weight[2];

static bool is_gateways(const char *owner)
{
	return !strcmp(owner, GATEWAY_OWNER) || !strncmp(owner, OWNER_START, strlen(OWNER_START));
}

/*
 * An IPv4 prefix weighs its addresses. An IPv6 /48 counts like a /24, and a /32 like a /16. Single
 * sources weigh nothing, since their table is full long before they add up to much.
 */
static uint64_t weight_of(const struct prefix *prefix)
{
	int bits = (prefix->family == HG_IPV4 ? 32 : 128) - prefix->length;

	if (!bits || !ban_trust_map_is_trie(ban_trust_map_for(HG_BANNED, prefix)))
		return 0;
	if (prefix->family == HG_IPV6 && prefix->length < HG_NAT64_LENGTH)
		bits = MAX(bits - 63, 0) / 2;
	return MAX(UINT64_C(1) << bits, MIN_WEIGHT);
}

/* Adds to *@weight the gateway's entries in force, apart from those that @change renews. */
static int weigh_entries(const struct bans *bans, const struct ban_trust_change *change,
			 uint64_t *weight, struct error *err)
{
	struct ban_trust_page page = { .next = ban_query_prefixes_cursor() };

	while (page.next) {
		const int rc = bans_list(bans, change->kind, page.next, &page, err);

		if (rc)
			return rc;
		for (size_t i = 0; i < page.count; i++)
			if (is_gateways(page.entries[i].owner) &&
			    !prefixes_find(&change->prefixes, &page.entries[i].prefix))
				*weight += weight_of(&page.entries[i].prefix);
		free(page.entries);
	}
	return 0;
}

static int check_weight(const struct bans *bans, struct api_call *call,
			const struct ban_trust_change *change, struct error *err)
{
	uint64_t added = 0, weight = pending_weight[change->kind];

	for (size_t i = 0; i < change->prefixes.count; i++)
		added += weight_of(&change->prefixes.items[i]);
	if (!added)
		return 0;

	const int rc = added > MAX_WEIGHT ? 0 : weigh_entries(bans, change, &weight, err);

	if (rc)
		return rc;
	if (weight + added > MAX_WEIGHT)
		return fail(
			err, EACCES,
			"`api.gateway_group` may %s prefixes that add up to a /13 (IPv6: a /26) at most; name narrower ones" REMEDY,
			ban_trust_kind_names[change->kind]);
	api_reserve(call, &pending_weight[change->kind], added);
	return 0;
}

static int take_owner(struct ban_trust_change *change, struct text *owner, struct error *err)
{
	const char *given = change->owner ?: GATEWAY_OWNER;

	*owner = text_format("%s%s", is_gateways(given) ? "" : OWNER_START, given);
	if (strlen(owner->s) >= BAN_OWNER_SIZE)
		return fail(err, EINVAL,
			    "`api.gateway_group` may name an owner of at most %zu characters",
			    BAN_OWNER_SIZE - sizeof(OWNER_START));
	change->owner = owner->s;
	change->lifts_automatic = false;
	return 0;
}

/* In Redis a lift takes the whole entry, so the prefixes of firm trust are left out. */
static void keep_own_fleet_trust(const struct bans *bans, struct prefixes *prefixes)
{
	struct ban_trust_entry entry;
	size_t kept = 0;

	for (size_t i = 0; i < prefixes->count; i++)
		if (bans_get(bans, KIND_TRUST, &prefixes->items[i], ORIGIN_FLEET, NULL, &entry) &&
		    is_gateways(entry.owner))
			prefixes->items[kept++] = prefixes->items[i];
	prefixes->count = kept;
}

int gateway_confine(const struct bans *bans, struct api_call *call, struct ban_trust_change *change,
		    struct text *owner, struct error *err)
{
	if (change->force)
		return fail(err, EACCES,
			    "`api.gateway_group` may not force a ban; leave that out" REMEDY);
	if (change->for_ns > MAX_DAYS * NS_PER_DAY)
		return fail(
			err, EACCES,
			"`api.gateway_group` may %s for %dd at most; give a shorter time" REMEDY,
			ban_trust_kind_names[change->kind], MAX_DAYS);
	change->by_gateway = true;
	if (change->kind == KIND_BAN && take_owner(change, owner, err))
		return -EINVAL;
	if (change->kind == KIND_TRUST && change->origin == ORIGIN_FLEET && !change->for_ns)
		keep_own_fleet_trust(bans, &change->prefixes);
	return change->for_ns ? check_weight(bans, call, change, err) : 0;
}
