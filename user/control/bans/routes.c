// SPDX-License-Identifier: MIT
#include "control/bans/routes.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/keywords.h"
#include "control/bans/gateway.h"

#define DEFAULT_BAN_NS NS_PER_HOUR
#define DEFAULT_TRUST_NS (15 * NS_PER_MIN)
#define ADVISED_PREFIXES 16 /* how many of a change get warnings; each costs a search */

#define warn(warnings, ...) json_array_append_new(warnings, json_sprintf(__VA_ARGS__))

static void cleanup_ban_trust_change(struct ban_trust_change *change)
{
	cleanup_prefixes(&change->prefixes);
}

static int read_reason(const json_t *value, char reason[BAN_REASON_SIZE], struct error *err)
{
	if (!value)
		return 0;
	if (!json_is_string(value) || json_string_length(value) >= BAN_REASON_SIZE)
		return fail(err, EINVAL, "the reason must be a text of at most %d bytes",
			    BAN_REASON_SIZE - 1);
	text_escape(reason, BAN_REASON_SIZE, json_string_value(value));
	return 0;
}

static int read_owner(const json_t *body, struct ban_trust_change *change, struct error *err)
{
	if (!json_object_get(body, "owner"))
		return 0;
	change->owner = member_text(body, "owner");
	change->lifts_automatic = false;
	if (change->for_ns && ban_owner_is_a_rule(change->owner))
		return fail(err, EINVAL,
			    "owners that start with " AUTO_OWNER " or " AUTO_RULE_OWNER
			    " are for rules; choose another");
	return ban_owner_check(change->owner, err);
}

/* Reads which prefixes the change names. With "all", they are found later. */
static int read_prefixes(struct api_call *call, struct ban_trust_change *change, struct error *err)
{
	if (api_flag(call->body, "all", &change->lifts_all, err))
		return -EINVAL;
	if (change->lifts_all && (!change->owner || json_object_get(call->body, "prefixes")))
		return fail(
			err, EINVAL,
			"\"all\" lifts the bans of one owner; give \"owner\", and no \"prefixes\"");
	if (change->owner)
		change->host = call->only_host;
	return change->lifts_all ? 0 : api_take_prefixes(call, &change->prefixes, err);
}

static bool any_rule_uses_trust(const struct hg_policy *policy)
{
	for (size_t i = 0; i < policy->rule_count; i++)
		if (policy->rules[i].flags & HG_RULE_SPARE_TRUSTED || policy->rules[i].trusted_tier)
			return true;
	return false;
}

static void advise_on_cover(const struct bans_api *api, const struct ban_trust_change *change,
			    const struct prefix *prefix, json_t *warnings)
{
	struct ban_trust_entry entry;

	if (bans_find(api->bans, change->kind, prefix, &entry))
		warn(warnings, "%s is still covered by the %s %s %s%s%s%s", prefix_text(prefix).s,
		     entry.origin == ORIGIN_AUTO ? "automatic" : origin_names[entry.origin],
		     change->kind == KIND_BAN ? "ban on" : "trust in", prefix_text(&entry.prefix).s,
		     *entry.owner ? ", of owner " : "", entry.owner,
		     entry.origin == ORIGIN_FLEET ? "; to lift that, add --fleet" : "");
}

/*
 * Warns of the narrowest entry of @list that defeats the change of each prefix: a `deny` entry if
 * the change @lifts, or else an `allow` entry. A list can be long, so one pass serves all prefixes.
 */
static void advise_on_list(const struct list *list, const struct prefixes *prefixes, bool lifts,
			   json_t *warnings)
{
	const struct range *found[ADVISED_PREFIXES] = { 0 };
	struct range ranges[ADVISED_PREFIXES];

	for (size_t i = 0; i < prefixes->count; i++)
		ranges[i] = prefix_range(&prefixes->items[i]);
	for (size_t k = 0; list && k < list->count; k++) {
		const struct range *entry = &list->ranges[k];

		for (size_t i = 0; i < prefixes->count; i++) {
			if (entry->last < ranges[i].first || entry->first > ranges[i].last ||
			    !(lifts ? range_contains : range_overlaps)(entry, &ranges[i]))
				continue;
			if (!found[i] ||
			    entry->last - entry->first < found[i]->last - found[i]->first)
				found[i] = entry;
		}
	}
	for (size_t i = 0; i < prefixes->count; i++)
		if (found[i])
			warn(warnings,
			     lifts ? "%s is still covered by the deny entry \"%s\"" :
				     "part of %s still passes, by the allow entry \"%s\"",
			     prefix_text(&prefixes->items[i]).s, range_text(found[i]).s);
}

