// SPDX-License-Identifier: MIT
#include "observe/explain/explain.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "config/algorithm.h"
#include "control/bans/bans.h"
#include "control/status/from_kernel.h"
#include "dataplane/compile/fit.h"
#include "dataplane/counters.h"
#include "dataplane/maps/auto_bans.h"
#include "dataplane/maps/inspect.h"
#include "observe/explain/reach.h"
#include "observe/explain/shared_budget.h"
#include "observe/explain/wording.h"

/* A port scanner comes back to thousands. */
#define MAX_SHOWN_VISITS 16

/* An explanation in the making. It lives until Redis has answered for every fleet rule. */
struct query {
	const struct explainer *explainer;
	struct flow flow;
	uint32_t source_class, translated_class;
	bool is_trusted;
	struct visits visits;

	struct explanation facts;
	size_t pending; /* requests to Redis, plus one while explain_address() runs */
	explanation_handler *done;
	void *context;
};

static void finish_one(void *argument)
{
	struct query *query = argument;

	if (--query->pending)
		return;
	explain_conclude(&query->facts);
	query->done(query->context, &query->facts);
	cleanup_explanation(&query->facts);
	free(query->visits.items);
	free(query);
}

/* Returns the narrowest entry of @list that holds the address, or NULL. @list may be NULL. */
static struct explained_entry *find_entry(const struct query *query, const struct list *list)
{
	const struct prefix *address = &query->flow.address;
	const struct range *holder = list_find_source(
		list, address_kind_of(query->explainer->dataplane->nat64, address), address);

	if (!holder)
		return NULL;

	struct explained_entry *entry = xcalloc(1, sizeof(*entry));

	entry->entry = xstrdup(range_text(holder).s);
	entry->set = !holder->line;
	entry->file = holder->line ? xstrdup(list->parts[holder->part].path) : NULL;

	const struct text value =
		holder->line ? list_entry_value(list, holder) : (struct text){ "" };

	entry->value = value.s[0] ? xstrdup(value.s) : NULL;
	entry->line = entry->value ? 0 : holder->line;
	return entry;
}

static struct explained_ban_trust *find_ban_trust(const struct query *query,
						  enum ban_trust_kind kind)
{
	struct ban_trust_entry found;

	if (!bans_find(query->explainer->bans, kind, &query->flow.address, &found))
		return NULL;

	struct explained_ban_trust *entry = xcalloc(1, sizeof(*entry));

	*entry = (struct explained_ban_trust){
		.prefix = xstrdup(prefix_text(&found.prefix).s),
		.origin = xstrdup(origin_names[found.origin]),
		.left = { seconds_until(found.left_ns, 0) },
		.reason = kind == KIND_BAN ? xstrdup(found.reason) : NULL,
		.owner = *found.owner ? xstrdup(found.owner) : NULL,
		.rule = *found.rule ? xstrdup(found.rule) : NULL,
	};
	return entry;
}

/* Returns NULL if @until_ns has passed. */
static struct time_left *time_left_until(uint64_t until_ns)
{
	uint64_t now_ns = monotonic_ns();

	if (until_ns <= now_ns)
		return NULL;

	struct time_left *left = xcalloc(1, sizeof(*left));

	left->seconds = seconds_until(until_ns, now_ns);
	return left;
}

static struct explained_entry *describe_override(const struct query *query,
						 const struct budget *budget)
{
	if (!budget->override)
		return NULL;
	if (budget->override->from)
		return find_entry(query, budget->override->from);

	struct explained_entry *entry = xcalloc(1, sizeof(*entry));

	entry->entry = xstrdup("trusted");
	return entry;
}

/* Fills in what the caller left out of the rule's `per.with`, if that can be known. */
static struct flow flow_under(const struct query *query, const struct rule *rule)
{
	const struct explainer *explainer = query->explainer;
	const struct spans *ports = &rule->match.ports;
	struct flow flow = query->flow;

	if (rule->with && !flow.known && explainer->recall_refusal &&
	    explainer->recall_refusal(explainer->context, rule->name, &query->flow.address, false,
				      &flow))
		flow.address = query->flow.address;
	if (!(flow.known & HG_WITH_PORT) && ports->count == 1 &&
	    ports->items->first == ports->items->last) {
		flow.port = ports->items->first;
		flow.known |= HG_WITH_PORT;
	}
	return flow;
}

