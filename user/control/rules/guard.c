// SPDX-License-Identifier: MIT
/* There are many ways to write "everything", so the rule is tried on a mix of ordinary packets. */
#include "control/rules/guard.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>

#include "config/prefix/wide_entries.h"
#include "config/yaml/files.h"
#include "dataplane/compile/sieve.h"

#define PROBES 200
#define NEARLY_ALL (PROBES * 9 / 10)
#define TRICKLE_PER_S 10 /* A shared budget below this is as good as a drop. */
#define TYPICAL_PACKET_BYTES 1500

static bool is_trickle(const struct rate *rate)
{
	const double packet = rate->unit == UNIT_BYTES ? TYPICAL_PACKET_BYTES : 1;

	return rate_per_second(rate) < TRICKLE_PER_S * packet;
}

static bool prefix_is_wide(const struct prefix *prefix)
{
	const struct range range = prefix_range(prefix);

	return range_is_wide(&range);
}

static bool has_wide_entry(const struct list *list)
{
	for (size_t i = 0; list && i < list->count; i++)
		if (range_is_wide(&list->ranges[i]))
			return true;
	return !list;
}

/* Anybody can use up the budget of a wide prefix, just like that of `per: all`. */
static bool shares_budgets(const struct rule *rule)
{
	for (enum hg_family family = 0; family < HG_FAMILIES; family++)
		if (prefix_is_wide(
			    &(struct prefix){ .family = family, .length = rule->per[family] }))
			return true;
	return false;
}

static bool has_trickle(const struct rule *rule)
{
	for (size_t i = 0; i < rule->override_count; i++) {
		const struct override *override = &rule->overrides[i];

		if (override->from && is_trickle(&override->limit.rate) &&
		    has_wide_entry(override->from))
			return true;
	}
	return is_trickle(&rule->limit.rate);
}

static bool refuses_what_it_matches(const struct rule *rule)
{
	if (rule->action == ACTION_OBSERVE || rule->always == ALWAYS_PASS)
		return false;
	return rule->always || (shares_budgets(rule) && has_trickle(rule));
}

bool guard_take_if_harsher(struct rule *rule, const struct setting *setting)
{
	const bool enforces =
		!strcmp(setting->key, "action") && strcmp(setting->value.s, "observe") != 0;
	struct error ignored;
	struct rate rate;

	if (enforces)
		rule->action = ACTION_DROP;
	if (strcmp(setting->key, "rate") != 0 || rate_parse(setting->value.s, &rate, &ignored) ||
	    !is_trickle(&rate) || (setting->has_from && !prefix_is_wide(&setting->from)))
		return enforces;
	rule->limit.rate = rate;
	return true;
}

#define PICK(values) (values)[nrand48(random) % ARRAY_SIZE(values)]

/* Returns a packet that opens a connection, or else one of an open connection. */
static struct packet_facts ordinary_tcp(enum hg_family family, bool opens, unsigned short random[3])
{
	static const uint16_t ports[] = { 22, 25, 80, 443, 3306, 8080, 50000 };
	static const uint8_t ttls[] = { 47, 52, 57, 64, 116, 128, 245 };
	static const uint16_t syn_bytes[] = { 32, 40, 44 },
			      other_bytes[] = { 20, 32, 32, 200, 1440 };
	const uint32_t bytes = opens ? PICK(syn_bytes) : PICK(other_bytes);

	return (struct packet_facts){ .headers = {
					      .bytes = bytes + (family == HG_IPV4 ? 20 : 40),
					      .source_port = 32768 + nrand48(random) % 28000,
					      .port = PICK(ports),
					      .family = family,
					      .protocol = IPPROTO_TCP,
					      .traits = opens ? HG_TRAIT_NEW : 0,
					      .ttl = PICK(ttls),
					      .tcp_flags = opens ? TH_SYN : TH_ACK,
				      } };
}

static bool fits_nearly_all(const struct sieve *sieve, enum hg_family family, bool opens,
			    const char *interface)
{
	unsigned short random[3] = { 1, 2, 3 };
	size_t count = 0;

	for (size_t i = 0; i < PROBES; i++) {
		const struct packet_facts packet = ordinary_tcp(family, opens, random);

		count += sieve_passes(sieve, &packet, interface);
	}
	return count >= NEARLY_ALL;
}

/* Returns what @rule would refuse of the addresses that it names, or NULL if that is only some. */
static const char *what_is_refused(const struct rule *rule, const struct config *config)
{
	struct match match = rule->match;

	/* The probes have the address 0, which no sensible `not` names. */
	match.from = match.to = NULL;

	CLEANUP(free) struct sieve *sieve = sieve_new(&match);

	for (int opens = rule->spare & SPARE_ESTABLISHED ? 1 : 0; opens <= 1; opens++)
		for (size_t i = 0; !i || i < config->interface_count; i++)
			for (enum hg_family family = 0; family < HG_FAMILIES; family++)
				if (fits_nearly_all(sieve, family, opens, config->interfaces[i]))
					return opens ? "every new TCP connection" : "all TCP";
	return NULL;
}

