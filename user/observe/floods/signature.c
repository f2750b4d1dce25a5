// SPDX-License-Identifier: MIT
#include "observe/floods/signature.h"

#include <string.h>
#include <sys/param.h>

#include "config/excerpt.h"
#include "dataplane/compile/sieve.h"

#define CONTROL_FLAGS 0x3f /* without ECE and CWR, which depend on the path */

static int icmp_type_value(const struct hg_headers *headers)
{
	const uint32_t name = icmp_name_bit(headers->family, headers->icmp_type);

	if (headers->protocol != icmp_protocol(headers->family) ||
	    (headers->traits & HG_TRAIT_LATER_FRAGMENT))
		return -1;
	return name ? ICMP_NAMED + __builtin_ctz(name) : headers->icmp_type;
}

/* `proto: icmp` is each family's own, so no `match` picks out the other family's number. */
static int protocol_value(const struct hg_headers *headers)
{
	if (headers->protocol != IPPROTO_ICMP && headers->protocol != IPPROTO_ICMPV6)
		return headers->protocol;
	return headers->protocol == icmp_protocol(headers->family) ? IPPROTO_ICMP : -1;
}

int field_value(enum field field, const struct packet_facts *packet)
{
	const struct hg_headers *headers = &packet->headers;

	switch (field) {
	case FIELD_PROTO:
		return protocol_value(headers);
	case FIELD_NEW:
		return !!(headers->traits & HG_TRAIT_NEW);
	case FIELD_FRAGMENT:
		return headers->traits & HG_TRAIT_FRAGMENT ? 1 : -1;
	case FIELD_PORT:
		return has_ports(headers) ? headers->port : -1;
	case FIELD_SOURCE_PORT:
		return has_ports(headers) ? headers->source_port : -1;
	case FIELD_ICMP_TYPE:
		return icmp_type_value(headers);
	case FIELD_LENGTH:
		return (int)MIN(headers->bytes, FIELD_VALUES - 1);
	case FIELD_TTL:
		return headers->ttl;
	case FIELD_TCP_FLAGS:
		return has_ports(headers) && headers->protocol == IPPROTO_TCP ?
			       headers->tcp_flags & CONTROL_FLAGS :
			       -1;
	default:
		return -1;
	}
}

struct condition condition_of_value(enum field field, uint32_t value)
{
	return (struct condition){ field, .first = value,
				   .last = field == FIELD_TCP_FLAGS ? CONTROL_FLAGS : value };
}

struct condition condition_of_prefix(enum field field, enum hg_family family,
				     const union hg_address *address, uint32_t bits)
{
	struct condition condition = { field, .family = family, .bits = bits };

	memcpy(condition.bytes, address, bits / 8);
	return condition;
}

void signature_add(struct signature *signature, struct condition condition)
{
	signature->conditions[signature->count++] = condition;
}

const struct condition *signature_find(const struct signature *signature, enum field field)
{
	for (size_t i = 0; i < signature->count; i++)
		if (signature->conditions[i].field == field)
			return &signature->conditions[i];
	return NULL;
}

int signature_value(const struct signature *signature, enum field field)
{
	const struct condition *condition = signature_find(signature, field);

	return condition && condition->first == condition->last ? (int)condition->first : -1;
}

struct signature signature_without(const struct signature *signature, enum field field)
{
	struct signature rest = { 0 };

	for (size_t i = 0; i < signature->count; i++)
		if (signature->conditions[i].field != field)
			signature_add(&rest, signature->conditions[i]);
	return rest;
}

/* A match, with room for all that it points to. */
struct roomy_match {
	struct match match, excepted;
	struct span spans[FIELD_COUNT];
	struct pattern pattern;
	struct range destination;
	struct list destinations;
	struct list_part inline_part;
};

static void add_span(struct roomy_match *room, struct spans *spans,
		     const struct condition *condition)
{
	*spans = (struct spans){ &room->spans[condition->field], 1 };
	*spans->items = (struct span){ condition->first, condition->last };
}

static void add_pattern(struct roomy_match *room, const struct condition *condition)
{
	room->match.payload = (struct patterns){ &room->pattern, 1 };
	room->pattern =
		(struct pattern){ .length = condition->length, .offset = condition->offset };
	memcpy(room->pattern.bytes, condition->bytes, condition->length);
}

static void add_destination(struct roomy_match *room, const struct condition *condition)
{
	const struct prefix prefix =
		prefix_from_bytes(condition->family, condition->bytes, condition->bits);

	room->destination = prefix_range(&prefix);
	room->destinations = (struct list){ .ranges = &room->destination,
					    .count = 1,
					    .parts = &room->inline_part };
	room->match.to = &room->destinations;
}

static void add_to_match(struct roomy_match *room, const struct condition *condition)
{
	struct match *match = &room->match;

	switch (condition->field) {
	case FIELD_PROTO:
		return match_only_protocol(match, condition->first);
	case FIELD_NEW:
		(condition->first ? match : &room->excepted)->only_new = true;
		return;
	case FIELD_FRAGMENT:
		match->only_fragments = true;
		return;
	case FIELD_PORT:
		return add_span(room, &match->ports, condition);
	case FIELD_SOURCE_PORT:
		return add_span(room, &match->source_ports, condition);
	case FIELD_ICMP_TYPE:
		if (condition->first < ICMP_NAMED)
			return add_span(room, &match->icmp_types.numbers, condition);
		match->icmp_types.names |= 1U << (condition->first - ICMP_NAMED);
		return;
	case FIELD_LENGTH:
		return add_span(room, &match->length, condition);
	case FIELD_TTL:
		return add_span(room, &match->ttl, condition);
	case FIELD_TCP_FLAGS:
		match->tcp_flags_set = condition->flags;
		match->tcp_flags_clear = condition->flags_mask & ~condition->flags;
		return;
	case FIELD_PAYLOAD:
		return add_pattern(room, condition);
	case FIELD_DESTINATION:
		return add_destination(room, condition);
	case FIELD_SOURCE:
	case FIELD_COUNT:
		break;
	}
}

static const struct match *match_of(const struct signature *signature, const struct list *exempt,
				    struct roomy_match *room)
{
	*room = (struct roomy_match){ 0 };
	match_everything(&room->match);
	match_everything(&room->excepted);
	for (size_t i = 0; i < signature->count; i++)
		add_to_match(room, &signature->conditions[i]);
	room->excepted.from = exempt;
	if (exempt || room->excepted.only_new)
		room->match.excepted = &room->excepted;
	return &room->match;
}

char *signature_text(const struct signature *signature, const struct list *exempt)
{
	struct roomy_match room;

	return match_text(match_of(signature, exempt, &room));
}

/* Returns the samples that fit, and adds the others to @rest unless that is NULL. */
static struct selection sift(const struct selection *from, const struct signature *signature,
			     struct selection *rest)
{
	struct roomy_match room;
	CLEANUP(free) struct sieve *sieve = sieve_new(match_of(signature, NULL, &room));
	struct selection fitting = { .traffic = from->traffic };

	for (size_t i = 0; i < from->count; i++)
		if (sieve_passes(sieve, &from->samples[i]->packet, ""))
			selection_add(&fitting, from->samples[i]);
		else if (rest)
			selection_add(rest, from->samples[i]);
	return fitting;
}

struct selection select_fitting(const struct selection *from, const struct signature *signature)
{
	return sift(from, signature, NULL);
}

struct selection take_fitting(struct selection *from, const struct signature *signature)
{
	CLEANUP(selection)
	struct selection all = TAKE(*from, (struct selection){ .traffic = from->traffic });

	return sift(&all, signature, from);
}
