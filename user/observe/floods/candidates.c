// SPDX-License-Identifier: MIT
#include "observe/floods/candidates.h"

#include <netinet/tcp.h>
#include <string.h>

#include "observe/floods/sources.h"

#define LEAST_SHARE 0.5	     /* of the excess, for a value to be proposed */
#define CONSTANT_SHARE 0.95  /* A payload's byte is constant if this many packets agree on it. */
#define PATTERN_SAMPLES 1024 /* that a pattern is grown on */
#define RANGE_CALM_WEIGHT 4

void cleanup_candidates(struct candidates *candidates)
{
	free(candidates->items);
}

static struct candidate measure(struct condition condition, const struct selection *now,
				const struct selection *calm)
{
	const struct signature alone = { { condition }, 1 };
	CLEANUP(selection) struct selection its_now = select_fitting(now, &alone);
	CLEANUP(selection) struct selection its_calm = select_fitting(calm, &alone);

	return (struct candidate){ condition, its_now.per_s, its_calm.per_s };
}

struct search {
	const struct selection *now, *calm;
	double least_per_s; /* of excess, for a value to be proposed */
	struct candidates found;
};

static void propose(struct search *search, struct condition condition)
{
	struct candidates *found = &search->found;

	for (size_t i = 0; i < found->count; i++)
		if (!memcmp(&found->items[i].condition, &condition, sizeof(condition)))
			return;
	*array_append(found->items, found->count) = measure(condition, search->now, search->calm);
}

static void add_to_histogram(double *histogram, enum field field, const struct selection *selection,
			     double factor)
{
	for (size_t i = 0; i < selection->count; i++) {
		const int value = field_value(field, &selection->samples[i]->packet);

		if (value >= 0)
			histogram[value] += factor * sample_per_s(selection, selection->samples[i]);
	}
}

/*
 * Returns, for each value, its rate now less @calm_weight times its calm rate. The caller frees it.
 */
static double *excess_by_value(enum field field, const struct selection *now,
			       const struct selection *calm, double calm_weight)
{
	double *histogram = xcalloc(FIELD_VALUES, sizeof(*histogram));

	add_to_histogram(histogram, field, now, 1);
	add_to_histogram(histogram, field, calm, -calm_weight);
	return histogram;
}

static size_t index_of_highest(const double *values, size_t count)
{
	size_t highest = 0;

	for (size_t i = 1; i < count; i++)
		if (values[i] > values[highest])
			highest = i;
	return highest;
}

struct candidate commonest_in_excess(enum field field, const struct selection *now,
				     const struct selection *calm)
{
	CLEANUP(free) double *excess = excess_by_value(field, now, calm, 1);

	return measure(condition_of_value(field, index_of_highest(excess, FIELD_VALUES)), now,
		       calm);
}

static void propose_values(struct search *search, enum field field)
{
	CLEANUP(free) double *excess = excess_by_value(field, search->now, search->calm, 1);

	for (uint32_t value = 0; value < FIELD_VALUES; value++) {
		struct condition condition = condition_of_value(field, value), loose = condition;

		if (excess[value] < search->least_per_s)
			continue;
		/* Of two that do equally well the first wins, and this one is shorter to read. */
		loose.flags_mask = TH_SYN | TH_ACK | value;
		if (field == FIELD_TCP_FLAGS)
			propose(search, loose);
		propose(search, condition);
	}
}

/* Proposes the range with the most packets that calm traffic cannot account for (Kadane). */
static void propose_range(struct search *search, enum field field)
{
	CLEANUP(free)
	double *excess = excess_by_value(field, search->now, search->calm, RANGE_CALM_WEIGHT);
	struct condition best = { .field = field };
	double sum = 0, best_sum = 0;

	for (uint32_t value = 0, first = 0; value < FIELD_VALUES; value++) {
		if (sum <= 0) {
			sum = 0;
			first = value;
		}
		sum += excess[value];
		if (sum > best_sum) {
			best_sum = sum;
			best = (struct condition){ field, .first = first, .last = value };
		}
	}
	if (best_sum >= search->least_per_s)
		propose(search, best);
}

/* Otherwise a destination would be chosen only for telling IPv4 from IPv6. */
static bool has_sibling(const struct condition *destination, const struct selection *calm)
{
	for (size_t i = 0; i < calm->count; i++) {
		const struct condition other =
			prefix_under(BY_DESTINATION_ADDRESS, &calm->samples[i]->packet.headers);

		if (other.family == destination->family && compare_prefixes(&other, destination))
			return true;
	}
	return false;
}