/* A program, which has an owner or is a gateway, has nobody to read this. */
static bool wants_advice_on_kept(const struct ban_trust_change *change)
{
	return change->for_ns && !change->owner && !change->by_gateway;
}

static void advise_on_kept(const struct ban_trust_change *change,
			   const struct ban_trust_outcome *outcome, json_t *warnings)
{
	if (!outcome->kept || !wants_advice_on_kept(change))
		return;
	warn(warnings, "%s stays %s %s%s; to shorten that, run `un%s` first",
	     prefix_text(&outcome->first_kept).s, change->kind == KIND_BAN ? "banned" : "trusted",
	     outcome->kept_left_ns == FOREVER_NS ?
		     "forever" :
		     text_format("for %s", text_rough_time(outcome->kept_left_ns).s).s,
	     outcome->kept > 1 ?
		     text_format(", and %zu more keep their time", outcome->kept - 1).s :
		     "",
	     ban_trust_kind_names[change->kind]);
}

/* Returns warnings about where the change does less, or more, than its caller may expect. */
static json_t *advise(const struct bans_api *api, const struct ban_trust_change *change,
		      const struct ban_trust_outcome *outcome)
{
	const struct prefixes first = { change->prefixes.items,
					MIN(change->prefixes.count, ADVISED_PREFIXES) };
	json_t *warnings = json_array();

	if (change->kind == KIND_TRUST && change->for_ns &&
	    !any_rule_uses_trust(dataplane_policy(api->dataplane)))
		warn(warnings,
		     "no rule treats trusted sources differently; add `spare: [trusted]` to one, or an override `from: trusted`");
	advise_on_kept(change, outcome, warnings);
	for (size_t i = 0; !change->for_ns && i < first.count; i++)
		advise_on_cover(api, change, &first.items[i], warnings);
	if (change->kind == KIND_BAN)
		advise_on_list(change->for_ns ? api->rules->file->allow : api->rules->file->deny,
			       &first, !change->for_ns, warnings);
	return warnings;
}

/*
 * Redis makes a fleet-wide change, so there is no outcome here yet. The warning about a longer
 * entry goes by this host's copy of the fleet's entries, and only for the first few prefixes.
 */
static int publish(struct api_call *call, const struct ban_trust_change *change, struct error *err)
{
	const struct bans_api *api = call->module;
	struct ban_trust_outcome outcome = { 0 };
	struct ban_trust_entry entry;

	for (size_t i = 0;
	     wants_advice_on_kept(change) && i < MIN(change->prefixes.count, ADVISED_PREFIXES); i++)
		if (bans_get(api->bans, change->kind, &change->prefixes.items[i], ORIGIN_FLEET, "",
			     &entry) &&
		    entry.left_ns > change->for_ns &&
		    !entry_is_same_time(entry.left_ns, change->for_ns))
			ban_trust_outcome_keep(&outcome, &entry.prefix, entry.left_ns);
	return api->publish(api->context, call, change,
			    change->for_ns ? advise(api, change, &outcome) : NULL, err);
}

static int reply_or_publish(struct api_call *call, const struct ban_trust_change *change,
			    const struct ban_trust_outcome *outcome, struct error *err)
{
	if (change->origin == ORIGIN_FLEET)
		return publish(call, change, err);
	call->reply = json_pack("{s:b}", "changed", outcome->changed > 0);
	json_object_set_filled(call->reply, "warnings", advise(call->module, change, outcome));
	return 0;
}

static void on_done(void *call, const struct ban_trust_change *change,
		    const struct ban_trust_outcome *outcome, int rc, const struct error *problem)
{
	struct error err = *problem;

	rc = rc ?: reply_or_publish(call, change, outcome, &err);
	if (rc != API_LATER)
		api_finish(call, rc, &err);
}

/* A change that needs no disk and little time skips the queue, so it never waits behind a ban. */
static int make_change(struct api_call *call, struct ban_trust_change *change, struct error *err)
{
	const struct bans_api *api = call->module;
	const size_t count = change->prefixes.count;
	const bool local = change->origin == ORIGIN_LOCAL;

	if (count > BANS_AT_ONCE ||
	    (local && (change->kind == KIND_BAN || !bans_fit(api->bans, KIND_TRUST, count)))) {
		bans_submit(api->bans, change, on_done, call);
		return API_LATER;
	}

	int rc = (local ? bans_apply : bans_check)(api->bans, change, err);

	return rc < 0 ? rc :
			reply_or_publish(call, change, &(struct ban_trust_outcome){ .changed = rc },
					 err);
}

