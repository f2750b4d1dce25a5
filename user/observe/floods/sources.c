// SPDX-License-Identifier: MIT
#include "observe/floods/sources.h"

#include <math.h>
#include <string.h>

#define PEAK_SAMPLES 4 /* Fewer samples in a second measure only their own weight. */

/* A NAT64 address stands for one IPv4 host. */
static const uint8_t source_bits[][HG_ADDRESS_KINDS] = {
	[BY_SOURCE_ADDRESS] = { 32, 64, 128 },
	[BY_SOURCE_NETWORK] = { 24, 48, 120 },
};

void cleanup_address_groups(struct address_groups *groups)
{
	free(groups->items);
}

struct condition prefix_under(enum address_grouping grouping, const struct hg_headers *headers)
{
	if (grouping == BY_NO_ADDRESS)
		return (struct condition){ 0 };
	if (grouping == BY_DESTINATION_ADDRESS)
		return condition_of_prefix(FIELD_DESTINATION, headers->family,
					   &headers->destination,
					   headers->family == HG_IPV4 ? 32 : 128);
	return condition_of_prefix(FIELD_SOURCE, headers->family, &headers->source,
				   source_bits[grouping][headers->address_kind]);
}

struct keyed {
	struct condition prefix;
	uint32_t second;
	float weight;
	const struct hg_headers *headers;
};

int compare_prefixes(const struct condition *a, const struct condition *b)
{
	return memcmp(a, b, sizeof(*a));
}

static int by_prefix_and_second(const void *left, const void *right)
{
	const struct keyed *a = left, *b = right;

	return compare_prefixes(&a->prefix, &b->prefix) ?: COMPARE(a->second, b->second);
}

static int heaviest_first(const void *left, const void *right)
{
	const struct address_group *a = left, *b = right;

	return COMPARE(b->per_s, a->per_s) ?: compare_prefixes(&a->prefix, &b->prefix);
}

struct address_groups group_addresses(const struct selection *selection,
				      enum address_grouping grouping)
{
	CLEANUP(free) struct keyed *keyed = xcalloc(selection->count + 1, sizeof(*keyed));
	struct address_groups groups = { 0 };
	struct address_group *group = NULL;

	for (size_t i = 0; i < selection->count; i++) {
		const struct packet_sample *sample = selection->samples[i];

		keyed[i] = (struct keyed){ prefix_under(grouping, &sample->packet.headers),
					   sample->time_ms / MS_PER_S, sample->weight,
					   &sample->packet.headers };
	}
	qsort(keyed, selection->count, sizeof(*keyed), by_prefix_and_second);
	for (size_t first = 0, end = 0; first < selection->count; first = end) {
		double packets = 0;

		while (end < selection->count && !by_prefix_and_second(&keyed[first], &keyed[end]))
			packets += keyed[end++].weight;
		if (!group || compare_prefixes(&group->prefix, &keyed[first].prefix))
			group = array_append(groups.items, groups.count);
		group->prefix = keyed[first].prefix;
		group->headers = keyed[first].headers;
		group->per_s += packets / selection->traffic->seconds;
		group->samples += end - first;
		if (end - first >= PEAK_SAMPLES || packets <= (double)(end - first))
			group->peak_per_s = fmax(group->peak_per_s, packets);
	}
	if (groups.count)
		qsort(groups.items, groups.count, sizeof(*groups.items), heaviest_first);
	return groups;
}

size_t count_sources(const struct selection *selection)
{
	CLEANUP(address_groups)
	struct address_groups groups = group_addresses(selection, BY_SOURCE_ADDRESS);

	return groups.count;
}

double busiest_group_per_s(const struct selection *selection, enum address_grouping grouping)
{
	CLEANUP(address_groups) struct address_groups groups = group_addresses(selection, grouping);
	const double known =
		grouping == BY_SOURCE_ADDRESS ? selection->traffic->busiest_source_per_s : 0;
	double busiest = 0, heaviest_sample = 0;

	for (size_t i = 0; i < groups.count; i++)
		busiest = fmax(busiest, fmax(groups.items[i].peak_per_s, groups.items[i].per_s));
	for (size_t i = 0; i < selection->count; i++)
		heaviest_sample = fmax(heaviest_sample, selection->samples[i]->weight);
	if (heaviest_sample <= 1)
		return busiest;

	/* A peak can hide between thin samples. It is taken to be no more than all groups' mean. */
	const double hidden = fmin(PEAK_SAMPLES * heaviest_sample, selection->per_s);

	return fmax(busiest, known > 0 ? fmin(hidden, known) : hidden);
}

bool has_source_of(const struct selection *selection, const struct address_group *group,
		   enum address_grouping grouping)
{
	if (selection->traffic->has_pseudonyms)
		grouping = BY_SOURCE_NETWORK;

	const struct condition wanted = prefix_under(grouping, group->headers);

	for (size_t i = 0; i < selection->count; i++) {
		const struct condition source =
			prefix_under(grouping, &selection->samples[i]->packet.headers);

		if (!compare_prefixes(&source, &wanted))
			return true;
	}
	return false;
}

void pseudonymize_source(struct hg_headers *headers, const struct hg_seed *key)
{
	const struct condition source = prefix_under(BY_SOURCE_ADDRESS, headers);
	const size_t kept_bytes = source_bits[BY_SOURCE_NETWORK][headers->address_kind] / 8;

	memcpy(&headers->source, source.bytes, sizeof(headers->source));

	const uint64_t digest = hg_source_hash(key, 0, headers->family, &headers->source);

	memcpy((uint8_t *)&headers->source + kept_bytes, &digest, source.bits / 8 - kept_bytes);
}