static const struct neighbourhood_entry *find_neighbour(const struct neighbourhood *near,
							const struct list *list)
{
	for (size_t i = 0; i < near->count; i++) {
		const struct range range = prefix_range(&near->entries[i].prefix);

		if (near->entries[i].kind != OWN_SUBNET && list_find_holder(list, &range))
			return &near->entries[i];
	}
	return NULL;
}

int guard_rule(const struct rule *rule, const struct config *config,
	       const struct neighbourhood *near, const char *remedy, struct error *err)
{
	const struct match *match = &rule->match;
	const char *refused = refuses_what_it_matches(rule) ? what_is_refused(rule, config) : NULL;
	const bool is_from_anybody = has_wide_entry(match->from);

	if (!refused)
		return 0;
	if (is_from_anybody && has_wide_entry(match->to))
		return fail(err, EPERM, "rule \"%s\" would refuse %s%s", rule->name, refused,
			    remedy);

	const struct neighbourhood_entry *cut_off =
		find_neighbour(near, is_from_anybody ? match->to : match->from);

	if (!cut_off)
		return 0;
	return fail(err, EPERM, "rule \"%s\" would refuse %s %s this host's %s, %s%s", rule->name,
		    refused, is_from_anybody ? "to" : "from",
		    cut_off->kind == OWN_ADDRESS ? "own address" : "router",
		    prefix_text(&cut_off->prefix).s, remedy);
}

int guard_file(const struct config *file, const struct neighbourhood *near, struct error *err)
{
	if (file->observe || (file->allow && file->allow->count))
		return 0;
	for_each_in(rule, file->rules, file->rule_count) {
		if (rule->always == ALWAYS_PASS && match_has_protocol(&rule->match, IPPROTO_TCP))
			return 0;
		if (guard_rule(
			    rule, file, near,
			    ", and nobody is exempt; if you mean it, use `reload --revert-after 2m` or `reload --force`",
			    err))
			return -EPERM;
	}
	return 0;
}

/* Returns whether @allow covers all of @range, which may take several adjacent entries. */
static bool is_allowed(const struct list *allow, struct range range)
{
	for (;;) {
		struct range start = range;

		start.last = start.first;

		const struct range *holder =
			list_find_holder(allow, &range) ?: list_find_holder(allow, &start);

		if (!holder || holder->last >= range.last)
			return holder;
		range.first = holder->last + 1;
	}
}

int guard_neighbour(const struct config *config, const struct neighbourhood_entry *entry,
		    struct error *err)
{
	struct range range = prefix_range(&entry->prefix);
	struct text prefix = prefix_text(&entry->prefix);
	const struct range *denied =
		entry->kind == OWN_ADDRESS ? NULL : list_find_holder(config->deny, &range);

	if (!denied || is_allowed(config->allow, range))
		return 0;
	return fail(err, EINVAL,
		    "%s: the deny entry \"%s\" covers this host's %s, %s; add `allow: [\"%s\"]`",
		    list_place(config->deny, denied).text, range_text(denied).s,
		    entry->kind == OWN_SUBNET ? "own subnet" : "router", prefix.s, prefix.s);
}

/* Replaces @config's deny list with a copy in which no entry holds all of @hole. */
static int cut_out(struct config *config, const struct range *hole, struct error *err)
{
	const struct list *whole = config->deny;
	struct list *list = files_new_list(config->files);
	size_t room = SIZE_MAX;
	int rc = 0;

	for (size_t i = 0; i < whole->part_count; i++) {
		struct list_part *part = array_append(list->parts, list->part_count);

		*part = whole->parts[i];
		part->path = xstrdup(part->path);
	}
	for (size_t i = 0; !rc && i < whole->count; i++) {
		struct range below = whole->ranges[i], above = below;

		if (!range_contains(&below, hole)) {
			rc = list_add(list, &below, &room, err);
			continue;
		}
		below.last = hole->first - 1;
		above.first = hole->last + 1;
		if (below.first < hole->first)
			rc = list_add(list, &below, &room, err);
		if (!rc && above.last > hole->last)
			rc = list_add(list, &above, &room, err);
	}
	config->deny = list;
	return rc;
}

int guard_spare_neighbours(struct config *config, const struct neighbourhood *near,
			   struct error *fault, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < near->count; i++) {
		const struct range neighbour = prefix_range(&near->entries[i].prefix);

		if (guard_neighbour(config, &near->entries[i], *fault->text ? err : fault))
			rc = cut_out(config, &neighbour, err);
	}
	return rc;
}