/* @default_ns is 0 for `unban` and `untrust`. @keys lists the members that the body may have. */
static int change_ban_trust(struct api_call *call, enum ban_trust_kind kind, uint64_t default_ns,
			    const char *keys, struct error *err)
{
	const struct bans_api *api = call->module;
	char reason[BAN_REASON_SIZE] = "";
	struct text gateway_owner;
	CLEANUP(ban_trust_change)
	struct ban_trust_change change = {
		.kind = kind,
		.for_ns = default_ns,
		.reason = reason,
		.lifts_automatic = kind == KIND_BAN && !default_ns,
		.caller = call->caller.s,
	};
	bool fleet = false;
	int rc = api_check_keys(call->body, keys, err);

	if (!rc && json_object_get(call->body, "for"))
		rc = api_deadline(call->body, "for", 0, &change.for_ns, err);
	rc = rc ?: read_reason(json_object_get(call->body, "reason"), reason, err);
	rc = rc ?: read_owner(call->body, &change, err);
	rc = rc ?: api_flag(call->body, "force", &change.force, err);
	rc = rc ?: api_flag(call->body, "fleet", &fleet, err);
	change.origin = fleet ? ORIGIN_FLEET : ORIGIN_LOCAL;
	rc = rc ?: read_prefixes(call, &change, err);
	if (!rc && call->role == ROLE_GATEWAY)
		rc = gateway_confine(api->bans, call, &change, &gateway_owner, err);
	if (!rc && change.lifts_all && !fleet)
		rc = bans_of_owner(api->bans, change.owner, &change.prefixes, err);
	return rc ?: make_change(call, &change, err);
}

static int post_ban(struct api_call *call, struct error *err)
{
	return change_ban_trust(call, KIND_BAN, DEFAULT_BAN_NS,
				"prefixes for reason owner force fleet", err);
}

static int post_unban(struct api_call *call, struct error *err)
{
	return change_ban_trust(call, KIND_BAN, 0, "prefixes owner all fleet", err);
}

static int post_trust(struct api_call *call, struct error *err)
{
	return change_ban_trust(call, KIND_TRUST, DEFAULT_TRUST_NS, "prefixes for fleet", err);
}

static int post_untrust(struct api_call *call, struct error *err)
{
	return change_ban_trust(call, KIND_TRUST, 0, "prefixes fleet", err);
}

static int list_ban_trust(struct api_call *call, enum ban_trust_kind kind, struct error *err)
{
	const struct bans_api *api = call->module;
	const char *given = evhttp_find_header(&call->query, "cursor") ?: "0";
	const char *owner = evhttp_find_header(&call->query, "owner");
	struct ban_trust_page page;
	uint64_t cursor;

	if (!number_parse(given, INT64_MAX, &cursor))
		return fail(err, EINVAL, "%s is not a cursor; give the \"next\" of the page before",
			    quoted(given).s);

	int rc = owner ? ban_owner_check(owner, err) : 0;

	rc = rc ?: bans_list(api->bans, kind, cursor, &page, err);
	if (rc)
		return rc;
	ban_query_write(&page, kind, owner, evhttp_request_get_output_buffer(call->request));
	free(page.entries);
	return 0;
}

static int get_bans(struct api_call *call, struct error *err)
{
	return list_ban_trust(call, KIND_BAN, err);
}

static int get_trusted(struct api_call *call, struct error *err)
{
	return list_ban_trust(call, KIND_TRUST, err);
}

const struct api_route bans_routes[] = {
	{ EVHTTP_REQ_GET, "/v1/bans", get_bans, ROLE_OPERATOR },
	{ EVHTTP_REQ_GET, "/v1/trusted", get_trusted, ROLE_OPERATOR },
	{ EVHTTP_REQ_POST, "/v1/ban", post_ban, ROLE_GATEWAY },
	{ EVHTTP_REQ_POST, "/v1/unban", post_unban, ROLE_GATEWAY },
	{ EVHTTP_REQ_POST, "/v1/trust", post_trust, ROLE_GATEWAY },
	{ EVHTTP_REQ_POST, "/v1/untrust", post_untrust, ROLE_GATEWAY },
	{ 0 },
};