/* Lists the @fields by name, with their values if there is a @flow. Returns NULL for none. */
static char *describe_fields(unsigned int fields, const struct flow *flow)
{
	static const char *const names[] = { "port", "source port", "destination" };
	const struct flow *shown = flow ?: &(struct flow){ 0 };
	const struct text values[] = { text_format("%u", shown->port),
				       text_format("%u", shown->source_port),
				       address_text(&shown->destination) };
	struct text list = { "" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (fields >> i & 1)
			list = text_format("%s%s%s%s%s", list.s, *list.s ? ", " : "", names[i],
					   flow ? " " : "", flow ? values[i].s : "");
	return fields ? xstrdup(list.s) : NULL;
}

static void describe_limit(struct query *query, size_t position, struct explained_limit *out)
{
	const struct explainer *explainer = query->explainer;
	const struct ruleset *ruleset = explainer->rules->ruleset;
	const struct rule *rule = &ruleset->config->rules[position];
	const struct flow flow = flow_under(query, rule);
	const struct budget budget = budget_find(explainer->dataplane, ruleset, position, &flow);
	const struct balance balance = budget_balance(&budget);
	const struct prefix source =
		inspect_source(query->explainer->dataplane, budget.rule, &query->flow.address);

	*out = (struct explained_limit){
		.override = describe_override(query, &budget),
		.source = xstrdup(rule_counts_sources(rule) ? prefix_text(&source).s : "all"),
		.with = describe_fields(rule->with & flow.known, &flow),
		.needs = describe_fields(rule->with & ~flow.known, NULL),
		.algorithm = xstrdup(keyword_text(algorithm_keywords, rule->algorithm)),
		.rate = xstrdup(rate_text(&budget.limit->rate).s),
		.burst = budget.limit->burst,
		.unit = xstrdup(unit_name(budget.limit->rate.unit)),
		.tokens = (uint64_t)fmax(balance.tokens, 0),
		.next_token_seconds = balance.next_s,
		.full_seconds = balance.full_s,
		.exhausted = balance.exhausted && !(rule->with & ~flow.known),
	};
	if (!out->needs && shared_budget_explain(explainer->fleet, &budget, out, finish_one, query))
		query->pending++;
}

/*
 * Summarizes what @match asks of the packets of one address, for which each `from` is settled.
 * Sets *@excepted if its `not` fits all of them.
 */
static char *summarize_for(const struct match *match, bool is_in_not, bool *excepted)
{
	struct match shown = *match, not_shown;

	shown.excepted = NULL;
	if (match->excepted && is_in_not) {
		CLEANUP(free) char *rest = match_summary(match->excepted);

		not_shown = *match->excepted;
		not_shown.from = NULL;
		shown.excepted = *rest ? &not_shown : NULL;
		*excepted = !*rest;
	}
	return match_summary(&shown);
}

static bool class_fits(const struct query *query, enum hg_sense sense, size_t position)
{
	const struct hg_policy *policy = dataplane_policy(query->explainer->dataplane);
	const __u64 *rules = policy->matchers[sense].by_source_class;

	return (rules[query->source_class] | rules[query->translated_class]) >> position & 1;
}

/* Whether one earlier `always: pass` takes all of the address's packets that match @position. */
static bool is_unreached(const struct query *query, size_t position, const char *match)
{
	const struct hg_policy *policy = dataplane_policy(query->explainer->dataplane);
	const struct ruleset *ruleset = query->explainer->rules->ruleset;
	const struct rule *rules = ruleset->config->rules;
	uint64_t passing = 0;

	for (size_t i = 0; i < position; i++) {
		const struct explained_rule *earlier = &query->facts.rules[i];

		if (!earlier->applies || earlier->spared || earlier->spares_established ||
		    earlier->spares_seen || !earlier->always ||
		    strcmp(earlier->action, "pass") != 0)
			continue;
		if (!strcmp(earlier->match, match))
			return true;
		/* A `not` whose `from` lacks the address takes none of its packets away. */
		if (!rules[i].match.payload.count &&
		    !(rules[i].match.excepted && class_fits(query, HG_MUST_NOT_FIT, i)))
			passing |= 1ULL << i;
	}
	return passing && (passing & reach_wider_rules(policy, ruleset, position));
}

/* Returns whether the address is seen at every protocol and port that @match and the query fit. */
static bool is_seen_throughout(const struct query *query, const struct match *match)
{
	const bool has_port = query->flow.known & HG_WITH_PORT;
	const enum hg_family family = query->flow.address.family;
	size_t ports = has_port ? 1 : match->ports.count ? 0 : UINT16_MAX + 1, wanted = 0, seen = 0;

	for (size_t i = 0; !has_port && i < match->ports.count; i++)
		ports += match->ports.items[i].last - match->ports.items[i].first + 1;
	for (unsigned int protocol = 0; protocol <= UINT8_MAX; protocol++)
		if (match_fits_protocol(match, family, protocol))
			wanted += protocol == IPPROTO_TCP || protocol == IPPROTO_UDP ? ports : 1;
	for (size_t i = 0; i < query->visits.count; i++) {
		const struct visit *visit = &query->visits.items[i];

		seen += match_fits_protocol(match, family, visit->protocol) &&
			(!visit->port ||
			 (has_port ?
				  visit->port == query->flow.port :
				  !match->ports.count || spans_hold(&match->ports, visit->port)));
	}
	return seen && seen >= wanted;
}

static char *name_service(const struct query *query, uint8_t protocol, uint16_t port)
{
	const char *name = protocol == IPPROTO_TCP ? "tcp" : "udp";

	if (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP)
		return port ? xasprintf("%s/%u", name, port) : xstrdup(name);
	return protocol == icmp_protocol(query->flow.address.family) ?
		       xstrdup("icmp") :
		       xasprintf("protocol %u", protocol);
}

static void describe_visits(struct query *query)
{
	for (size_t i = 0; i < MIN(query->visits.count, MAX_SHOWN_VISITS); i++) {
		const struct visit *visit = &query->visits.items[i];

		*array_append(query->facts.seen, query->facts.seen_count) =
			(struct explained_visit){
				.service = name_service(query, visit->protocol, visit->port),
				.left = { seconds_until(visit->until_ns, monotonic_ns()) },
			};
	}
}

/* A sample does not tell whether a packet was junk, but a known source loses nothing else. */
static void describe_shedding(struct query *query)
{
	const struct explainer *explainer = query->explainer;
	bool is_known = query->facts.returning;
	struct flow refused;

	if (!query->facts.protect || !explainer->recall_refusal ||
	    !explainer->recall_refusal(explainer->context, reason_name(NULL, HG_REASON_PROTECT),
				       &query->flow.address, true, &refused) ||
	    ((query->flow.known & HG_WITH_PORT) && query->flow.port != refused.port))
		return;
	for_each_item(visit, &query->visits)
		is_known |= visit->protocol == refused.protocol && visit->port == refused.port;
	query->facts.shed = xcalloc(1, sizeof(*query->facts.shed));
	query->facts.shed->service = name_service(query, refused.protocol, refused.port);
	query->facts.shed->why = xstrdup(explain_why_shed(&refused, is_known));
}

static void describe_rule(struct query *query, size_t position, struct explained_rule *out)
{
	const struct hg_policy *policy = dataplane_policy(query->explainer->dataplane);
	const struct hg_rule *compiled = &policy->rules[position];
	const struct rule *rule = &query->explainer->rules->ruleset->config->rules[position];
	bool excepted = false;
	char *match = summarize_for(&rule->match, class_fits(query, HG_MUST_NOT_FIT, position),
				    &excepted);
	const bool applies = class_fits(query, HG_MUST_FIT, position) && !excepted;
	const bool is_returning = query->facts.returning;
	const bool is_seen = (rule->spare & SPARE_SEEN) && is_seen_throughout(query, &rule->match);
	const bool compares_ports = (query->flow.known & HG_WITH_PORT) && rule->match.ports.count;
	const bool observes = rule->action == ACTION_OBSERVE;
	const struct prefix source =
		inspect_source(query->explainer->dataplane, compiled, &query->flow.address);
	struct hg_ban_trust_entry ban;

	*out = (struct explained_rule){
		.name = xstrdup(rule->name),
		.match = match,
		.applies = applies,
		.from = applies ? find_entry(query, rule->match.from) : NULL,
		/* Being established is a property of one connection, and never of an address. */
		.spared = hg_is_spared(compiled->flags, is_seen, query->is_trusted, false,
				       is_returning),
		.spared_as_returning =
			hg_is_spared(compiled->flags, false, false, false, is_returning),
		.names_other_ports =
			compares_ports && !spans_hold(&rule->match.ports, query->flow.port),
		.names_the_port =
			compares_ports && spans_hold(&rule->match.ports, query->flow.port),
		.spared_as_seen = is_seen,
		.spares_seen = rule->spare & SPARE_SEEN,
		.unreached = applies && is_unreached(query, position, match),
		.spares_established = hg_is_spared(compiled->flags, false, false, true, false),
		.banned = !query->is_trusted && rule_ban_get(query->explainer->dataplane, compiled,
							     &source, &ban) ?
				  time_left_until(ban.expires_ns) :
				  NULL,
		.always = rule->always,
		.action = xstrdup(observes ? "observe" : verdict_names[compiled->verdict]),
	};
	if (explained_rule_has_limit(out))
		describe_limit(query, position, &out->limit);
}

void explain_address(const struct explainer *explainer, const struct flow *flow,
		     explanation_handler *done, void *context)
{
	const struct prefix *address = &flow->address;
	const struct dataplane *dataplane = explainer->dataplane;
	const struct ruleset *ruleset = explainer->rules->ruleset;
	const struct config *config = ruleset->config;
	struct query *query = xcalloc(1, sizeof(*query));

	*query = (struct query){
		.explainer = explainer,
		.flow = *flow,
		.source_class = inspect_class(ruleset, HG_TABLE_SOURCES, address),
		.translated_class = inspect_translated_class(ruleset, address),
		.is_trusted = inspect_trust(dataplane, address) != HG_COVER_NONE,
		.visits = inspect_visits(dataplane, address),
		.pending = 1,
		.done = done,
		.context = context,
	};
	query->facts = (struct explanation){
		.address = xstrdup(address_text(address).s),
		.port = query->flow.known & HG_WITH_PORT ? query->flow.port : 0,
		.observing = dataplane_policy(dataplane)->observe,
		.pause = time_left_until(dataplane->globals->paused_until_ns),
		.returning = time_left_until(inspect_returning_until_ns(dataplane, address)),
		.allow = find_entry(query, config->allow),
		.deny = find_entry(query, config->deny),
		.ban = find_ban_trust(query, KIND_BAN),
		.trust = find_ban_trust(query, KIND_TRUST),
		.protect = status_protect_read(dataplane),
		/* The array must never move, because requests to Redis point into it. */
		.rules = xcalloc(config->rule_count + 1, sizeof(struct explained_rule)),
		.rule_count = config->rule_count,
	};
	describe_visits(query);
	describe_shedding(query);
	for (size_t i = 0; i < config->rule_count; i++)
		describe_rule(query, i, &query->facts.rules[i]);
	finish_one(query);
}

uint64_t explain_wait_ns(const struct explainer *explainer, size_t position,
			 const struct flow *flow, const struct limit **limit)
{
	const struct budget budget =
		budget_find(explainer->dataplane, explainer->rules->ruleset, position, flow);
	const uint64_t host_wait_ns = budget_wait_ns(&budget);
	const uint64_t fleet_wait_ns = shared_budget_wait_ns(explainer->fleet, &budget);

	*limit = budget.limit;
	return MAX(host_wait_ns, fleet_wait_ns);
}

static void reply(void *context, const struct explanation *explanation)
{
	struct api_call *call = context;

	call->reply = explanation_encode(explanation);
	api_finish(call, 0, NULL);
}

/* A prefix stands for its first address, so that a source from `top` can be pasted. */
static int read_address(const char *text, struct prefix *out, struct error *err)
{
	int rc = prefix_parse(text, out, err);

	out->length = out->family == HG_IPV4 ? 32 : 128;
	return rc;
}

static int read_port(const struct api_call *call, const char *key, enum hg_with field,
		     uint16_t *port, struct flow *flow, struct error *err)
{
	uint64_t number = UINT64_MAX;
	int rc = query_number(&call->query, key, 0, UINT16_MAX, &number, err);

	if (number != UINT64_MAX) {
		*port = number;
		flow->known |= field;
	}
	return rc;
}

static int get_explain(struct api_call *call, struct error *err)
{
	const char *address = evhttp_find_header(&call->query, "address");
	const char *to = evhttp_find_header(&call->query, "to");
	struct flow flow = { .known = to ? HG_WITH_DESTINATION : 0 };

	if (!address)
		return fail(err, EINVAL, "name an address: /v1/explain?address=192.0.2.1");

	int rc = read_address(address, &flow.address, err);

	if (!rc && to)
		rc = read_address(to, &flow.destination, err);
	rc = rc ?: read_port(call, "port", HG_WITH_PORT, &flow.port, &flow, err);
	rc = rc	   ?:
		     read_port(call, "source_port", HG_WITH_SOURCE_PORT, &flow.source_port, &flow,
			       err);
	if (rc)
		return rc;
	explain_address(call->module, &flow, reply, call);
	return API_LATER;
}

const struct api_route explain_routes[] = {
	{ EVHTTP_REQ_GET, "/v1/explain", get_explain, ROLE_OPERATOR },
	{ 0 },
};