static void propose_destinations(struct search *search)
{
	CLEANUP(address_groups)
	struct address_groups groups = group_addresses(search->now, BY_DESTINATION_ADDRESS);

	for (size_t i = 0; i < groups.count && groups.items[i].per_s >= search->least_per_s; i++)
		if (has_sibling(&groups.items[i].prefix, search->calm))
			propose(search, groups.items[i].prefix);
}

/* Returns the share of @fitting that has its commonest byte at @offset, and gives that byte. */
static double commonest_byte(const struct selection *fitting, size_t offset, uint8_t *byte)
{
	double counts[UINT8_MAX + 1] = { 0 };

	for (size_t i = 0; i < fitting->count; i++) {
		const struct packet_sample *sample = fitting->samples[i];

		if (offset < sample->packet.payload_bytes)
			counts[sample->packet.payload.bytes[offset]] +=
				sample_per_s(fitting, sample);
	}
	*byte = index_of_highest(counts, ARRAY_SIZE(counts));
	return counts[*byte] / fitting->per_s;
}

/* Extends a pattern of one byte over the constant bytes after it, and then over those before. */
static struct condition grow_pattern(struct condition pattern, const struct selection *some)
{
	CLEANUP(selection)
	struct selection fitting = select_fitting(some, &(struct signature){ { pattern }, 1 });
	uint8_t byte;

	while (fitting.count && pattern.length < CONDITION_BYTES &&
	       commonest_byte(&fitting, pattern.offset + pattern.length, &byte) >= CONSTANT_SHARE)
		pattern.bytes[pattern.length++] = byte;
	while (fitting.count && pattern.length < CONDITION_BYTES && pattern.offset &&
	       commonest_byte(&fitting, pattern.offset - 1, &byte) >= CONSTANT_SHARE) {
		memmove(pattern.bytes + 1, pattern.bytes, pattern.length++);
		pattern.bytes[0] = byte;
		pattern.offset--;
	}
	return pattern;
}

typedef double byte_histogram[UINT8_MAX + 1];

static void add_bytes(byte_histogram *by_offset, const struct selection *selection, double factor)
{
	for (size_t i = 0; i < selection->count; i++) {
		const struct packet_facts *packet = &selection->samples[i]->packet;
		const double per_s = factor * sample_per_s(selection, selection->samples[i]);

		for (size_t offset = 0; offset < packet->payload_bytes; offset++)
			by_offset[offset][packet->payload.bytes[offset]] += per_s;
	}
}

/* Each offset's commonest byte in the excess is the seed of a pattern. */
static void propose_patterns(struct search *search)
{
	CLEANUP(free) byte_histogram *excess = xcalloc(HG_PAYLOAD_BYTES, sizeof(*excess));
	CLEANUP(selection) struct selection some = { .traffic = search->now->traffic };
	const size_t stride = search->now->count / PATTERN_SAMPLES + 1;
	unsigned short random[3] = { 0 };

	add_bytes(excess, search->now, 1);
	add_bytes(excess, search->calm, -1);
	for (size_t i = 0; i < search->now->count; i++)
		if (nrand48(random) % stride == 0)
			selection_add(&some, search->now->samples[i]);
	for (uint32_t offset = 0; offset < HG_PAYLOAD_BYTES; offset++) {
		const size_t byte = index_of_highest(excess[offset], ARRAY_SIZE(*excess));
		const struct condition seed = { FIELD_PAYLOAD, .offset = offset, .length = 1,
						.bytes = { byte } };

		if (excess[offset][byte] >= search->least_per_s)
			propose(search, grow_pattern(seed, &some));
	}
}

struct candidates find_candidates(const struct signature *signature, const struct selection *now,
				  const struct selection *calm)
{
	struct search search = { .now = now,
				 .calm = calm,
				 .least_per_s = (now->per_s - calm->per_s) * LEAST_SHARE };

	for (enum field field = FIELD_FRAGMENT; search.least_per_s > 0 && field < FIELD_SOURCE;
	     field++) {
		if (signature_find(signature, field))
			continue;
		if (field == FIELD_PAYLOAD)
			propose_patterns(&search);
		else if (field == FIELD_DESTINATION)
			propose_destinations(&search);
		else
			propose_values(&search, field);
		/*
		 * Real clients use any source port, whichever ones the calm sample happens to have.
		 */
		if (field == FIELD_PORT || field == FIELD_LENGTH || field == FIELD_TTL)
			propose_range(&search, field);
	}
	return search.found;
}
